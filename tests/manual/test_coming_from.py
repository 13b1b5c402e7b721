"""Both sides of each row of docs/coming-from.md give the same numbers."""

import json
from functools import partial

import numpy as np
import peers
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.impute import SimpleImputer
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from statsmodels.regression.rolling import RollingOLS

import duckreg
from duckreg.request.functions import FUNCTIONS

IN_R = json.loads(peers.RECORDED.read_text())
DF = peers.panel()
X = DF[["x0", "x1", "x2"]].to_numpy()
ITERATIVE = ("Ridge", "Lasso", "ElasticNet", "LassoCV", "LogisticRegression", "PoissonRegressor")
NAMES = {
    **peers.SETTINGS,
    **{name: DF[name].to_numpy() for name in ("y", "won", "visits", "w", "fold")},
    **{name: getattr(duckreg, name) for name in FUNCTIONS},
    **{name: partial(getattr(linear_model, name), tol=1e-12, max_iter=10**5) for name in ITERATIVE},
    **{each.__name__: each for each in (linear_model.LinearRegression, SimpleImputer, PredefinedSplit, make_pipeline, OneHotEncoder, StandardScaler, RollingOLS)},
    "df": DF, "X": X, "gappy": np.where(X > 1.2, np.nan, X), "n": len(X), "p": X.shape[1],
    "s": DF["y"].std(ddof=0), "grid": peers.GRID, "np": np, "sm": sm, "smf": smf,
}  # fmt: skip


def run(call):
    return eval(call, dict(NAMES))


def rows_of(*names):
    rows = [row for name in names for row in peers.calls(name)]
    return pytest.mark.parametrize(("theirs", "ours"), rows, ids=[row[0] for row in rows])


def estimated(call, *columns):
    return run(call).filter(status="ok").select(columns).to_numpy()


@rows_of("scikit-learn")
def test_scikit_learn(theirs, ours):
    fit = run(theirs)
    first, last = (fit[0], fit[-1]) if hasattr(fit, "steps") else (None, fit)
    intercept, slopes = last.intercept_, last.coef_.ravel()
    if isinstance(first, StandardScaler):
        slopes = slopes / first.scale_
        intercept -= slopes @ first.mean_
    assert_allclose(estimated(ours, "estimate")[:, 0], np.r_[intercept, slopes], atol=1e-7)


@rows_of("statsmodels")
def test_statsmodels(theirs, ours):
    fit = run(theirs)
    if theirs.endswith(".params"):
        assert_allclose(run(ours).to_numpy(), fit, atol=1e-9)
    elif "regularized" in theirs:
        assert_allclose(estimated(ours, "estimate")[:, 0], fit.params, atol=1e-7)
    else:
        found = estimated(
            ours, "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"
        )
        assert_allclose(
            found, np.c_[fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()], rtol=1e-7
        )


@rows_of("glmnet")
def test_glmnet(theirs, ours):
    assert_allclose(estimated(ours, "estimate")[:40], IN_R[theirs], atol=1e-8)


@rows_of("fixest")
def test_fixest(theirs, ours):
    assert_allclose(estimated(ours, "estimate", "std_error", "p_value"), IN_R[theirs], rtol=1e-7)


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_the_defaults_that_differ():
    y, twice = NAMES["y"], X[:, [0, 0]]
    model = duckreg.ols(twice, y)
    assert model["status"].to_list() == ["ok", "ok", "aliased"]
    halves = [model["estimate"][1] / 2] * 2
    assert_allclose(linear_model.LinearRegression().fit(twice, y).coef_, halves)
    assert_allclose(sm.OLS(y, sm.add_constant(twice)).fit().params[1:], halves)
    with pytest.raises(ValueError, match="NaN"):
        run("LinearRegression().fit(gappy, y)")
    gappy = DF.assign(x0=NAMES["gappy"][:, 0])
    assert smf.ols("y ~ x0", gappy).fit().nobs == duckreg.ols(gappy, "y ~ x0")["n_obs"][0] < len(y)
    assert not smf.ols("y ~ x0", DF).fit(cov_type="HC3").use_t
    assert smf.ols("y ~ x0", DF).fit_regularized(alpha=100).params["Intercept"] == 0
    searched = linear_model.LassoCV().fit(X, y)
    assert searched.mse_path_.shape == (100, 5)
    assert_allclose(duckreg.lasso_path(X, y).filter(term="x0")["penalty"], searched.alphas_)


def test_the_page_names_the_versions_that_were_recorded():
    assert "glmnet {} and fixest {}.".format(*IN_R["versions"]) in peers.PAGE.read_text("utf-8")
