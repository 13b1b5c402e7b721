"""Penalised logistic and Poisson fits: optimality, the gap, peers, and cross-validation."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, estimates, frame_of
from likelihoods import FUNCTION, assert_stationary, deviance, dummies, families, numbers, table
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import duckreg
from duckreg.fits.reweighted import newton

FORMULA = "y ~ x0 + x1 + c + offset(o)"


def hard(family, kind):
    if kind == "rare":
        return numbers(family, 1, rows=4000, base=-6.5)
    if kind == "wide":
        return numbers(family, 2, rows=30, features=60)
    x, y = numbers(family, 3)
    return (np.c_[x, x[:, :2]] if kind == "duplicates" else (x + 100) * [1e-5, 1, 1e5, 1e8]), y


@families
@pytest.mark.parametrize("kind", ["rare", "wide", "duplicates", "scales"])
@pytest.mark.parametrize("ratio", [0.0, 0.5, 1.0])
def test_hard_problems_are_solved_within_their_gap(family, kind, ratio):
    x, y = hard(family, kind)
    path = duckreg.elastic_net_path(frame_of(x, y), "y", l1_ratio=ratio, penalties=[0.05, 1e-3, 1e-6], family=family)  # fmt: skip
    for (penalty,), model in path.group_by("penalty"):
        fitted, l1, l2 = estimates(model), penalty * ratio, penalty * (1 - ratio)
        assert_stationary(family, x, y, fitted, l1, l2)
        term = l1 * np.abs(fitted[1:]).sum() + l2 / 2 * fitted[1:] @ fitted[1:]
        assert 0 <= model["dual_gap"][0] <= 1e-9 * term + 1e-14
        if kind == "duplicates":
            assert_allclose(fitted[1:3], fitted[-2:], rtol=1e-6)


@families
@pytest.mark.parametrize("ratio", [0.0, 1.0])
def test_the_gap_bounds_the_excess_of_a_fit_that_stops_early(family, ratio, monkeypatch):
    x, y = numbers(family, 0)

    def fit():
        model = duckreg.elastic_net(frame_of(x, y), "y", 0.02, l1_ratio=ratio, family=family)
        b, w = estimates(model)[0], estimates(model)[1:]
        penalty = 0.02 * (ratio * np.abs(w).sum() + (1 - ratio) / 2 * w @ w)
        return deviance(family, y, b + x @ w).mean() / 2 + penalty, model["dual_gap"][0]

    best, _ = fit()
    monkeypatch.setattr(newton, "TOLERANCE", 1e3)
    monkeypatch.setattr("duckreg.fits.reweighted.fitter.Aim", lambda: newton.Aim(error=1.0))
    early, gap = fit()
    assert 1e-14 < early - best <= gap < 1e-2


def test_scikit_learn_agrees(front):
    x, y = numbers("binomial", 0)
    tight = {"tol": 1e-13, "max_iter": 100_000}
    for ours, theirs in [
        (front.ridge(frame_of(x, y), "y", 4.0, family="binomial"), {"C": 1 / 4, "solver": "newton-cholesky"}),
        (
            front.elastic_net(frame_of(x, y), "y", 0.03, l1_ratio=0.8, family="binomial"),
            {"C": 1 / (0.03 * len(y)), "solver": "saga", "l1_ratio": 0.8, "random_state": 0},
        ),
    ]:  # fmt: skip
        peer = LogisticRegression(**theirs, **tight).fit(x, y)
        assert_allclose(estimates(ours), np.r_[peer.intercept_, peer.coef_[0]], atol=1e-9)
    x, y = numbers("poisson", 0)
    ours = front.ridge(frame_of(x, y), "y", 0.1, loss="mean", family="poisson")
    peer = PoissonRegressor(alpha=0.1, solver="newton-cholesky", **tight).fit(x, y)
    assert_allclose(estimates(ours), np.r_[peer.intercept_, peer.coef_], atol=1e-9)


@families
def test_every_option_of_a_penalty(family):
    frame = table(family)
    x, (y, w, o) = dummies(frame), frame["y", "w", "o"].to_numpy().T
    deviation = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    for function, options, expected in [
        ("lasso", {"penalty": 0.02, "standardize": True}, {"l1": 0.02 * deviation}),
        ("lasso", {"penalty": 30, "loss": "sum"}, {"l1": 15 / w.sum()}),
        ("lasso", {"penalty": 0.2, "penalty_factors": {"c": 0, "x1": 2}}, {"l1": 0.2 * np.r_[1, 2, 0, 0, 0]}),
        ("lasso", {"penalty": 0.01, "positive": True}, {"l1": 0.01, "signs": 1}),
        ("ridge", {"penalty": 0, "positive": True}, {"l1": 0, "signs": 1}),
        ("ridge", {"penalty": 1, "negative": ["x0"]}, {"l1": 0, "l2": 1 / w.sum(), "signs": np.r_[-1, 0, 0, 0, 0]}),
        ("lasso", {"penalty": 0, "positive": ["x1"]}, {"l1": 0, "signs": np.r_[0, 1, 0, 0, 0]}),
        ("ridge", {"penalty": 0}, {"l1": 0}),
        ("ridge", {"penalty": 50, "standardize": True}, {"l1": 0, "l2": 50 * deviation**2 / w.sum()}),
        ("elastic_net", {"l1": 0.01, "l2": 0.05}, {"l1": 0.01, "l2": 0.1}),
        ("group_lasso", {"penalty": 0.02, "groups": [["x0", "x1"]]}, {"l1": 0.02, "groups": [[0, 1], [2, 3, 4]]}),
    ]:  # fmt: skip
        model = getattr(duckreg, function)(frame, FORMULA, family=family, weights="w", **options)
        assert_stationary(family, x, y, estimates(model), weights=w, offset=o, **expected)
        score = estimates(model)[0] + x @ estimates(model)[1:] + o
        null = duckreg.lasso(frame, FORMULA, 1e9, family=family, weights="w")["estimate"][0] + o
        share = w @ deviance(family, y, score) / (w @ deviance(family, y, null))
        assert_allclose(model["r2"], 1 - share, rtol=1e-9)


@families
def test_a_bound_is_met_or_slack(family):
    x, y = numbers(family, 0)
    for function, power in (("lasso", 1), ("ridge", 2)):
        model = getattr(duckreg, function)(frame_of(x, y), "y", bound=0.3, family=family)
        fitted, penalty = estimates(model), model["penalty"][0]
        assert_allclose((np.abs(fitted[1:]) ** power).sum(), 0.3, rtol=1e-8)
        assert_stationary(
            family, x, y, fitted, penalty * (power == 1), penalty / len(y) * (power == 2)
        )
    slack = duckreg.lasso(frame_of(x, y), "y", bound=50, family=family)
    assert_allclose(
        estimates(slack), estimates(getattr(duckreg, FUNCTION[family])(frame_of(x, y), "y"))
    )
    assert slack["penalty"][0] == 0


@families
@pytest.mark.parametrize("factors", [None, {"x0": 0}])
def test_a_path_starts_where_the_first_term_enters(family, factors):
    frame, options = table(family), {"family": family, "penalty_factors": factors}
    path = duckreg.lasso_path(frame, FORMULA, n_penalties=8, **options)
    below = duckreg.lasso(frame, FORMULA, path["penalty"][0] * (1 - 1e-7), **options)
    counts = [np.count_nonzero(estimates(each)) for each in (path.filter(step=0), below)]
    assert counts == [1 + bool(factors), 2 + bool(factors)]
    step = path.filter(step=5).drop("step")
    assert_same(step, duckreg.lasso(frame, FORMULA, step["penalty"][0], **options))


def refit_loop(frame, family, function, penalties, forward, **options):
    """The mean and the standard error of the held-out deviance, with `g` for the fold."""
    losses, weights = [], []
    for fold in range(forward, 3):
        training = frame.filter(pl.col("g") < fold if forward else pl.col("g") != fold)
        held = frame.filter(g=fold)
        known = training.drop_nulls("x0")
        fill = np.average(known["x0"], weights=known["w"])
        x, (y, w, o) = dummies(held.fill_null(fill)), held["y", "w", "o"].to_numpy().T
        models = (getattr(duckreg, function)(training, FORMULA, p, family=family, **options) for p in penalties)  # fmt: skip
        scores = (b[0] + x @ b[1:] + o for b in map(estimates, models))
        losses.append([np.average(deviance(family, y, score), weights=w) for score in scores])
        weights.append(w.sum())
    average = np.average(losses, 0, weights)
    return average, np.sqrt(np.average((losses - average) ** 2, 0, weights) / (len(weights) - 1))


@pytest.mark.parametrize(
    ("family", "function", "rows", "forward"),
    [
        ("binomial", "lasso", 600, False), ("poisson", "ridge", 600, True),
        ("poisson", "group_lasso", 600, False), ("binomial", "elastic_net", 36_000, True),
        ("poisson", "lasso", 18_000, False),
    ],
)  # fmt: skip
def test_cross_validation_is_a_refit_loop(family, function, rows, forward):
    frame = table(family, rows=rows).with_columns(x0=pl.when(pl.col("t") % 9 > 0).then("x0"))
    options, penalties = (
        {"weights": "w", "missing": "impute", "standardize": True},
        [0.1, 0.02, 0.015, 0.0],
    )
    average, error = refit_loop(frame, family, function, penalties, forward, **options)
    folds = {"fold_column": "g", "split": "forward" if forward else "kfold", "penalties": penalties}
    path = getattr(duckreg, f"{function}_path")(frame, FORMULA, family=family, **folds, **options)
    assert_allclose(path.filter(term="x0")["cv_deviance"], average, rtol=1e-7)
    assert_allclose(path.filter(term="x0")["cv_se"], error, atol=1e-7)
    best = average.argmin()
    for rule, step in (("min", best), ("1se", (average <= average[best] + error[best]).argmax())):
        chosen = getattr(duckreg, f"{function}_cv")(frame, FORMULA, family=family, rule=rule, **folds, **options)  # fmt: skip
        assert_same(chosen, path.filter(step=step).drop("step"), 1e-7)


def test_random_folds_of_one_row_each(front):
    x, y = numbers("binomial", 0, rows=20)
    found = front.ridge_path(frame_of(x, y), "y", penalties=[2.0], folds=20, family="binomial")
    peer = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-13)
    scores = [
        peer.fit(np.delete(x, i, 0), np.delete(y, i)).decision_function(x[[i]])[0]
        for i in range(20)
    ]
    assert_allclose(
        found["cv_deviance"], deviance("binomial", y, np.array(scores)).mean(), rtol=1e-9
    )


def test_the_search_reaches_a_small_column_beside_a_large_one():
    x, y = numbers("binomial", 0, rows=2000)
    found = duckreg.lasso_cv(
        frame_of(x * [1e6, 1, 1, 1], y), "y", family="binomial", n_penalties=7, folds=3
    )
    assert found["estimate"][2] < -0.3


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("lasso", {"penalty": 0.02}),
        ("ridge", {"bound": 0.1}),
        ("elastic_net_cv", {"l1_ratio": [0.2, 1], "n_penalties": 4, "folds": 3, "min_ratio": 0.01}),
    ],
)
def test_groups_are_fitted_as_if_alone(function, options):
    frame = table("poisson").with_columns(y=pl.col("y") * (pl.col("g") > 0))

    def fit(rows, **by):
        return getattr(duckreg, function)(rows, FORMULA, family="poisson", **options, **by)

    together = fit(frame, by="g")
    assert set(together.filter(g=0)["status"]) == {"separated"}
    for key in (1, 2):
        assert_same(together.filter(g=key).drop("g"), fit(frame.filter(g=key)))
