"""Cross-validation against an explicit refit loop."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, estimates, frame_of, messy, problem
from numpy.testing import assert_allclose
from sklearn import linear_model

import duckreg
from duckreg.columns import folds
from duckreg.kernels.accumulate import KEPT

TIGHT = {"tol": 1e-13, "max_iter": 10**6}
MODELS = {
    "ridge": lambda penalty: linear_model.Ridge(penalty),
    "lasso": lambda penalty: linear_model.Lasso(penalty, **TIGHT),
    "elastic_net": lambda penalty: linear_model.ElasticNet(penalty, **TIGHT),
}


def refit_curve(frame, model, penalties, forward):
    frame = frame.drop_nulls("y").filter(pl.col("w") > 0)
    x = np.c_[frame.select("a", "b").to_numpy(), frame["c"].to_dummies().to_numpy()]
    y, w, fold = (frame[name].to_numpy() for name in ("y", "w", "g"))
    errors, sizes = [], []
    for held in np.unique(fold)[forward:]:
        train, test = fold < held if forward else fold != held, fold == held
        mean = np.ma.average(np.ma.masked_invalid(x[train]), 0, w[train]).data
        z = np.where(np.isnan(x), 0, x - mean)
        z /= np.sqrt(np.average(z[train] ** 2, 0, w[train]))
        fits = [MODELS[model](penalty).fit(z[train], y[train], w[train]) for penalty in penalties]
        errors.append(
            [np.average((y[test] - fit.predict(z[test])) ** 2, weights=w[test]) for fit in fits]
        )
        sizes.append(w[test].sum())
    mse = np.average(errors, 0, sizes)
    return mse, np.sqrt(np.average((errors - mse) ** 2, 0, sizes) / (len(sizes) - 1))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("split", ["kfold", "forward"])
def test_curves_equal_a_refit_loop(front, model, split):
    frame = messy(0, 400).with_columns(g=np.random.default_rng(0).integers(2015, 2020, 400))
    options = {
        "fold_column": "g",
        "split": split,
        "weights": "w",
        "missing": "impute",
        "standardize": True,
    }
    penalties = [3.0, 1.0, 0.3, 0.1, 0.03]
    curve = getattr(front, f"{model}_path")(frame, "y", penalties=penalties, **options).filter(
        term="a"
    )
    mse, se = refit_curve(frame, model, penalties, split == "forward")
    assert_allclose(curve["cv_mse"], mse, rtol=1e-8)
    assert_allclose(curve["cv_se"], se, rtol=1e-7)
    best = mse.argmin()
    for rule, step in {"min": best, "1se": np.argmax(mse <= mse[best] + se[best])}.items():
        chosen = getattr(front, f"{model}_cv")(
            frame, "y", penalties=penalties, rule=rule, **options
        )
        refit = getattr(front, model)(
            frame,
            "y",
            penalties[step],
            exclude="g",
            weights="w",
            missing="impute",
            standardize=True,
        )
        assert_same(chosen.drop("cv_mse", "cv_se"), refit)
        assert chosen["cv_mse"][0] == pytest.approx(mse[step])


def test_as_many_folds_as_rows_is_leave_one_out(front):
    x, y = problem(0, rows=25)
    theirs = linear_model.RidgeCV([2.0], store_cv_results=True).fit(x, y)
    result = front.ridge_cv(frame_of(x, y), "y", penalties=[2.0], folds=25)
    assert result["cv_mse"][0] == pytest.approx(theirs.cv_results_.mean())
    with front.refuses("Lower folds"):
        front.ridge_cv(frame_of(x, y), "y", folds=26)


def fold_sizes(frame, **options):
    return duckreg.moments(frame, "y", folds=10, **options)._summary.sums.cells.counts[:10, KEPT]


def test_folds_are_near_equal_and_spread_copies():
    assert set(fold_sizes(frame_of(*problem(0, rows=103)))) == {10, 11}
    assert_allclose(fold_sizes(frame_of(*problem(0, rows=100_000))), 10_000, rtol=0.04)
    copies = pl.DataFrame({"x": [0, 1] * 50_000, "y": [0, 0, 1, 1] * 25_000})
    assert set(fold_sizes(copies)) == {10_000}


def test_copies_are_spread_when_the_counters_are_full(monkeypatch):
    monkeypatch.setattr(folds, "_MOST_COUNTERS", 1024)
    x = np.where(np.arange(200_000) % 2, np.arange(200_000), 0)
    assert_allclose(fold_sizes(pl.DataFrame({"x": x, "y": x})), 20_000, rtol=0.04)


def test_the_seed_picks_the_folds(front):
    frame = frame_of(*problem(0))
    errors = [
        front.lasso_cv(frame, "y", seed=seed, n_penalties=5)["cv_mse"][0] for seed in (0, 0, 1)
    ]
    assert errors[0] == errors[1] != errors[2]


def test_the_best_l1_ratio_wins(front):
    frame, ratios = frame_of(*problem(0, rows=50, features=20)), [0.0, 0.5, 1.0]
    each = [front.elastic_net_cv(frame, "y", l1_ratio=ratio, n_penalties=20) for ratio in ratios]
    best = min(each, key=lambda result: result["cv_mse"][0])
    assert_same(front.elastic_net_cv(frame, "y", l1_ratio=ratios, n_penalties=20), best)


def test_a_feature_on_a_tiny_scale_is_reached(front):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    frame = frame_of(x * [1e6, 1e-3], x.sum(1) + 0.1 * rng.normal(size=500))
    assert_allclose(
        estimates(front.lasso_cv(frame, "y", n_penalties=20))[1:], [1e-6, 1e3], rtol=0.02
    )
