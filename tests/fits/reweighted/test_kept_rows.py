"""Wherever the rows are kept, and however they are divided, the fit is the same."""

import dask.dataframe as dd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from helpers import SqlFront, assert_same
from likelihoods import table

import duckreg
from duckreg.columns import batches
from duckreg.fits.reweighted import fitter, looks
from duckreg.problems import design
from duckreg.scans import replay, scan

FORMULA = "y ~ x0 * c + offset(o)"
CALLS = [
    ("logistic", {"cluster": "firm", "by": "g"}),
    ("lasso_cv", {"family": "binomial", "folds": 3, "penalties": [0.02, 0.005], "by": "g"}),
    ("ridge", {"family": "binomial", "penalty": 1.0, "weights": "w"}),
]


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that parts differ in their levels and groups."""
    rows = table("binomial", rows=3000).sort("c", "g")
    return rows.with_columns(pl.col("y").replace_strict({0: "no", 1: "yes"}))


@pytest.fixture(scope="module")
def expected(frame):
    return [getattr(duckreg, function)(frame, FORMULA, **options) for function, options in CALLS]


def test_rows_that_spill(con, frame, expected, monkeypatch):
    spilled, read = [], batches.RowStore.spilled
    monkeypatch.setattr(batches.RowStore, "spilled", lambda store: spilled.append(1) or read(store))
    monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 1000)
    for (function, options), model in zip(CALLS, expected, strict=True):
        assert_same(getattr(SqlFront(con), function)(frame, FORMULA, **options), model)
    assert len(spilled) > 20


def test_rows_that_partly_spill(frame, expected, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 100_000)
    monkeypatch.setattr(scan, "_LEAST_VALUES", 1)
    parts = [part.rechunk().to_arrow().to_batches()[0] for part in frame.iter_slices(700)]
    for (function, options), model in zip(CALLS, expected, strict=True):
        stream = pa.RecordBatchReader.from_batches(parts[0].schema, parts)
        assert_same(getattr(duckreg, function)(stream, FORMULA, **options), model)


def test_small_pieces_and_batches(frame, expected, monkeypatch):
    for module, name in [
        (looks, "_MOST_SCORES"), (looks, "_SHARED_VALUES"), (design, "BATCH_VALUES"),
        (replay, "_MOST_GATHERED_BYTES"),
    ]:  # fmt: skip
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(fitter, "_FOLD_VALUES", 400)
    for (function, options), model in zip(CALLS, expected, strict=True):
        assert_same(getattr(duckreg, function)(frame, FORMULA, **options), model)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dask_looks_at_the_rows_on_its_workers(frame, expected, monkeypatch):
    sizes, piece = [], looks.Plan.piece
    monkeypatch.setattr(
        looks.Plan, "piece", lambda plan, *cut: sizes.append(cut) or piece(plan, *cut)
    )
    settings = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",  # None takes a fixed port, which another test may hold
    }
    with LocalCluster(processes=True, silence_logs=50, **settings) as cluster, Client(cluster):
        spread = dd.from_pandas(frame.to_pandas(), npartitions=3)
        for (function, options), model in zip(CALLS[::2], expected[::2], strict=True):
            assert_same(getattr(duckreg, function)(spread, FORMULA, **options), model)
        assert not sizes
        function, options = CALLS[1]
        assert_same(getattr(duckreg, function)(spread, FORMULA, **options), expected[1])


def test_several_targets_are_each_fitted_alone():
    frame = table("poisson").select("x0", "y", "w", "g")
    together = duckreg.poisson(frame, ["y", "w"], by="g")
    alone = duckreg.poisson(frame, "w", features=["x0"], by="g")
    assert_same(together.filter(target="w").drop("target"), alone)


def test_steps_stay_on_their_device(frame, expected, gpu):
    for (function, options), model in zip(CALLS, expected, strict=True):
        assert_same(getattr(duckreg, function)(frame, FORMULA, device=gpu, **options), model)
    with pytest.raises(duckreg.DuckregError, match="separated"):
        options = {"family": "binomial", "penalty_factors": {"x": 0}, "device": gpu}
        duckreg.lasso_path(pl.DataFrame({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}), "y", **options)
