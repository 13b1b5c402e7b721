"""Each window equals a fresh fit on its rows."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, estimates, frame_of, problem
from numpy.testing import assert_allclose
from statsmodels.regression.rolling import RollingOLS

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


def coefficients(result):
    return result.select(pl.exclude("g", "t", "n_obs", "forecast")).to_numpy()


@pytest.mark.parametrize(("size", "min_rows"), [(20, 5), (20, 19), ("all", 3), ("all", 30)])
def test_min_rows_and_expanding_windows_equal_statsmodels(front, size, min_rows):
    x, y = problem(2, 120, 2)
    x[[45, 46, 70], 0] = np.nan
    frame = frame_of(x, y, t=np.arange(120))
    result = front.rolling(frame, "y", FEATURES, "t", size, min_rows=min_rows)
    window = 120 if size == "all" else size
    theirs = RollingOLS(y, np.c_[np.ones(120), x], window, min_nobs=min_rows, expanding=True)
    expected = theirs.fit(params_only=True).params
    assert_allclose(coefficients(result), expected, rtol=1e-7)
    assert (result["x0"].is_null() == (result["n_obs"] < min_rows)).all()


def test_min_rows_counts_complete_rows_in_a_time_span(front):
    frame = troubled().with_columns(t=pl.date(2024, 1, 1) + pl.duration(days="t"))
    every = front.rolling(frame, "y", FEATURES, "t", "12d", weights="w")
    enough = pl.col("n_obs") >= 9
    expected = every.with_columns(pl.when(enough).then(pl.col("intercept", *FEATURES)))
    assert_same(front.rolling(frame, "y", FEATURES, "t", "12d", weights="w", min_rows=9), expected)
    assert 20 < expected["intercept"].count() < every["intercept"].count() - 20


@pytest.mark.parametrize("penalty", [0, 2.0])
@pytest.mark.parametrize("half_life", [None, 0.7, 15])
@pytest.mark.parametrize("intercept", [True, False])
def test_expanding_windows_equal_fresh_fits(penalty, half_life, intercept):
    frame = troubled().with_columns(
        x1=pl.when(pl.col("t") < 15).then(3 * pl.col("x0")).otherwise("x1")
    )
    options = {"intercept": intercept, "weights": "w"}
    result = frame.regreg.rolling(
        "y", FEATURES, "t", "all", penalty=penalty, half_life=half_life, **options
    )
    for row in [*range(0, 20, 2), *range(20, 150, 9)]:
        age = (row - pl.col("t")) / (half_life or np.inf)
        window = frame[: row + 1].with_columns(w=pl.col("w") * 0.5**age)
        expected, rows = fresh(window, penalty, **options)
        # Beside two outliers, a slope may be no more than the rounding of its natural size.
        lengths = window.drop_nans().select(
            (pl.col(*FEATURES, "y") ** 2 * pl.col("w")).sum().sqrt()
        )
        units = np.r_[[1.0] * intercept, np.divide(*np.split(lengths.to_numpy()[0] + 1e-300, [2]))]
        assert_allclose(coefficients(result)[row] * units, expected * units, rtol=1e-7, atol=1e-17)
        assert result["n_obs"][row] == rows


@pytest.mark.parametrize("size", ["all", 400])
@pytest.mark.parametrize("column", ["y", "x0"])
def test_an_outlier_that_has_faded_costs_no_digits(size, column):
    frame = frame_of(*problem(3, 800, 2), t=np.arange(800))
    spoilt = frame.with_columns(
        pl.when(pl.col("t").is_in([0, 2, 399, 402])).then(1e15).otherwise(column).alias(column)
    )
    clean, found = (
        coefficients(each.regreg.rolling("y", FEATURES, "t", size, half_life=2))[-50:]
        for each in (frame, spoilt)
    )
    assert_allclose(found, clean, rtol=1e-9)


def test_expanding_windows_outlive_what_has_faded():
    x, y = problem(4, 4000, 2)
    x[10:, 1], x[2000:3990, 0] = 0.0, np.nan
    result = frame_of(x, y, t=np.arange(4000)).regreg.rolling(
        "y", FEATURES, "t", "all", half_life=1.5
    )
    for row in (1999, 3999):
        root = 0.5 ** ((row - np.arange(4000)[: row + 1]) / 3) * ~np.isnan(x[: row + 1, 0])
        design = np.c_[np.ones(row + 1), np.nan_to_num(x[: row + 1, 0])] * root[:, None]
        expected = np.linalg.lstsq(design, y[: row + 1] * root)[0]
        assert_allclose(coefficients(result)[row], [*expected, np.nan], rtol=1e-9)
    assert np.isnan(coefficients(result)[3989]).all()


@pytest.mark.parametrize("aliased", [False, True])
def test_long_expanding_windows_across_threads_and_batches(monkeypatch, aliased):
    monkeypatch.setattr("duckreg.fits.rolling.BATCH_VALUES", 2**18)
    rows = 24_000
    x, y = problem(1, rows, 3)
    x[:, 0] = 1e9 + np.arange(rows) + np.round(x[:, 0])
    x[:, 2] = 2 * x[:, 1] if aliased else x[:, 2]
    frame = frame_of(x, y, t=np.arange(rows), g=np.arange(rows) // 9000)
    result = coefficients(frame.regreg.rolling("y", ["x0", "x1", "x2"], "t", "all", by="g"))
    for row in range(50, rows, 997):
        window, used = slice(row // 9000 * 9000, row + 1), 3 - aliased
        centred = x[window, :used] - x[window, :used].mean(0)
        expected = np.linalg.lstsq(centred, y[window] - y[window].mean())[0]
        assert_allclose(result[row, 1:], [*expected, np.nan][:3], rtol=1e-9)


def with_ties():
    rng = np.random.default_rng(5)
    days = pl.duration(days=pl.Series(rng.integers(0, 30, 120)))
    frame = frame_of(*problem(5, 120, 2), g=rng.choice(["a", "b"], 120), w=rng.integers(0, 4, 120))
    return frame.with_columns(t=pl.date(2024, 1, 1) + days)


@pytest.mark.parametrize("size", ["all", "12d"])
def test_forecasts_come_from_strictly_earlier_times(front, size):
    frame = with_ties()
    result = front.rolling(frame, "y", FEATURES, "t", size, by="g", forecast=True, min_rows=4)
    assert result.columns == ["g", "t", "intercept", *FEATURES, "n_obs", "forecast"]
    x, y = np.c_[np.ones(120), frame[FEATURES]], frame["y"].to_numpy()
    day, group = frame["t"].to_physical().to_numpy(), frame["g"].to_numpy()
    reach, expected = np.inf if size == "all" else 12, np.full(120, np.nan)
    for row in range(120):
        own = group == group[row]
        end = day[own & (day < day[row])].max(initial=0)
        inside = own & (day <= end) & (day > end - reach)
        if inside.sum() >= 4:
            expected[row] = x[row] @ np.linalg.lstsq(x[inside], y[inside])[0]
        assert result["n_obs"][row] == (own & (day <= day[row]) & (day > day[row] - reach)).sum()
    assert_allclose(result["forecast"].to_numpy(), expected, rtol=1e-9)
    assert 100 < result["forecast"].count() < 120


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"weights": "w", "penalty": 1.0}])
def test_a_forecast_is_the_prediction_of_the_window_before(options):
    frame = troubled()[35:].with_columns(
        pl.col("x0").cast(pl.Decimal(18, 3)), y=pl.when(pl.col("t") % 10 < 9).then("y")
    )
    found = frame.regreg.rolling("y", FEATURES, "t", 12, forecast=True, **options)["forecast"]
    for row in range(12, len(frame), 2):
        model = frame[row - 12 : row].regreg.ridge(
            "y", features=FEATURES, **{"penalty": 0} | options
        )
        assert found[row] == pytest.approx(frame[row].regreg.predict(model)["prediction"][0], 1e-7)
    assert found.null_count() == 12 and found[-1] is not None  # the last row has no target


@pytest.mark.parametrize("size", [10, "all", "9d"])
@pytest.mark.parametrize("options", [{}, {"half_life": "5d", "penalty": 0.5, "weights": "w"}])
def test_a_target_never_changes_its_own_forecast_or_an_earlier_one(size, options):
    frame = with_ties().unique(["g", "t"], maintain_order=True) if size == 10 else with_ties()

    def forecasts(source):
        settings = {"by": "g", "forecast": True, "min_rows": 4, **options}
        return source.regreg.rolling("y", FEATURES, "t", size, **settings)["forecast"]

    before, moved = forecasts(frame), 0
    for row in range(0, len(frame), 7):
        for value in (1e12, None):
            after = forecasts(frame.with_columns(frame["y"].clone().scatter(row, value)))
            later = (frame["t"] > frame["t"][row]) & (frame["g"] == frame["g"][row])
            assert_allclose(after.filter(~later), before.filter(~later), rtol=1e-11)
            moved += not after.equals(before)
    assert moved >= 8


def test_ties_are_refused_where_rows_are_counted(front):
    with front.refuses("has ties"):
        front.rolling(with_ties(), "y", FEATURES, "t", "all", half_life=5)
    with front.refuses("min_rows must be at most the size"):
        front.rolling(troubled(), "y", FEATURES, "t", 5, min_rows=6)


def test_one_groups_large_integers_cost_another_no_digits():
    small = frame_of(*problem(6, 300, 2), t=np.arange(300), g=1)
    small = small.with_columns((pl.col("x0", "y") * 100).cast(pl.Int64))
    large = small.with_columns(pl.col("x0", "y") + 10**18, g=0)
    both = pl.concat([large, small]).regreg.rolling("y", FEATURES, "t", 20, by="g", forecast=True)
    assert_same(both[300:], small.regreg.rolling("y", FEATURES, "t", 20, by="g", forecast=True))
