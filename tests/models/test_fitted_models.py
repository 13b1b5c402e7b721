"""The tables that logistic, Poisson and absorbing fits write, applied as they are."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from applying import agreed
from helpers import assert_same, messy
from numpy.testing import assert_allclose
from sklearn import metrics
from statsmodels.genmod import families

import duckreg


def outcomes():
    frame, rng = messy(0, gaps=0), np.random.default_rng(0)
    won = rng.random(300) < 1 / (1 + np.exp(2 - 0.4 * frame["a"].to_numpy()))
    return frame.with_columns(won=np.where(won, "yes", "no"), visits=rng.poisson(frame["w"] + 1))


def test_a_logistic_model_of_a_text_target(sql):
    frame = outcomes()
    rows = frame.with_columns((pl.col("won") == "yes").cast(pl.Int8)).to_pandas()
    theirs = smf.glm("won ~ a * c", rows, family=families.Binomial()).fit(tol=1e-12)
    model = sql.logistic(frame, "won ~ a * c", covariance=True)
    assert_allclose(agreed(frame, model), theirs.predict(rows))
    found = sql.predict(frame, model, interval="confidence")
    assert_allclose(found[:, -2:], theirs.get_prediction(rows).conf_int(), rtol=1e-6)
    expected = metrics.roc_auc_score(rows["won"], theirs.predict(rows)), model["r2"][0]
    assert sql.score(frame, "won", model)["auc", "r2"].row(0) == pytest.approx(expected)
    assert sql.wald_test(model, "a = 0")["p_value"].to_list() == pytest.approx([theirs.pvalues["a"]] * 2)  # fmt: skip


def test_a_poisson_path_with_an_offset(sql):
    frame = outcomes()
    path = duckreg.lasso_path(frame, "visits ~ a + b + c + offset(log1p(w))", family="poisson", n_penalties=3)  # fmt: skip
    scores = sql.score(frame, "visits", path, by="step")
    for step, deviance in scores["step", "deviance"].rows():
        means = agreed(frame, path.filter(step=step))
        assert means.sum() == pytest.approx(frame["visits"].sum())
        assert deviance == pytest.approx(metrics.mean_poisson_deviance(frame["visits"], means))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_absorbed_effects_predict_as_dummies_do(sql, missing):
    frame = messy(0).drop_nulls("c")
    options = {"by": "g", "missing": missing, "covariance": True}
    model = sql.ols(frame, "y ~ a + exp(b / 10) | c + w", effects=True, **options)
    dummies = duckreg.ols(frame, "y ~ a + exp(b / 10) + c + C(w)", **options)
    assert_allclose(agreed(frame, model), duckreg.predict(frame, dummies)["prediction"])
    assert_same(sql.importance(frame, "y", model), duckreg.importance(frame, "y", dummies), 1e-6)
    unlisted = duckreg.ols(frame, "y ~ a + exp(b / 10) | c + w", **options)
    assert_same(sql.wald_test(unlisted, "a = 2"), duckreg.wald_test(dummies, "a = 2"), 1e-6)
    with sql.refuses("effects := true"):
        sql.predict(frame, unlisted)
    with sql.refuses("absorbed effects have none"):
        sql.predict(frame, model, interval="confidence")
