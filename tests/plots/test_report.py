"""The HTML report, the notebook display and the demo."""

import base64
import io
import warnings
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread
from support import reference_posterior, reference_rows

import gpost
from gpost.cli.demo import moons, run_demo
from gpost.plots import report

TAGS = "html head meta title style body h1 h2 p b div table thead tbody tr th td img"
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 6, 60)
Y = np.sin(3 * X) + RNG.normal(0, 0.2, 60)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def written(fit, folder):
    fit.report(folder / "report.html")
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def sound():
    return gpost.Model(gpost.GP(approx=gpost.HSGP())).fit(X, Y, seed=1, cores=1)


def test_a_sound_fit_says_so_on_a_self_contained_page(sound, tmp_path):
    page = written(sound, tmp_path)
    assert {"Converged.", "The basis is large enough."} <= set(page.texts)
    assert "Warning." not in page.texts
    assert len(page.sources) == 5
    for source in page.sources:
        assert imread(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,")))).std() > 0.05
    assert [each.name for each in tmp_path.iterdir()] == ["report.html"]


def test_the_table_holds_the_summary(sound):
    cells = Page(sound._repr_html_()).texts
    for name, row in sound.summary().iterrows():
        at = len(cells) - cells[::-1].index(name)
        expected = row[["mean", "sd", "lower", "upper", "ess_bulk", "r_hat"]]
        np.testing.assert_allclose(np.array(cells[at : at + 6], float), expected, rtol=0.006)


def test_a_short_run_on_a_small_basis_gets_both_verdicts():
    with pytest.warns(gpost.GpostWarning):
        fit = gpost.Model(gpost.GP(approx=gpost.HSGP(m=3))).fit(X, Y, draws=20, seed=1, cores=1)
    texts = Page(fit._repr_html_()).texts
    assert {"Not converged: do not rely on these results.", "The basis is too small for the data."} <= set(texts)
    assert set(fit.info.warnings) <= set(texts)


def test_users_text_stays_text(tmp_path):
    name, response = "<script>alert('$x$')</script>", '</title><i a="=1+1"> 温度'
    levels = ["=1+1", "<u>\n", '_"$x$"']
    frame = {name: np.r_[X[1:], np.nan], "<s>": levels * 20, response: np.where(Y > 0, "<a>", "<em>")}
    model = gpost.Model(gpost.GP(on=name), gpost.Group("<s>"), likelihood="bernoulli")
    with pytest.warns(gpost.GpostWarning):
        fit = model.fit(frame, response, method=gpost.ADVI(steps=100), draws=50, seed=1, cores=1)
    with warnings.catch_warnings(action="error", category=UserWarning):
        pages = written(fit, tmp_path), Page(fit._repr_html_())
    for page in pages:
        assert page.tags <= set(TAGS.split())
        assert {f"gp({name})", *(f"<s>[{level}]" for level in levels)} <= set(page.texts)
        assert any(f"1 in {name}" in text for text in page.texts)
    assert {f"gpost fit of {response}", "Optimisation"} <= set(pages[0].texts)
    assert len(pages[0].sources) == 5


def test_a_picture_that_does_not_apply_leaves_the_rest(tmp_path):
    term = gpost.GP(gpost.SquaredExponential(amplitude=1, lengthscale=0.5))
    page = written(gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(0.2)).fit(X, Y, seed=1, cores=1), tmp_path)
    assert {"No parameter is sampled.", "No basis to size."} <= set(page.texts)
    assert len(page.sources) == 3


def test_a_failure_leaves_the_old_report(sound, tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(report, "plot", lambda *arguments, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sound.report(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_the_demo_fits_the_reference_moons(tmp_path, capsys):
    np.testing.assert_array_equal(np.c_[moons()], np.c_[reference_rows("moons50")])
    run_demo(tmp_path / "demo.png")
    lines = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line}
    assert lines["converged"][0] == "yes:"
    expected = reference_posterior("moons50")["hyperparameters"]["rho"]["mean"]
    assert float(lines["lengthscale"][0]) == pytest.approx(expected, abs=0.03)
    assert imread(tmp_path / "demo.png").shape[:2] == (704, 1100)


def test_the_demo_refuses_an_unknown_format_before_fitting(tmp_path, capsys):
    with pytest.raises(gpost.GpostError, match="Did you mean 'png'"):
        run_demo(tmp_path / "demo.pgn")
    assert not capsys.readouterr().out
