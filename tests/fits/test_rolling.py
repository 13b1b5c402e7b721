"""Each window equals a fresh fit on its rows."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, estimates, frame_of, problem
from numpy.testing import assert_allclose

import duckreg

FEATURES = ["x0", "x1"]


def troubled(rows=150):
    """With an outlier, a gap, a constant stretch and a collinear one."""
    x, y = problem(0, rows, 2)
    x[20, 0], y[30], x[40, 1] = 1e14, 1e15, np.nan
    x[60:85, 0], x[100:125, 1] = 0.7, 3 * x[100:125, 0]
    return frame_of(x, y, t=np.arange(rows), w=np.random.default_rng(0).integers(0, 4, rows))


def fresh(window, penalty, **options):
    """NaN where a fit on these rows alone has no estimate."""
    fit = window.with_columns(key=0).regreg.ridge(
        "y", penalty, features=FEATURES, by="key", **options
    )
    return estimates(fit), fit["n_obs"][0]


@pytest.mark.parametrize("penalty", [0, 2.0])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"weights": "w"}])
def test_row_windows(front, penalty, options):
    frame = troubled()
    result = front.rolling(frame, "y", FEATURES, "t", 12, penalty=penalty, **options)
    assert result.columns == [
        "t",
        *["intercept"] * options.get("intercept", True),
        *FEATURES,
        "n_obs",
    ]
    assert result["x0"][:11].null_count() == 11
    for row in range(11, len(frame)):
        expected, rows = fresh(frame[row - 11 : row + 1], penalty, **options)
        assert_allclose(result[row, 1:-1].to_numpy()[0], expected, rtol=1e-7, atol=1e-20)
        assert result["n_obs"][row] == rows


def test_windows_equal_numpy_across_threads_and_chunks():
    x, y = problem(1, 50_000, 3)
    result = frame_of(x + 1e6, y, t=np.arange(50_000)).regreg.rolling(
        "y", ["x0", "x1", "x2"], "t", 252
    )
    for row in range(251, 50_000, 997):
        window = slice(row - 251, row + 1)
        expected = np.linalg.lstsq(np.c_[np.ones(252), (x[window] + 1e6) - 1e6], y[window])[0]
        assert_allclose(result.row(row)[2:5], expected[1:], atol=1e-11)


@pytest.mark.parametrize("size", [datetime.timedelta(days=20), "1mo"])
@pytest.mark.parametrize("half_life", [None, 5])
def test_time_windows_take_ties_together_within_groups(front, size, half_life):
    rng = np.random.default_rng(0)
    hours = pl.duration(hours=pl.Series(rng.integers(0, 400, 150) * 6))
    frame = troubled().with_columns(
        t=pl.datetime(2024, 1, 20) + hours, g=rng.choice(["a", "b"], 150)
    )
    options = {} if half_life is None else {"half_life": datetime.timedelta(days=half_life)}
    result = front.rolling(frame, "y", FEATURES, "t", size, by="g", penalty=0.5, **options)
    assert_same(result.select("g", "t"), frame.select("g", "t"))
    for row in range(0, 150, 3):
        now = pl.lit(frame["t"][row])
        inside = pl.col("t").is_between(
            now.dt.offset_by("-1mo" if size == "1mo" else "-20d"), now, "right"
        )
        age = (now - pl.col("t")).dt.total_hours() / 24 / (half_life or np.inf)
        window = frame.filter(inside, g=frame["g"][row]).with_columns(w=0.5**age)
        expected, rows = fresh(window, 0.5, weights="w")
        assert_allclose(result[row, 2:].to_numpy()[0], [*expected, rows], rtol=1e-7)


def test_half_life_in_rows_and_source_order(front):
    frame = troubled()
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    result = front.rolling(shuffled, "y", FEATURES, "t", 10, half_life=3)
    assert result["t"].to_list() == shuffled["t"].to_list()
    for row in (15, 55, 80, 120, 149):
        window = frame[row - 9 : row + 1].with_columns(w=0.5 ** (np.arange(9, -1, -1) / 3))
        assert_allclose(
            result.filter(t=row)[:, 1:-1].to_numpy()[0], fresh(window, 0, weights="w")[0], rtol=1e-8
        )


@pytest.mark.parametrize("penalty", [0, 1.0])
def test_large_integers_and_decimals(penalty):
    frame = troubled()[50:].with_columns(
        (pl.col("x0") * 1000).cast(pl.Int64) + 10**18, pl.col("x1", "y").cast(pl.Decimal(18, 3))
    )
    result = duckreg.rolling(frame, "y", FEATURES, "t", 12, penalty=penalty)
    for row in range(11, len(frame)):
        assert_allclose(
            result[row, 1:-1].to_numpy()[0],
            fresh(frame[row - 11 : row + 1], penalty)[0],
            rtol=1e-7,
            atol=1e-9,
        )
