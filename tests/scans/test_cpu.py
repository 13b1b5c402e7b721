"""Each way for rows to reach their cells gives the same sums."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, frame_of, problem
from numpy.testing import assert_allclose

from duckreg.kernels import drafts, scatter
from duckreg.runtime import Runtime
from duckreg.scans import cpu


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    start = Runtime.start
    monkeypatch.setattr(Runtime, "start", lambda *a: replace(start(*a), threads=request.param))
    monkeypatch.setattr(cpu, "_VALUES_PER_THREAD", 1)


def by_each_route(monkeypatch, fit):
    """Through drafts, scattered exactly, and sorted."""
    used, results = set(), []
    for module, name in (drafts, "scatter_plainly"), (scatter, "scatter"):
        own = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, own=own, name=name: used.add(name) or own(*a))
    monkeypatch.setattr(cpu, "_SCATTERED_WIDTH", scatter.WIDEST)
    for products, cells, kernel in (
        (0, 0, "scatter_plainly"),
        (2**40, 0, "scatter"),
        (2**40, 2**40, None),
    ):
        monkeypatch.setattr(cpu, "_DRAFTED_PRODUCTS", products)
        monkeypatch.setattr(cpu, "_SCATTERED_CELLS", cells)
        used.clear()
        results.append(fit())
        assert max(used, default=None) == kernel
    return results


@pytest.mark.parametrize(("features", "groups"), [(1, 1100), (3, 30), (6, 200), (7, 9), (13, 50)])
@pytest.mark.parametrize("weights", [None, "w"])
def test_scattered_rows_equal_sorted_ones(monkeypatch, threads, features, groups, weights):
    """With gaps, a first row far off, and integers that differ only past a double's digits."""
    x, y = problem(0, rows=25_000, features=features)
    x[:groups, -1] *= 1e5
    x[5000::41, -1] = np.nan
    rows = np.arange(len(y))
    frame = frame_of(x, y, g=rows % groups, w=rows % 7 / 3).drop([] if weights else "w")
    if features > 1:
        frame = frame.with_columns(x0=(pl.col("x0") * 100).cast(pl.Int64) + 2**62)
    options = {"by": "g", "weights": weights}
    *others, (fit, summary) = by_each_route(
        monkeypatch,
        lambda: (
            frame.regreg.ols("y", errors="hc1", **options),
            frame.regreg.ols_summary("y", **options),
        ),
    )
    for other_fit, other_summary in others:
        assert_same(other_fit, fit, ignore=["p_value"])
        assert_same(other_summary, summary, ignore=["condition_number"])


def test_a_draft_that_fails_leaves_its_rows_to_the_exact_route(monkeypatch, threads):
    """Groups that are collinear, constant, binary, tiny, or ill conditioned only in later rows."""
    rng = np.random.default_rng(0)
    x, y = problem(1, rows=20_000, features=3)
    g = rng.integers(0, 8, len(y))
    g[:3] = 8
    x[g == 0, 0] = x[g == 0, 1] + 1e-7 * x[g == 0, 0]
    x[g == 1, 0] = 0.1
    x[g == 2, 0] = x[g == 2, 0] > 0
    late = (g == 3) & (np.arange(len(y)) > 12_000)
    x[late, :2] += 1e7 * rng.normal(size=(late.sum(), 1))
    x[g == 4, 2] += 1e9
    frame = frame_of(x, y, g=g)
    *others, expected = by_each_route(monkeypatch, lambda: frame.regreg.ols("y", by="g"))
    for other in others:
        assert_same(other, expected, ignore=["p_value"])


def test_drafts_of_a_large_group_do_not_drift(monkeypatch):
    """Plain sums of one repeated value round the same way each time."""
    a, b, g = np.random.default_rng(0).random((3, 400_000)) < 0.7
    frame = pl.DataFrame({"x": 0.1 * a, "y": 0.3 * a + 0.7 * b, "g": g})
    monkeypatch.setattr(cpu, "_mixed", lambda cells: True)
    drafted, exact, _ = by_each_route(monkeypatch, lambda: frame.regreg.ols("y", by="g"))
    assert_allclose(drafted["estimate"], exact["estimate"], 2e-13)


@pytest.mark.parametrize(
    "kind", [pl.Float64, pl.Float32, pl.Int8, pl.UInt8, pl.Int16, pl.Int32, pl.Int64]
)
@pytest.mark.parametrize("offset", [0, 3, 13])
def test_nulls_at_any_offset_in_sorted_and_mixed_groups(kind, offset):
    rng = np.random.default_rng(offset)
    x = rng.integers(0, 256 if kind == pl.UInt8 else 100, 2001) - 50 * (kind != pl.UInt8)
    g = np.r_[np.zeros(700, int), np.ones(700, int), rng.integers(2, 4, 601)]
    frame = pl.DataFrame({"x": x, "y": x + rng.normal(size=len(x)), "g": g})
    holed = pl.when(pl.Series(rng.random(len(x)) > 0.2)).then("x").cast(kind)
    frame = frame.with_columns(holed)[offset:]
    for (key,), fit in frame.regreg.ols("y", by="g").group_by("g"):
        own = frame.filter(g=key).drop_nulls().cast(pl.Float64)
        assert fit["n_obs"][0] == len(own)
        assert_allclose(fit["estimate"], np.polyfit(own["x"], own["y"], 1)[::-1], 1e-9)
