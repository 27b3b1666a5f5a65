"""Fits and predictions on a cluster of separate processes equal those in memory."""

import os
import signal
import warnings

import numpy as np
import pandas as pd
import pytest

import gpost
from gpost.api.distributed import as_source, is_dask
from gpost.cli import main
from gpost.data.dataset import prepare
from gpost.inference import workers

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

FORMULA = "y ~ gp(x, m=16, bounds=(-5, 5)) + site"
OPTIONS = {"seed": 1, "progress": False}


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(processes=True, scheduler_kwargs={"dashboard": False}, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, site = rng.uniform(-3, 3, 3000), rng.choice(["a", "b"], 3000)
    site[-100:] = "c"  # a level that only the last partition has
    y = np.sin(x) + (site == "b") + rng.normal(0, 0.2, 3000)
    y[::50] = np.nan
    return pd.DataFrame({"x": x, "site": site, "y": y}, index=np.arange(3000) * 2)


@pytest.fixture(scope="module")
def in_memory(frame):
    return fit(frame)


def fit(data):
    with pytest.warns(gpost.errors.MissingValuesWarning, match="60"):
        return gpost.fit(FORMULA, data, **OPTIONS)


def assert_same(result, expected, frame):
    for name in ("lengthscale", "noise"):
        np.testing.assert_allclose(result.draws[name], expected.draws[name], rtol=1e-3)
    np.testing.assert_allclose(result.predict(frame[-200:]).mean, expected.predict(frame[-200:]).mean, atol=1e-4)


def test_only_dask_frames_are_taken_for_one(frame):
    assert [is_dask(each) for each in (dd.from_pandas(frame), frame, frame.to_numpy())] == [True, False, False]


def test_parts_are_summed_in_order_on_the_workers(client, frame):
    parts = as_source(dd.from_pandas(frame, 7)).sum(lambda part, index: [(index, part.index[0], os.getpid())])
    indices, starts, processes = zip(*parts, strict=True)
    assert list(indices) == list(range(7))
    assert list(starts) == sorted(starts)
    assert os.getpid() not in processes


def test_fit_equals_the_one_in_memory(client, frame, in_memory):
    padded = dd.from_pandas(pd.concat([frame.assign(x=99.0), frame], ignore_index=True), 8)
    assert_same(fit(padded[padded.x < 99]), in_memory, frame)  # the first partitions are empty


@pytest.mark.slow
def test_predictions_are_lazy_and_keep_the_index(client, frame, in_memory):
    lazy = in_memory.predict(dd.from_pandas(frame[:300], 3), level=0.8)
    assert is_dask(lazy)
    assert lazy.npartitions == 3
    expected = in_memory.predict(frame[:300], level=0.8).to_frame().set_axis(frame.index[:300])
    pd.testing.assert_frame_equal(lazy.compute(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_a_long_fit_spreads_over_the_cluster_and_gives_the_same_draws(client, monkeypatch, likelihood):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 900 if likelihood == "gaussian" else 120))
    data = {"x": x, "z": z, "y": rng.poisson(np.exp(1 + np.sin(9 * x) * np.cos(7 * z)))}
    formula = "y ~ gp(x, z, kernel=exponential, isotropic=True, approx=vecchia, m=36)"
    for threshold in "WORTH_PROCESSES", "WORTH_RUNNING_PROCESSES":
        monkeypatch.setattr(workers, threshold, 0)
    with warnings.catch_warnings(action="ignore", category=gpost.GpostWarning):
        with distributed.get_task_stream(client) as stream:
            spread = gpost.fit(formula, data, likelihood, draws=40, **OPTIONS)
        alone = gpost.fit(formula, data, likelihood, draws=40, cores=1, **OPTIONS)
    assert len({task["worker"] for task in stream.data}) == 2
    for name, draws in alone.draws.items():
        np.testing.assert_array_equal(spread.draws[name], draws)


def test_a_model_that_needs_its_rows_says_so(client, frame):
    with pytest.raises(gpost.GpostError, match="rows in memory"):
        gpost.fit("site ~ gp(x)", dd.from_pandas(frame, 3), **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_command_line(client, frame, in_memory, tmp_path, suffix):
    data, out = tmp_path / f"data{suffix}", tmp_path / "fit.nc"
    if suffix == ".csv":
        frame.to_csv(data)
    else:
        frame.to_parquet(data, row_group_size=1000)
    with distributed.get_task_stream(client) as stream:
        code = main(["fit", str(data), FORMULA, "--seed=1", f"--out={out}", f"--scheduler={client.scheduler.address}"])
    assert code == 0
    assert stream.data
    assert_same(gpost.load(out), in_memory, frame)


def test_fit_survives_a_killed_worker(client, frame, in_memory, tmp_path):
    pids, marks = set(client.run(os.getpid).values()), tmp_path

    def die_on_the_second_pass(part, partition_info=None):
        if partition_info["number"] == 3 and os.getpid() in pids:
            (marks / str(len(list(marks.iterdir())))).touch()
            if len(list(marks.iterdir())) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    parts = dd.from_pandas(frame, 6)
    assert_same(fit(parts.map_partitions(die_on_the_second_pass, meta=parts._meta)), in_memory, frame)
    assert len(pids - set(client.run(os.getpid, on_error="ignore").values())) == 1


def test_only_the_columns_in_use_are_read(frame):
    dask, asked = pytest.importorskip("dask"), []
    wide = frame.dropna().assign(unused=1.0).rename_axis("row")

    def read(part, columns=None):
        asked.append(columns)
        return wide.iloc[part::3][columns or wide.columns]

    with dask.config.set(scheduler="synchronous"):
        parts = dd.from_map(read, range(3), meta=wide.iloc[:0])
        result = gpost.fit("y ~ row + log1p(exp(x))", parts, cores=1, **OPTIONS)
        assert len(asked) > 6 and all(columns and sorted(columns) == ["x", "y"] for columns in asked)
        asked.clear()
        result.predict(parts).compute()
        assert asked and all(columns == ["x"] for columns in asked)


@pytest.mark.parametrize("change", ["rows", "values"])
def test_partitions_that_change_between_passes_are_refused(frame, change):
    dask, rng = pytest.importorskip("dask"), np.random.default_rng(0)

    def read(part):
        rows = frame.dropna().iloc[part::3]
        return rows[rng.random(len(rows)) < 0.5] if change == "rows" else rows.assign(y=rng.normal(size=len(rows)))

    with dask.config.set(scheduler="synchronous"), pytest.raises(gpost.GpostError, match=r"changed between.*persist"):
        gpost.fit(FORMULA, dd.from_map(read, range(3), meta=frame.iloc[:0]), **OPTIONS)


def test_categories_keep_their_order_across_partitions(frame):
    dask = pytest.importorskip("dask")
    backwards = frame[::-1].reset_index(drop=True)  # the first partition holds only the site c
    ordered = dd.from_pandas(backwards.astype({"site": pd.CategoricalDtype(["b", "unused", "c", "a"])}), 30)
    found_by_each = dd.from_pandas(backwards, 30).astype({"site": "category"})
    with dask.config.set(scheduler="synchronous"):
        for parts, expected in (ordered, ("b", "c", "a")), (found_by_each, ("a", "b", "c")):
            data = prepare(gpost.Model(gpost.Linear("site")), as_source(parts), "y")[1]
            assert data.encoding.levels["site"] == expected
