import pytest

import gpost


@pytest.fixture
def read(tmp_path):
    """`gpost.read` of some text, or of a column x with some cells."""

    def read(content, *columns, **options):
        if not isinstance(content, str):
            content = "x,y\n" + "".join(f'"{cell}",1\n' for cell in content)
        (tmp_path / "data.csv").write_text(content, encoding="utf-8")
        return gpost.read(tmp_path / "data.csv", *columns, **options)

    return read
