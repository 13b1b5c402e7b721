"""Penalised fits against their optimality conditions and independent solvers."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_optimal, assert_same, estimates, frame_of, messy, problem
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import linear_model

from duckreg.solvers import precise

KINDS = {
    "correlated": {"rows": 80, "features": 25, "correlation": 0.999},
    "badly scaled": {"rows": 80, "features": 12, "correlation": 0.5, "scale": 6},
    "duplicated": {"rows": 50, "features": 12},
    "more features than rows": {"rows": 20, "features": 60, "correlation": 0.3},
    "wide": {"rows": 30, "features": 1200, "correlation": 0.3, "scale": 1},
}


def hard_problem(kind, seed):
    x, y = problem(seed, **KINDS[kind])
    if kind == "duplicated":
        x = np.c_[x, x[:, :3], -x[:, 3], x[:, 4] + x[:, 5], x[:, 0]]
    return x, y


def steps(result):
    return [(part["penalty"][0], estimates(part)) for part in result.partition_by("step")]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("ratio", "positive"), [(1, False), (1, True), (0.3, False), (0, False), (0, True)]
)
def test_every_point_of_a_path_is_optimal(kind, seed, ratio, positive):
    x, y = hard_problem(kind, seed)
    path = frame_of(x, y).regreg.elastic_net_path(
        "y", l1_ratio=ratio, positive=positive, n_penalties=12
    )
    assert path["dual_gap"].max() <= 1e-10 * y.var() / 2
    for penalty, fitted in steps(path):
        assert_optimal(x, y, fitted, penalty * ratio, penalty * (1 - ratio), positive=positive)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", ["equal", "sqrt_size"])
def test_group_lasso_is_optimal(kind, seed, weights):
    x, y = hard_problem(kind, seed)
    labels = np.random.default_rng(seed).integers(0, x.shape[1] // 3, x.shape[1])
    groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    named = [[f"x{j}" for j in group] for group in groups]
    factor = np.sqrt(np.bincount(labels)[labels]) if weights == "sqrt_size" else 1
    path = frame_of(x, y).regreg.group_lasso_path(
        "y", groups=named, group_weights=weights, n_penalties=8
    )
    for penalty, fitted in steps(path):
        assert_optimal(x, y, fitted, penalty * factor, groups=groups)
    cold = frame_of(x, y).regreg.group_lasso("y", penalty, groups=named, group_weights=weights)
    assert_optimal(x, y, estimates(cold), penalty * factor, groups=groups)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("penalty", [1e-1, 1e-4])
def test_a_cold_start_is_optimal(front, kind, penalty):
    x, y = hard_problem(kind, 7)
    assert_optimal(x, y, estimates(front.lasso(frame_of(x, y), "y", penalty)), penalty)
    assert_optimal(
        x, y, estimates(front.ridge(frame_of(x, y), "y", penalty, loss="mean")), 0, penalty
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("ratio", "positive"), [(1, False), (0.5, False), (0, False), (1, True), (0, True)]
)
def test_penalty_factors(kind, ratio, positive):
    x, y = hard_problem(kind, 1)
    factors = np.r_[0, 2.5, 0, 0.1, np.ones(x.shape[1] - 4)]
    named = {f"x{j}": factors[j] for j in range(4)}
    path = frame_of(x, y).regreg.elastic_net_path(
        "y", l1_ratio=ratio, positive=positive, penalty_factors=named, n_penalties=5
    )
    for penalty, fitted in steps(path):
        assert_optimal(
            x,
            y,
            fitted,
            penalty * ratio * factors,
            penalty * (1 - ratio) * factors,
            positive=positive,
        )
    if ratio:
        assert not steps(path)[0][1][1:][factors > 0].any()


@pytest.mark.parametrize("intercept", [True, False])
def test_defaults_equal_scikit_learn(front, intercept):
    x, y = problem(0, correlation=0.5)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y))
    frame, tight = frame_of(x, y, w=weights), {"tol": 1e-14, "max_iter": 10**6}
    for model, theirs in {
        "ridge": linear_model.Ridge(0.2),
        "lasso": linear_model.Lasso(0.2, **tight),
        "elastic_net": linear_model.ElasticNet(0.2, **tight),
    }.items():
        theirs.set_params(fit_intercept=intercept).fit(x, y, sample_weight=weights)
        result = getattr(front, model)(frame, "y", 0.2, weights="w", intercept=intercept)
        assert_allclose(
            estimates(result), [theirs.intercept_] * intercept + [*theirs.coef_], atol=1e-9
        )
        if intercept:
            assert result["r2"][0] == pytest.approx(theirs.score(x, y, weights))


def test_penalty_conversions(front):
    """The table in docs/mathematics.md."""
    x, y = problem(2)
    frame, n = frame_of(x, y), len(y)

    def same(first, second):
        assert_allclose(estimates(first), estimates(second), atol=1e-10)

    same(front.ridge(frame, "y", 3), front.ridge(frame, "y", 3 / n, loss="mean"))
    same(front.ridge(frame, "y", 3), front.elastic_net(frame, "y", 3 / n, l1_ratio=0))
    for model in ("lasso", "elastic_net", "group_lasso"):
        same(
            getattr(front, model)(frame, "y", 0.1),
            getattr(front, model)(frame, "y", 0.2 * n, loss="sum"),
        )
    split = front.elastic_net(frame, "y", l1=0.1, l2=0.2)
    assert split.select("penalty", "l1_ratio").row(0) == pytest.approx((0.5, 0.2))
    assert_optimal(x, y, estimates(split), 0.1, 0.4)


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (0, [7.144064369, 0.938798931, -0.155104035, 0.981963608]),
        (0.4, [7.002764106, 0.907988461, -0.147177891, 0.281628254]),
        (1, [6.832315420, 0.844224337, -0.133856321, 0]),
    ],
)
def test_glmnet_conversion(alpha, expected):
    """Expected values are from R's glmnet 4.1-6, with lambda = 1.5 and thresh = 1e-25."""
    i = np.arange(40)
    x = np.c_[i * i % 17, i * 7 % 11 * 10, np.sin(i)]
    y = 3 + x @ [1, -0.2, 4] + i**3 % 13
    l1, l2 = 1.5 * alpha, 1.5 * (1 - alpha) / (2 * y.std())
    result = frame_of(x, y).regreg.elastic_net("y", l1=l1, l2=l2, standardize=True)
    assert_allclose(estimates(result), expected, atol=1e-8)


def test_the_reported_gap_bounds_the_distance_to_the_optimum():
    import torch

    from duckreg.solvers.gap import certify
    from duckreg.solvers.loss import Gram
    from duckreg.solvers.penalty import Penalty

    x, y = problem(0)
    best = (
        linear_model.ElasticNet(0.2, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(x, y).coef_
    )
    points = best + np.random.default_rng(0).normal(size=(20, 5)) * np.logspace(-4, 0, 20)[:, None]

    def objective(w):
        return ((y - w @ x.T) ** 2).mean(-1) / 2 + 0.1 * np.abs(w).sum(-1) + 0.05 * (w**2).sum(-1)

    both, strength = torch.tensor(np.c_[x, y]), torch.full((1, 20, 5), 0.1, dtype=torch.float64)
    loss, penalty = Gram((both.T @ both / len(y))[None]), Penalty(strength, strength, None)
    gaps = certify(loss, penalty, torch.tensor(points)[None]).gap[0].numpy()
    assert (gaps >= objective(points) - objective(best) - 1e-15).all()
    assert gaps[0] < 1e-3 < gaps[-1]


@pytest.fixture
def uncertifiable(monkeypatch):
    """Powers of x, which a Gram matrix cannot certify, as if too many for the precise solver."""
    monkeypatch.setattr(precise, "_MOST_TERMS", 0)
    x = np.linspace(-9, -3, 80)
    return frame_of(x[:, None] ** np.arange(1, 13), np.random.default_rng(0).normal(size=80))


def test_a_fit_that_cannot_be_certified_is_refused(front, uncertifiable):
    with front.refuses("did not converge"):
        front.lasso(uncertifiable, "y", 1e-14)
    grouped = front.lasso(uncertifiable.with_columns(g=0), "y", 1e-14, by="g")
    assert set(grouped["status"]) == {"not_converged"}


def test_only_a_grid_that_was_asked_for_is_refused(sql, uncertifiable):
    options = {"l1_ratio": 0, "positive": True}
    frame = uncertifiable.select(pl.exclude("y").abs(), y=pl.sum_horizontal("x1", "x7", "y"))
    path = sql.elastic_net_path(frame, "y", n_penalties=4, **options)
    assert set(path["status"]) == {"ok", "not_converged"}
    assert (path["estimate"].is_null() == (path["status"] != "ok")).all()
    with sql.refuses("did not converge"):
        sql.elastic_net_path(frame, "y", penalties=path["penalty"].unique().to_list(), **options)


@pytest.mark.parametrize("means", [[0, 1, 5, 20], [-3, -1, 1, 3.5], [0, 10, 11, 12, 13, 14]])
def test_lasso_on_an_even_number_of_levels_is_the_shortest(front, means):
    levels = [f"level {k}" for k in range(len(means))]
    frame = pl.DataFrame({"c": levels * 5, "y": list(map(float, means)) * 5})
    w = estimates(front.lasso(frame, "y", 0.01))[1:]
    # Any common shift between the two middle coefficients is optimal too.
    low, high = np.sort(w)[len(w) // 2 - 1 : len(w) // 2 + 1]
    assert np.clip(w.mean(), low, high) == pytest.approx(0, abs=1e-10)
    dummies = np.tile(np.eye(len(means)), (5, 1))
    assert_optimal(dummies, frame["y"].to_numpy(), estimates(front.lasso(frame, "y", 0.01)), 0.01)


@pytest.mark.parametrize("features", [4, 1100])
def test_duplicate_groups_share_equally(features):
    x, y = problem(4, rows=40, features=features)
    frame = frame_of(x, y + 3 * x[:, 0], a=x[:, 0], b=x[:, 1])
    w = estimates(frame.regreg.group_lasso("y", 0.2, groups=[["x0", "x1"], ["a", "b"]]))
    assert w[1] > 0.5
    assert_allclose(w[1:3], w[-2:], rtol=1e-8)


def test_a_penalty_of_zero_is_ols(front):
    frame = messy(0).with_columns(twice=2 * pl.col("a"))
    expected = front.ols(frame, "y").select("term", "estimate", "status", "r2")
    for model in ("ridge", "lasso", "elastic_net", "group_lasso"):
        assert_same(getattr(front, model)(frame, "y", 0).select(expected.columns), expected)
    path = front.lasso_path(frame, "y", penalties=[0.0, 1.0])
    assert_same(path.filter(step=1).select(expected.columns), expected)


def test_positive_ols_equals_nnls(front):
    x, y = problem(5, features=8, correlation=0.7)
    x = np.c_[x, -x[:, 0], -x[:, 1]]
    expected, norm = optimize.nnls(x, y)
    result = front.ols(frame_of(x, y), "y", positive=True, intercept=False)
    assert_allclose(x @ np.nan_to_num(estimates(result)), x @ expected, atol=1e-9)
    assert result["r2"][0] == pytest.approx(1 - norm**2 / (y @ y))
    assert result["estimate"].min() >= 0


@pytest.mark.parametrize(("model", "power"), [("ridge", 2), ("lasso", 1)])
@pytest.mark.parametrize("shape", [(60, 5), (20, 40), (20, 1100)])
def test_bound(front, model, power, shape):
    frame = frame_of(*problem(1, *shape))
    fit = getattr(front, model)
    bounded = fit(frame, "y", bound=0.01)
    assert (np.abs(estimates(bounded)[1:]) ** power).sum() == pytest.approx(0.01, rel=1e-10)
    assert_same(bounded, fit(frame, "y", bounded["penalty"][0]))


@pytest.mark.parametrize("model", ["ridge", "lasso"])
def test_a_slack_bound_has_no_multiplier(front, model):
    frame = frame_of(*problem(1))
    assert_same(getattr(front, model)(frame, "y", bound=1e6), getattr(front, model)(frame, "y", 0))
    interpolating = getattr(front, model)(frame_of(*problem(1, 10, 20)), "y", bound=1e6)
    assert (interpolating["penalty"][0], interpolating["r2"][0]) == (0, pytest.approx(1))


def test_standardize_equals_scaling_by_hand(front):
    x, y = problem(3, scale=4)
    for model in ("ridge", "lasso"):
        scaled = estimates(getattr(front, model)(frame_of(x / x.std(0), y), "y", 0.1))
        found = estimates(getattr(front, model)(frame_of(x, y), "y", 0.1, standardize=True))
        assert_allclose(found, scaled / np.r_[1, x.std(0)], rtol=1e-9)


def test_default_grids(front):
    x, y = problem(0)
    path = steps(front.lasso_path(frame_of(x, y), "y"))
    top = np.abs((x - x.mean(0)).T @ y).max() / len(y)
    assert_allclose([penalty for penalty, _ in path], np.geomspace(top, top / 1000, 100))
    assert not path[0][1][1:].any() and path[1][1][1:].any()
    wide = front.lasso_path(frame_of(*problem(0, 10, 20)), "y", n_penalties=3)["penalty"]
    assert wide.min() / wide.max() == pytest.approx(0.01)
    frame = frame_of(*problem(0, scale=3))
    ridge, ols = steps(front.ridge_path(frame, "y")), estimates(front.ols(frame, "y"))
    assert_allclose(ridge[-1][1], ols, rtol=0.01)
    assert np.abs(ridge[0][1][1:]).sum() < 0.01 * np.abs(ols[1:]).sum()


def test_wide_at_full_size():
    x, y = problem(0, rows=500, features=50_000)
    assert_optimal(x, y, estimates(frame_of(x, y).regreg.lasso("y", 0.08)), 0.08)
