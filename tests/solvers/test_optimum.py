"""Fits that a large column, an outlier or near-equal columns could keep from the optimum."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from helpers import estimates, frame_of
from numpy.testing import assert_allclose

SENTINEL = 99999999.0
FAMILIES = ["ridge", "lasso", "elastic_net", "group_lasso"]


def normal(seed, rows, columns):
    return np.random.default_rng(seed).standard_normal((columns, rows))


def exactly(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, float))


def objective(x, y, w, l1, l2=0.0):
    """RSS/2n + l1‖w‖₁ + l2/2‖w‖² at the best intercept, with residuals free of rounding."""
    residual = exactly(y) - exactly(x) @ exactly(w)
    centred = (residual - residual.sum() / len(y)).astype(float)
    return centred @ centred / (2 * len(y)) + l1 * np.abs(w).sum() + l2 / 2 * w @ w


def ols_slopes(x, y):
    """By elimination in rational numbers."""
    both = exactly(np.c_[np.ones(len(y)), x, y])
    system = both[:, :-1].T @ both
    for k in range(len(system)):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[1:, -1].astype(float)


def with_sentinel(rows, value=SENTINEL):
    a, b, c, noise = normal(0, rows, 4)
    x, y = np.c_[a, b, c], a + 2 * b - 2 * c + noise
    x[7], y[7] = value, value
    return x, y


def float_total(seed, offset=0.0, rows=200):
    a, b, noise = normal(seed, rows, 3)
    frame = pl.DataFrame({"a": a + offset, "b": b + offset}).cast(pl.Float32)
    return frame.with_columns(total=pl.col("a") + pl.col("b"), y=a + 2 * b + noise)


def beside_a_large_column(scale):
    big, a, b, noise = normal(0, 2000, 4)
    return frame_of(np.c_[big * scale, a, b], big * scale + 2 * a - 2 * b + noise)


def start_and_end():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3.15e7, 500), rng.exponential(5, 500)
    return frame_of(np.c_[start, start + duration], duration + rng.normal(0, 0.5, 500))


def test_a_large_column_does_not_hide_small_ones(front):
    result = front.lasso_cv(beside_a_large_column(1e4), "y")
    assert_allclose(estimates(result)[1:], [1, 2, -2], atol=0.1)
    assert result["cv_mse"][0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("family", FAMILIES)
def test_nor_does_a_huge_one_in_any_family(sql, family):
    result = getattr(sql, f"{family}_cv")(beside_a_large_column(1e9), "y", n_penalties=10)
    assert_allclose(estimates(result)[1:], [1, 2, -2], atol=0.1)
    assert result["cv_mse"][0] == pytest.approx(1, abs=0.1)


def test_cross_validation_finds_a_difference_of_timestamps(front):
    frame = start_and_end()
    assert front.lasso_cv(frame, "y")["r2"][0] == pytest.approx(
        front.ols(frame, "y")["r2"][0], abs=1e-3
    )


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_finds_that_difference(sql, family, standardize):
    fit = getattr(sql, f"{family}_cv")
    result = fit(start_and_end(), "y", standardize=standardize, n_penalties=10)
    assert_allclose(estimates(result)[1:], [-1, 1], atol=0.02)
    assert result["r2"][0] > 0.98


def test_an_outlier_does_not_loosen_the_certificate(front):
    x, y = with_sentinel(2000)
    result = front.lasso(frame_of(x, y), "y", 0.01)
    assert objective(x, y, estimates(result)[1:], 0.01) <= 0.575
    assert_allclose(estimates(result)[1:], [1, 2, -2], atol=0.1)
    assert result["dual_gap"][0] < 1e-10


@pytest.mark.parametrize("kind", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sentinel_row_acts_as_a_constraint(sql, family, kind):
    """It makes the slopes sum to 1, and beyond that its size hardly matters."""
    fit = getattr(sql, family)
    mild, extreme = (frame_of(*with_sentinel(60, value)).cast(kind) for value in (1e5, 1e9))
    assert_allclose(estimates(fit(extreme, "y", 0.01)), estimates(fit(mild, "y", 0.01)), atol=1e-4)


@pytest.mark.parametrize("sentinel", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_no_penalised_fit_is_worse_than_ols(seed, sentinel):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((30, 4))
    y = x @ rng.standard_normal(4) + rng.standard_normal(30)
    # All columns take each scale in turn, and then each column takes its own.
    scales = 10.0 ** (np.full(5, 2 * seed - 9) if seed < 10 else rng.uniform(-9, 9, 5))
    x, y = x * scales[:-1], y * scales[-1]
    if sentinel:
        rows = rng.choice(30, rng.integers(1, 3), replace=False)
        x[rows], y[rows] = SENTINEL * scales[:-1], SENTINEL * scales[-1]
    frame, ols = frame_of(x, y), ols_slopes(x, y)
    for l1_ratio in (0, 0.5, 1):
        # The penalty term at OLS is this share of the noise.
        share = 10 ** rng.uniform(-6, 0) * scales[-1] ** 2
        penalty = share / (l1_ratio * np.abs(ols).sum() + (1 - l1_ratio) / 2 * ols @ ols)
        w = estimates(frame.regreg.elastic_net("y", penalty, l1_ratio=l1_ratio))[1:]
        strengths = penalty * l1_ratio, penalty * (1 - l1_ratio)
        assert objective(x, y, w, *strengths) <= objective(x, y, ols, *strengths) * (1 + 1e-12)


def powers():
    x = np.linspace(-9, -3, 80)
    return x[:, None] ** np.arange(1, 13), np.sin(x) + normal(0, 80, 1)[0] / 10


def test_a_tiny_penalty_on_powers_is_no_worse_than_ols(sql):
    x, y = powers()
    w = estimates(sql.lasso(frame_of(x, y), "y", 1e-14))[1:]
    assert objective(x, y, w, 1e-14) <= objective(x, y, ols_slopes(x, y), 1e-14) * (1 + 1e-9)


@pytest.mark.parametrize("levels", [3, 4, 7])
@pytest.mark.parametrize("family", ["lasso", "elastic_net"])
def test_a_vanishing_penalty_still_chooses_among_equal_fits(sql, family, levels):
    x, noise = normal(levels, 60, 2)
    level, fit = np.arange(60) % levels, getattr(sql, family)
    frame = pl.DataFrame({"x": x, "k": np.array(list("abcdefg"))[level], "y": x + level**2 + noise})
    assert_allclose(estimates(fit(frame, "y", 1e-300)), estimates(fit(frame, "y", 1e-8)), atol=1e-5)


def near_copies():
    *columns, noise = normal(0, 300, 13)
    x = np.column_stack(columns)
    x[:, 1] = x[:, 0] + 1e-7 * x[:, 1]
    return frame_of(x, x @ np.linspace(1, 2, 12) + noise)


def test_near_copies_are_cross_validated(front):
    result = front.lasso_cv(near_copies(), "y")
    assert set(result["status"]) == {"ok"}
    assert result["cv_mse"][0] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_a_default_grid_does_not_fail_at_its_own_end(sql, l1_ratio, positive):
    options = {"l1_ratio": l1_ratio, "positive": positive, "n_penalties": 4, "folds": 2}
    for frame in (near_copies(), frame_of(*powers())):
        path = sql.elastic_net_path(frame, "y", **options)
        assert path["estimate"].null_count() == 0
        assert path["r2"].diff().min() >= -1e-9
        assert sql.elastic_net_cv(frame, "y", **options)["r2"][0] > 0.5


@pytest.mark.parametrize("name", ["a", "z"])
def test_positive_ols_ignores_the_names_of_levels(front, name):
    frame = pl.DataFrame({"k": [name, name, "b", "b"], "y": [10, 11, 1, 2]})
    result = front.ols(frame, "y", positive=True)
    assert result["r2"][0] == pytest.approx(81 / 82)
    assert dict(result.select("term", "estimate").rows()) == pytest.approx(
        {"(intercept)": 1.5, f"k={name}": 9, "k=b": 0}
    )
    assert result.filter(status="reference")["term"].to_list() == ["k=b"]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_nor_do_names_matter_with_two_categories(sql, seed, intercept):
    rng = np.random.default_rng(seed)
    first, second, x = rng.integers(0, 3, 40), rng.integers(0, 4, 40), rng.standard_normal(40)
    y = 5 + rng.normal(size=3)[first] + rng.normal(size=4)[second] - x + rng.normal(size=40)

    def by_level(names):
        frame = pl.DataFrame({"j": names[first], "k": names[second], "x": x, "y": y})
        result = sql.ols(frame, "y", positive=True, intercept=intercept)
        original = pl.col("level").replace(names.tolist(), list("abcd"))
        return estimates(result.sort("feature", original))

    assert_allclose(by_level(np.array(list("dcba"))), by_level(np.array(list("abcd"))), atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_total_of_floats_is_aliased(front, offset):
    frame = float_total(0, offset)
    result = front.ols(frame, "y")
    assert result["status"].to_list() == ["ok", "ok", "ok", "aliased"]
    assert_allclose(estimates(result)[:3], estimates(front.ols(frame.drop("total"), "y")))
    assert front.vif(frame, exclude="y")["vif"].to_list() == [np.inf] * 3


def test_a_total_of_floats_is_aliased_in_windows(front):
    frame = float_total(0, rows=30).with_row_index("t")
    windows = front.rolling(frame, "y", ["a", "b", "total"], "t", 20)[19:]
    assert windows["total"].null_count() == len(windows)
    assert_allclose(windows["b"], front.rolling(frame, "y", ["a", "b"], "t", 20)["b"][19:])


@pytest.mark.parametrize("offset", [0, 100])
def test_no_default_grid_reaches_the_rounding_of_floats(sql, offset):
    frame = float_total(0, offset)
    assert sql.ridge_path(frame, "y").drop_nulls("feature")["estimate"].abs().max() < 3
    unpenalised = dict.fromkeys(["a", "b", "total"], 0)
    fit = sql.lasso(frame.with_row_index("t"), "y", 0.1, penalty_factors=unpenalised)
    assert np.abs(estimates(fit)[1:]).max() < 3


@pytest.mark.parametrize("size", [900, 1040, 1070, 1078, 2300])
def test_faded_rows_give_the_line_or_nothing(front, size):
    x = [1.1, 2.3, 3.7, 4.2] + [None] * (size - 4)
    frame = pl.DataFrame({"x": x}).with_columns(y=5 - 3 * pl.col("x")).with_row_index("t")
    last = front.rolling(frame, "y", ["x"], "t", size, half_life=1).select("intercept", "x").row(-1)
    assert last == pytest.approx((5, -3), rel=1e-9) or (last == (None, None) and size > 900)
