"""Data without a finite optimum is refused by name, and no other data is."""

import numpy as np
import polars as pl
import pytest
from helpers import estimates, frame_of
from likelihoods import FUNCTION, assert_stationary, draw, families, numbers, table
from scipy import optimize

import duckreg

STEP = [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5, 6], [1, 2, 3, 3, 4, 5]])
def test_complete_and_incomplete_separation(front, x):
    frame = pl.DataFrame({"x": x, "y": STEP})
    with front.refuses("separated from the rest by 'x',.*Use a penalty"):
        front.logistic(frame, "y")
    with front.refuses("separated from the rest by 'x',"):
        front.ridge(frame, "y", 0, family="binomial")
    found = front.ridge(frame, "y", 1e-3, family="binomial")
    assert_stationary("binomial", np.c_[x] * 1.0, np.array(STEP), estimates(found), 0.0, 1e-3 / 6)


@families
@pytest.mark.parametrize("level", ["e", "s"])
@pytest.mark.parametrize("formula", ["y ~ x0 + x1 + c", "y ~ 0 + c + x0"])
def test_a_level_with_only_zeros_is_named(family, level, formula):
    frame = table(family).with_columns(y=pl.col("y") * (pl.col("c") != level))
    with pytest.raises(duckreg.DuckregError, match=f"by 'c={level}', so"):
        getattr(duckreg, FUNCTION[family])(frame, formula)


@pytest.mark.parametrize("sign", ["positive", "negative"])
def test_a_sign_on_a_category_does_not_hide_a_level_with_only_zeros(sign):
    frame = table("poisson").with_columns(y=pl.col("y") * (pl.col("c") != "n"))
    with pytest.raises(duckreg.DuckregError, match="by 'c=n', so"):
        duckreg.lasso(frame, "y ~ x0 + c", 0, family="poisson", **{sign: ["c"]})


def test_a_combination_is_named():
    x, y = numbers("binomial", 0)
    x = np.round(x)
    y = np.where(x[:, 1] == x[:, 3], y, x[:, 1] > x[:, 3])
    with pytest.raises(duckreg.DuckregError, match=r"by 'x[13]', 'x[13]', so"):
        duckreg.logistic(frame_of(x + 1e9, y), "y")


def test_one_row_among_many_separates():
    x, y = numbers("binomial", 0, rows=50_000)
    with pytest.raises(duckreg.DuckregError, match="by 'rare', so"):
        duckreg.logistic(frame_of(x, y, rare=np.arange(len(y)) == 7), "y")


@families
def test_a_constant_target_is_refused_whatever_the_penalty(family):
    with pytest.raises(duckreg.DuckregError, match="these rows the target is always"):
        duckreg.lasso_cv(table(family).with_columns(y=0), "y ~ x0", family=family)


def test_a_fold_that_takes_every_event_is_named():
    frame = table("binomial").with_columns(y=pl.col("y") * (pl.col("g") == 0))
    with pytest.raises(duckreg.DuckregError, match="rows of a fold the target is always"):
        duckreg.lasso_cv(frame, "y ~ x0", family="binomial", fold_column="g", n_penalties=3)


@pytest.mark.parametrize(
    ("function", "penalty"), [("lasso", [0.1]), ("ridge_path", []), ("lasso_cv", [])]
)
def test_terms_without_a_penalty_can_separate(function, penalty):
    frame = table("poisson").with_columns(y=pl.col("y") * (pl.col("c") != "n"))
    with pytest.raises(duckreg.DuckregError, match=r"by 'c=n',.*a penalty above 0"):
        getattr(duckreg, function)(
            frame, "y ~ x0 + c", *penalty, family="poisson", penalty_factors={"c": 0}
        )


def test_a_sign_or_a_bound_can_prevent_separation():
    frame = pl.DataFrame({"x": [6, 5, 4, 3, 2, 1], "y": STEP})
    assert duckreg.lasso(frame, "y", 0, family="binomial", positive=True)["estimate"][1] == 0
    assert duckreg.lasso(frame, "y", bound=3, family="binomial")["estimate"][1] == pytest.approx(-3)
    with pytest.raises(duckreg.DuckregError, match="by 'x'"):
        duckreg.lasso(frame.with_columns(-pl.col("x")), "y", 0, family="binomial", positive=True)


@pytest.mark.parametrize("options", [{}, {"errors": "hc3"}, {"cluster": "x"}])
def test_groups_get_a_status(front, options):
    y = [*STEP, 0, 1, 0, 1, 0, 1, *[1] * 6, *[None] * 6, 1]
    frame = pl.DataFrame({"g": np.arange(25) // 6, "x": np.arange(25) % 6, "y": y})
    found = front.logistic(frame, "y ~ x", by="g", **options).filter(term="x")
    assert found["status"].to_list() == ["separated", "ok", "separated", "no_rows", "too_few_rows"]
    assert found["std_error"].is_not_null().to_list() == [False, True, False, False, False]


def test_strong_effects_and_outliers_are_no_separation():
    x, y = numbers("binomial", 0)
    cases = [(np.c_[[1, 2, 3 + 1e-7, 3, 4, 5]], np.array(STEP))]
    cases.append((x, draw("binomial", 20 * x[:, 0], np.random.default_rng(0))))
    cases += [(np.r_[x, [[size, 0, 0, 0]]], np.r_[y, 1]) for size in (1e4, 1e13, 1e20)]
    cases.append((np.r_[[[-1e9] * 4], x], np.r_[0, y]))
    for x, y in cases:
        fitted = estimates(duckreg.logistic(frame_of(x, y), "y"))
        inside = np.abs(x).max(1) < 1e3
        assert_stationary("binomial", x[inside], y[inside], fitted, 0.0)


def test_a_step_that_leaves_most_rows_no_weight():
    x = [[1, 1, 0], [-1, 1, 1], [0, 0, 0], [0, -1, 1], [-1, 1, 0], [-3, -1, 0], [1, -1, 1], [0, 0, 2], [-1, 0, 0], [1, 0, -2], [0, 0, 1], [1, 0, -1], [-1, 1, 0], [-1, 1, -1], [-1, 1, 0]]  # fmt: skip
    y = [139, 1265, 0, 1.2e6, 0, 0, 1.2e6, 1.2e6, 0, 0, 7e5, 0, 0, 0, 0]
    frame = frame_of(np.array(x), pl.Series(y, strict=False), c=list("ddacadbaaadbcdb"))
    assert is_separated("poisson", frame.drop("y").to_dummies("c").to_numpy(), np.array(y))
    with pytest.raises(duckreg.DuckregError, match="are separated"):
        duckreg.poisson(frame, "y")


def is_separated(family, x, y):
    """By linear programming."""
    x = np.c_[np.ones(len(y)), x]
    gains = x * (2 * y - 1)[:, None] if family == "binomial" else np.r_[-x, x[y > 0]]
    best = optimize.linprog(-gains.sum(0), A_ub=-gains, b_ub=np.zeros(len(gains)), bounds=(-1, 1))
    return -best.fun > 1e-7


@families
@pytest.mark.parametrize("options", [None, {}, {"positive": ["z"]}])
def test_verdicts_are_those_of_a_linear_program(family, options):
    rng, count, rows = np.random.default_rng(0), 150, 16
    x = np.round(rng.standard_normal((count * rows, 3)))
    y, key = draw(family, x @ [1, -1, 0.5] - 1.5, rng), np.arange(count).repeat(rows)
    frame = frame_of(x * [1e-6, 1, 1e6], y, g=key)
    if options is None:
        found = getattr(duckreg, FUNCTION[family])(frame, "y", by="g")
    else:
        frame, free = frame.with_columns(z=rng.random(len(y))), {"x0": 0, "x1": 0, "x2": 0}
        found = duckreg.lasso(
            frame, "y", 0.01, family=family, by="g", penalty_factors=free, **options
        )
    expected = [
        "separated" if is_separated(family, x[key == g], y[key == g]) else "ok"
        for g in range(count)
    ]
    assert found.filter(term="(intercept)")["status"].to_list() == expected
    assert 10 < expected.count("ok") < count - 10
