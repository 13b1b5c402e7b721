"""The estimators, against scikit-learn's checks and its own estimators."""

import numpy as np
import pytest
from helpers import assert_optimal, in_new_process, problem
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import duckreg.sklearn as ours
from duckreg import DuckregError

X, Y = problem(0, rows=60, features=8, correlation=0.5)
WEIGHTS = 1 + np.arange(60) % 3
TIGHT = {"tol": 1e-13, "max_iter": 10**5}
GROUPS = [[0, 1, 2], [5, 7]]


@pytest.mark.parametrize("name", ours.__all__)
def test_estimator_checks(name):
    estimator = getattr(ours, name)(**{"alphas": 4} if name.endswith("CV") else {})
    statuses = [check["status"] for check in check_estimator(estimator, on_skip=None)]
    assert statuses.count("passed") > 45


@pytest.mark.parametrize(
    ("name", "options", "grid"),
    [
        ("LinearRegression", {}, {"positive": [False, True]}),
        ("Ridge", {}, {"alpha": [0.1, 3, 100]}),
        ("Lasso", TIGHT, {"alpha": [0.003, 0.1], "positive": [False, True]}),
        ("ElasticNet", TIGHT, {"alpha": [0.003, 0.1], "l1_ratio": [0.2, 0.9]}),
    ],
)
def test_grid_search_finds_what_it_does_with_scikit_learn(name, options, grid):
    grid = grid | {"fit_intercept": [True, False]}
    found, expected = (
        GridSearchCV(estimator, grid, cv=3, scoring="neg_mean_squared_error").fit(
            X, Y, sample_weight=WEIGHTS
        )
        for estimator in (getattr(ours, name)(), getattr(linear_model, name)(**options))
    )
    scores = (search.cv_results_["mean_test_score"] for search in (found, expected))
    assert_allclose(*scores, rtol=1e-9)
    assert found.best_params_ == expected.best_params_
    assert_allclose(found.best_estimator_.coef_, expected.best_estimator_.coef_, atol=1e-9)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-9)


@pytest.mark.parametrize("cv", [None, KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 12}),
        ("LassoCV", {"alphas": [0.001, 0.3, 0.02], "positive": True, "fit_intercept": False}),
        ("ElasticNetCV", {"alphas": 8, "eps": 0.01, "l1_ratio": [0.3, 1.0]}),
    ],
)
def test_cross_validated_estimators_equal_scikit_learns(name, options, cv):
    found = getattr(ours, name)(cv=cv, **options).fit(X, Y)
    expected = getattr(linear_model, name)(cv=cv, **options, **TIGHT).fit(X, Y)
    assert found.alpha_ == pytest.approx(expected.alpha_, rel=1e-9)
    assert getattr(found, "l1_ratio_", None) == getattr(expected, "l1_ratio_", None)
    assert_allclose(found.coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize(
    ("chooses", "single", "alphas"),
    [
        (ours.RidgeCV(), linear_model.Ridge(), np.logspace(-3, 2, 11)),
        (ours.GroupLassoCV(groups=GROUPS), ours.GroupLasso(groups=GROUPS), np.logspace(-3, 0, 5)),
    ],
)
def test_the_others_equal_a_grid_search(chooses, single, alphas):
    search = GridSearchCV(single, {"alpha": alphas}, scoring="neg_mean_squared_error").fit(X, Y)
    found = chooses.set_params(alphas=alphas).fit(X, Y)
    assert found.alpha_ == search.best_params_["alpha"]
    assert_allclose(found.coef_, search.best_estimator_.coef_, atol=1e-10)
    assert found.model_["cv_mse"][0] == pytest.approx(-search.best_score_, rel=1e-9)


def test_the_group_lasso_is_optimal_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), ours.GroupLasso(0.3, groups=GROUPS)).fit(X, Y)
    fitted = np.r_[pipeline[-1].intercept_, pipeline[-1].coef_]
    assert_optimal(pipeline[0].transform(X), Y, fitted, 0.3, groups=[*GROUPS, [3], [4], [6]])


def test_several_targets_keep_their_order():
    targets = np.column_stack([np.roll(Y, k) for k in range(12)])
    found, expected = ours.Ridge().fit(X, targets), linear_model.Ridge().fit(X, targets)
    assert_allclose(found.coef_, expected.coef_, atol=1e-10)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-10)


@pytest.mark.parametrize("features", [30, 1100])
def test_least_squares_with_too_few_rows_is_the_shortest(features):
    x, y = problem(0, rows=12, features=features)
    shortest = np.linalg.pinv(x - x.mean(0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(ours.LinearRegression().fit(x, y).coef_, shortest, atol=1e-12)


def test_an_aliased_feature_gets_zero():
    found = ours.LinearRegression().fit(np.c_[X, X[:, 0]], Y)
    assert_allclose(found.coef_, np.r_[linear_model.LinearRegression().fit(X, Y).coef_, 0])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ours.Lasso(-1), "alpha must be"),
        (ours.Ridge(fit_intercept="yes"), "fit_intercept must be"),
        (ours.GroupLasso(groups=[[0, 8]]), "column numbers from 0 to 7"),
        (ours.GroupLasso(groups=[0, 0, 1]), "lists of column numbers"),
        (ours.LassoCV(eps=2), "eps must be"),
        (ours.LassoCV(alphas=[]), "alphas takes"),
        (ours.LassoCV(cv=ShuffleSplit(random_state=0)), "use GridSearchCV"),
        (ours.LassoCV(cv=TimeSeriesSplit(gap=2)), "use GridSearchCV"),
    ],
)
def test_refusals_name_the_parameter(estimator, message):
    with pytest.raises(DuckregError, match=message):
        estimator.fit(X, Y)


def test_scikit_learn_is_an_optional_extra(tmp_path):
    script = """
        import sys, duckreg
        print("sklearn" in sys.modules)
        sys.modules["sklearn"] = None
        try:
            import duckreg.sklearn
        except duckreg.DuckregError as error:
            print("[sklearn]" in str(error))
    """
    assert in_new_process(script, tmp_path, prelude="") == ["False", "True"]


def test_masked_values_are_refused_and_a_column_y_has_the_usual_shapes():
    with pytest.raises(ValueError, match="NaN"):
        ours.Ridge().fit(np.ma.masked_greater(X, 1), Y)
    for name in ("LinearRegression", "Ridge", "Lasso"):
        fits = (getattr(module, name)().fit(X, Y[:, None]) for module in (ours, linear_model))
        assert len({(fit.coef_.shape, fit.predict(X).shape) for fit in fits}) == 1
