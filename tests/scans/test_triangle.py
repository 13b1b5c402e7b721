"""The triangle that threads share, and the scan through it."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, frame_of, problem
from numpy.testing import assert_allclose

import duckreg
from duckreg.kernels import accumulate, bands
from duckreg.progress import Progress
from duckreg.runtime import Runtime
from duckreg.scans import broad, sums
from duckreg.scans.triangle import Triangle, products


def on_threads(threads):
    runtime = Runtime.start("cpu", None, Progress())
    runtime.threads = threads
    return runtime


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("lines", "width"), [(1, 1), (700, 23), (513, 48), (4500, 251)])
def test_products(lines, width, threads):
    values = np.random.default_rng(0).integers(-99, 99, (lines, width)).astype(float)
    assert np.array_equal(products(values, on_threads(threads)), values.T @ values)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("share", [0.98, 1.02])
def test_the_check_finds_the_least_eigenvalue(share, threads):
    rng, width = np.random.default_rng(1), 430
    unit = np.corrcoef(rng.standard_normal((width, 600)))
    shift = (np.linalg.eigvalsh(unit)[0] - share * 1e-6) / (1 - share * 1e-6)
    values = np.linalg.cholesky(unit - shift * np.eye(width)).T * np.logspace(-9, 9, width)
    values = np.insert(values, 5, 0.0, 1)
    earlier = (values[300:].T @ values[300:])[np.tril_indices(width + 1)]

    def pack(thread, start, count, out, line):
        bands.pack_lines(np.ascontiguousarray(values[start : start + count]), out, line)
        return True

    triangle = Triangle(width + 1, on_threads(threads))
    triangle.add(300, pack)
    assert triangle.well_conditioned(earlier) == (share > 1)


@pytest.fixture
def narrow(monkeypatch):
    """Call it, and rows of 100 numbers count as broad, on two threads."""
    start = Runtime.start.__func__

    def on_two(*arguments):
        runtime = start(*arguments)
        runtime.threads = 2
        return runtime

    def begin():
        monkeypatch.setattr(Runtime, "start", classmethod(on_two))
        monkeypatch.setattr(broad, "BROAD", 100)
        monkeypatch.setattr(sums, "BROAD", 100)

    return begin


def rows_of_100(rows=1500):
    x, y = problem(0, rows, 100, correlation=0.3)
    rng = np.random.default_rng(0)
    return frame_of(x + 1e6, y, w=rng.integers(0, 4, rows), g=rng.integers(0, 2, rows))


GAPS = pl.when(pl.int_range(pl.len()) % 50 > 0).then("x3")
LATE = pl.int_range(pl.len()) > 9000
CENTS = pl.col("x4").cast(pl.Decimal(12, 2))


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("ols", 14_000, {}),
        ("ols", 1500, {"weights": "w", "by": "g"}),
        ("ridge", 120, {"penalty": 1e4, "intercept": False}),
        ("ridge_path", 1500, {"penalties": [9.0, 1.0], "folds": 3}),
    ],
)
def test_plain_rows_need_no_other_kernel(narrow, monkeypatch, name, rows, options):
    frame = rows_of_100(rows).with_columns(GAPS, CENTS)
    expected = getattr(duckreg, name)(frame, "y", **options)
    narrow()
    if "folds" not in options:  # a few rows wait for their folds until the end
        monkeypatch.delattr(accumulate, "accumulate")
    assert_same(getattr(duckreg, name)(frame, "y", **options), expected, 1e-7)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (GAPS, {"missing": "impute"}),
        (pl.when(g=1).then("x1").otherwise("x2").alias("x2"), {"by": "g"}),
        ([pl.when(LATE).then(1e9 * pl.col("x0")).otherwise(x).alias(x) for x in ("x1", "x2")], {}),
    ],
)
def test_what_plain_sums_cannot_take_is_left_to_the_exact_ones(narrow, change, options):
    frame = rows_of_100(1500 if options else 14_000).with_columns(change)
    expected = duckreg.ols(frame, "y", **options)
    narrow()
    assert_same(duckreg.ols(frame, "y", **options), expected, 1e-7)


@pytest.mark.parametrize(
    ("options", "exact"),
    [
        ({"penalty": 10}, False),
        ({"penalty": 1e-7}, True),
        ({"penalty": 10, "penalty_factors": {"x1": 1e-8, "x2": 1e-8}}, True),
    ],
)
def test_a_ridge_may_make_up_for_collinear_columns(narrow, monkeypatch, options, exact):
    frame = rows_of_100().with_columns(x2=pl.col("x1") + 1e-6 * pl.col("x2"))
    expected, calls, kernel = duckreg.ridge(frame, "y", **options), [], accumulate.accumulate
    narrow()
    monkeypatch.setattr(accumulate, "accumulate", lambda *given: calls.append(kernel(*given)))
    assert_same(duckreg.ridge(frame, "y", **options), expected, 1e-8)
    assert bool(calls) == exact


def test_standard_errors_of_hundreds_of_terms():
    x, y = problem(0, 1000, 780)
    design = np.c_[np.ones(1000), x]
    fit, (rss,), *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / (1000 - 781))
    found = duckreg.ols(frame_of(x, y), "y").select("estimate", "std_error")
    assert_allclose(found, np.c_[fit, errors], rtol=1e-8, atol=1e-10)


def test_faults_are_reported(narrow):
    narrow()
    frame = rows_of_100()
    found = duckreg.ols(frame.with_columns(GAPS), "y")
    assert_allclose(found.select("n_obs", "n_dropped").row(0), (1470, 30))
    with pytest.raises(duckreg.DuckregError, match="'x3' holds infinity"):
        duckreg.ols(frame.with_columns(GAPS.otherwise(np.inf)), "y")
