"""Different ways to state one problem give one answer."""

import threading

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import CALLS, assert_same, estimates, frame_of, messy, problem
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import duckreg
from duckreg.jobs import fit as fit_jobs
from duckreg.kernels import accumulate
from duckreg.runtime import Runtime

seeds = st.integers(0, 10**6)
missing = st.sampled_from(["drop", "impute"])
fits = st.sampled_from(
    [("ols",), ("ridge", 3.0), ("lasso", 0.05), ("elastic_net", 0.05), ("group_lasso", 0.1)]
)


@given(seed=seeds, fit=fits, missing=missing, intercept=st.booleans())
def test_integer_weights_equal_repeated_rows(front, seed, fit, missing, intercept):
    frame, (name, *penalty) = messy(seed).drop("g"), fit
    repeated = frame[np.repeat(np.arange(len(frame)), frame["w"])].drop("w")
    options = {"missing": missing, "intercept": intercept} | (
        {"standardize": True} if penalty else {}
    )
    weighted = getattr(front, name)(frame, "y", *penalty, weights="w", **options)
    columns = ["term", "estimate", "r2", "fill"]
    assert_same(
        weighted.select(columns),
        getattr(front, name)(repeated, "y", *penalty, **options).select(columns),
    )


@pytest.mark.parametrize(("name", "values", "options"), CALLS)
def test_by_equals_separate_fits(front, name, values, options):
    frame = messy(1).filter((pl.col("g") != 1) | (pl.col("c") != "e"))
    frame = frame.with_columns(pl.when(pl.col("g") > 0).then("g"))
    separate = [
        getattr(front, name)(frame.filter(pl.col("g").eq_missing(key)).drop("g"), *values, **options)
        .select(pl.lit(key, pl.Int64).alias("g"), pl.all())
        for key in (1, 2, None)
    ]  # fmt: skip
    assert_same(getattr(front, name)(frame, *values, by="g", **options), pl.concat(separate))


@pytest.mark.parametrize(("name", "values", "options"), CALLS)
def test_front_ends_agree(front, name, values, options):
    frame = messy(2)
    expected = getattr(duckreg, name)(frame.to_pandas(), *values, by="g", **options)
    assert_same(getattr(front, name)(frame, *values, by="g", **options), expected)


@given(seed=seeds, fit=fits)
def test_categories_equal_dummies(front, seed, fit):
    frame, (name, *penalty) = messy(seed, gaps=0).drop("g", "w"), fit
    levels = ["e", "n", "s", "w"][name == "ols" :]
    dummies = frame.select(
        "a", *((pl.col("c") == level).alias(f"c={level}") for level in levels), "b", "y"
    )
    options = {"groups": [[f"c={level}" for level in levels]]} if name == "group_lasso" else {}
    found = getattr(front, name)(frame, "y", *penalty).filter(pl.col("status") != "reference")
    assert_same(
        found, getattr(front, name)(dummies, "y", *penalty, **options), ignore=["feature", "level"]
    )


@given(seed=seeds, fit=fits, intercept=st.booleans())
def test_impute_equals_filling_by_hand(front, seed, fit, intercept):
    frame, (name, *penalty) = messy(seed).drop("g", "w"), fit
    numbers = pl.col("a", "b")
    filled = frame.drop_nulls("y").with_columns(
        numbers.fill_null(numbers.mean()), pl.col("c").fill_null("zz")
    )
    found = getattr(front, name)(frame, "y", *penalty, missing="impute", intercept=intercept)
    assert_allclose(
        estimates(found),
        estimates(getattr(front, name)(filled, "y", *penalty, intercept=intercept)),
        atol=1e-9,
    )
    assert found.filter(feature="c").row(-1, named=True)["term"] == "c=NULL"
    assert found.filter(term="a")["fill"][0] == pytest.approx(filled["a"].mean())


@pytest.fixture
def summing_threads(monkeypatch):
    """The threads that have run the row kernel."""
    seen, kernel = set(), accumulate.accumulate

    def spy(*arguments):
        seen.add(threading.get_ident())
        kernel(*arguments)

    monkeypatch.setattr(accumulate, "accumulate", spy)
    return seen


def use_threads(monkeypatch, count):
    """However many cores there are, and whatever limits the environment sets."""

    def start(device, host_threads, progress):
        return Runtime(count, torch.device("cpu"), False, progress)

    monkeypatch.setattr(Runtime, "start", start)


@pytest.mark.parametrize("rows", [400, 150_000])
@pytest.mark.parametrize(("name", "values", "options"), CALLS)
def test_order_batches_and_threads_change_nothing(
    monkeypatch, summing_threads, name, values, options, rows
):
    frame = messy(3, rows)
    use_threads(monkeypatch, 3)
    expected = getattr(duckreg, name)(frame, *values, by="g", **options)
    assert (len(summing_threads) > 1) == (rows > 400)
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0).to_arrow()
    stream = pa.RecordBatchReader.from_batches(shuffled.schema, shuffled.to_batches(rows // 37))
    use_threads(monkeypatch, 1)
    summing_threads.clear()
    assert_same(getattr(duckreg, name)(stream, *values, by="g", **options), expected)
    assert summing_threads == {threading.get_ident()}


def test_thousands_of_groups_equal_numpy():
    x, y = problem(0, rows=200_000, features=3)
    keys = np.random.default_rng(0).integers(0, 5000, len(y))
    found = estimates(frame_of(x, y, g=keys * 10**12).regreg.ols("y", by="g")).reshape(5000, 4)
    for key in range(0, 5000, 97):
        rows = keys == key
        assert_allclose(
            found[key], np.linalg.lstsq(np.c_[np.ones(rows.sum()), x[rows]], y[rows])[0], atol=1e-11
        )


@pytest.mark.parametrize("features", [1, 2, 3, 7, 30, 197, 260])
@pytest.mark.parametrize("perfect", [False, True])
def test_both_routes_of_the_row_kernel_at_any_width(monkeypatch, features, perfect):
    use_threads(monkeypatch, 1)
    x, y = problem(0, rows=3001, features=features, correlation=0.5)
    y = x.sum(1) if perfect else y
    expected = np.linalg.lstsq(np.c_[np.ones(len(y)), x], y)[0]
    moments = duckreg.moments(frame_of(x, y), "y")
    assert_allclose(estimates(duckreg.ols(moments, "y")), expected, atol=1e-10)
    # One run in plain doubles leaves no low parts, and error-free products do.
    cells = moments._summary.sums.cells
    assert cells.low.any() == perfect
    assert cells.counts[0, accumulate.ROUTE] == (accumulate.EXACT if perfect else accumulate.PLAIN)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "lasso_cv",
            {
                "n_penalties": 8,
                "folds": 3,
                "missing": "impute",
                "weights": "w",
                "standardize": True,
            },
        ),
        (
            "ridge_path",
            {"penalties": [50.0, 3.0], "fold_column": "w", "split": "forward", "by": "g"},
        ),
        ("group_lasso", {"penalty": 0.3, "by": "g", "missing": "impute"}),
    ],
)
def test_rows_and_moments_agree_on_wide_data(monkeypatch, name, options, intercept):
    noise = frame_of(*problem(0, rows=90, features=100)).drop("y")
    frame = (
        messy(0, 90).hstack(noise).with_columns(k=0.7, cents=pl.col("x0").cast(pl.Decimal(9, 2)))
    )
    with monkeypatch.context() as only_moments:
        only_moments.delattr(fit_jobs, "WideDesigns")
        only_moments.setattr(fit_jobs, "MANY_TERMS", 1000)
        expected = getattr(frame.regreg, name)("y", intercept=intercept, **options)
    monkeypatch.setattr(fit_jobs, "_WIDE", 10)
    monkeypatch.delattr(fit_jobs, "Scan")  # so only the rows are left
    assert_same(getattr(frame.regreg, name)("y", intercept=intercept, **options), expected, 1e-7)
