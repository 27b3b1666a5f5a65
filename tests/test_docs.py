"""The manual: its Python runs, its links lead somewhere, and it lists every public name."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest
from support import DATA, public_data

import gpost

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(page for page in (ROOT / "docs").rglob("*.md") if page.stem != "index")]
QUICK = ("README", "first-fit", "formulas", "prediction", "saving", "command-line")
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.stem in QUICK else [pytest.mark.slow])
        for page in PAGES
        if BLOCK.search(text_of(page))
    ],
)
def test_the_blocks_run_in_order(page, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    module, text = ModuleType("manual"), text_of(page)
    monkeypatch.setitem(sys.modules, "manual", module)  # dataclasses look up the module of a class
    monkeypatch.chdir(tmp_path)
    try:
        for block in BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's line
            exec(compile(padding + block[1], page, "exec"), vars(module))
    finally:
        plt.close("all")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gpost.NewLevelsWarning")
@pytest.mark.parametrize(("name", "axis"), [("chickweight", "Time"), ("sleepstudy", "Days"), ("gambia", "x")])
def test_the_analyses_of_public_data_go_from_file_to_figure(name, axis, monkeypatch):
    import matplotlib.pyplot as plt

    public_data(name)
    monkeypatch.chdir(DATA)
    blocks = re.findall(r"^```py\n(.*?)^```$", text_of(ROOT / "docs" / "answers.md"), re.MULTILINE | re.DOTALL)
    (block,) = (each for each in blocks if f"{name}.csv" in each)
    exec(block, {"gpost": gpost, "pd": pd})
    assert plt.gcf().axes[0].get_xlabel() == axis


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in text_of(PAGES[0])] == []


def test_the_api_page_lists_every_public_name():
    text = text_of(ROOT / "docs" / "api.md")
    assert [name for name in gpost.__all__ if not re.search(rf"`{name}\b", text)] == []
