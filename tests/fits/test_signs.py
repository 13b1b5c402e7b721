"""Signs for single features, against bounded least squares and the optimality conditions."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, estimates, frame_of, messy, problem
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, minimize

import duckreg

SHAPES = {
    "correlated": {"rows": 80, "features": 25, "correlation": 0.99},
    "badly scaled": {"rows": 80, "features": 12, "correlation": 0.5, "scale": 5},
    "duplicated": {"rows": 50, "features": 12},
    "more features than rows": {"rows": 20, "features": 60, "correlation": 0.3},
    "wide": {"rows": 25, "features": 1100, "correlation": 0.3},
}


def signed_problem(shape, seed=0):
    x, y = problem(seed, **SHAPES[shape])
    if shape == "duplicated":
        x = np.c_[x, x[:, :4], -x[:, 4:8], x[:, 8] + x[:, 9]]
    signs = np.random.default_rng(seed).integers(-1, 2, x.shape[1])
    named = {
        option: [f"x{j}" for j in np.flatnonzero(signs == sign)]
        for option, sign in (("positive", 1), ("negative", -1))
    }
    return x, y, signs, named


def bounded(x, y, signs, intercept=True):
    """Coefficients and RSS by SciPy."""
    if intercept:
        x, y = x - x.mean(0), y - y.mean()
    scale = np.linalg.norm(x, axis=0)
    limits = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    w = lsq_linear(x / scale, y, limits, method="bvls", tol=1e-14).x / scale
    return w, np.sum((y - x @ w) ** 2)


def assert_optimal_with_signs(x, y, fitted, signs, l1, l2):
    w, centred = fitted[1:], x - x.mean(0)
    descent = centred.T @ (y - y.mean() - centred @ w) / len(y) - l2 * w
    slack = 1e-8 * x.std(0) * y.std() + 1e-13 * l1
    pull = np.where(signs == 0, np.abs(descent), descent * signs)
    assert (w * signs >= 0).all()
    assert (np.where(w == 0, pull - l1, np.abs(descent - l1 * np.sign(w))) <= slack).all()
    assert_allclose(fitted[0], y.mean() - x.mean(0) @ w, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", ["correlated", "badly scaled"])
def test_ols_equals_bounded_least_squares(front, shape, intercept):
    x, y, signs, named = signed_problem(shape)
    found = estimates(front.ols(frame_of(x, y), "y", intercept=intercept, **named))[intercept:]
    assert (found == 0).any() and (found[signs == 0] < 0).any()
    assert_allclose(found, bounded(x, y, signs, intercept)[0], rtol=1e-8)


@pytest.mark.parametrize("seed", [0, 1, 2, 78, 90, 103, 142])
def test_an_aliased_term_is_used_where_it_lifts_a_constraint(seed):
    x, y, signs, named = signed_problem("duplicated", seed)
    fitted = np.nan_to_num(estimates(duckreg.ols(frame_of(x, y), "y", **named)))
    assert_optimal_with_signs(x, y, fitted, signs, 0.0, 0.0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ratio", [1, 0.4, 0])
@pytest.mark.parametrize("frees", [False, True])
def test_every_point_of_a_path_is_optimal(shape, ratio, frees):
    x, y, signs, named = signed_problem(shape)
    factors = np.ones(x.shape[1])
    if frees:  # one term of each sign
        factors[[np.argmax(signs == sign) for sign in (-1, 0, 1)]] = 0
        factors[-1] = 2.5
    named["penalty_factors"] = {f"x{j}": f for j, f in enumerate(factors) if f != 1}
    path = duckreg.elastic_net_path(frame_of(x, y), "y", l1_ratio=ratio, n_penalties=6, **named)
    for step in path.partition_by("step"):
        l1, l2 = step["penalty"][0] * factors * np.array([[ratio], [1 - ratio]])
        assert_optimal_with_signs(x, y, estimates(step), signs, l1, l2)
    if ratio:  # the grid starts at the least penalty that zeroes all that it acts on
        below = path["penalty"][0] * (1 - 1e-6)
        just_below = duckreg.elastic_net(frame_of(x, y), "y", below, l1_ratio=ratio, **named)
        assert not estimates(path.filter(step=0))[1:][factors > 0].any()
        assert estimates(just_below)[1:][factors > 0].any()


def test_ridge_equals_bounded_least_squares_and_its_gap_is_a_bound(front):
    x, y, signs, named = signed_problem("correlated", 1)
    result = front.ridge(frame_of(x, y), "y", 3.0, **named)
    stacked = np.r_[x - x.mean(0), np.sqrt(3) * np.eye(25)], np.r_[y - y.mean(), np.zeros(25)]
    w, least = bounded(*stacked, signs, intercept=False)
    assert_allclose(estimates(result)[1:], w, rtol=1e-9)
    assert 0 <= result["dual_gap"][0] <= 1e-9 * least


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("ols", [], {}),
        ("lasso", [0.05], {"standardize": True, "missing": "impute"}),
        ("ridge", [], {"bound": 1.0}),
        ("lasso", [], {"bound": 0.5}),
        ("lasso_cv", [], {"n_penalties": 6, "fold_column": "w"}),
        ("ridge_path", [], {"penalties": [30.0, 0.0], "weights": "w"}),
    ],
)
def test_negative_mirrors_positive(front, name, values, options):
    frame, call = messy(0), getattr(front, name)
    up = call(frame, "y", *values, by="g", positive=["b", "c"], **options)
    mirrored = frame.with_columns(-pl.col("y"))
    down = call(mirrored, "y", *values, by="g", negative=["b", "c"], **options)
    assert (up.filter(feature="b")["estimate"] == 0).all()
    assert (up.filter(feature="c")["estimate"] >= 0).all()
    assert_same(up, down.with_columns(-pl.col("estimate")))


def test_true_stands_for_the_features_that_the_other_option_omits(front):
    frame = frame_of(*problem(3, features=4))
    for everything, others in (("positive", "negative"), ("negative", "positive")):
        assert_same(
            front.lasso(frame, "y", 0.01, **{everything: True, others: ["x1"]}),
            front.lasso(frame, "y", 0.01, **{everything: ["x0", "x2", "x3"], others: "x1"}),
        )
    alone = estimates(front.ols(frame, "y", negative=True))[1:]
    assert_allclose(alone, bounded(*problem(3, features=4), -np.ones(4))[0], rtol=1e-9)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_a_bound_is_met_at_the_least_loss(name):
    x, y = problem(2, features=5)
    signs = np.array([1, -1, 0, 0, 1])
    result = getattr(duckreg, name)(
        frame_of(x, y), "y", bound=0.6, positive=["x0", "x4"], negative=["x1"]
    )
    centred, power = x - x.mean(0), 2 if name == "ridge" else 1
    best = minimize(
        lambda parts: np.mean((y - y.mean() - centred @ (parts[:5] - parts[5:])) ** 2),
        np.zeros(10),
        bounds=[(0, None if allowed else 0) for allowed in (*(signs >= 0), *(signs <= 0))],
        constraints={"type": "ineq", "fun": lambda parts: 0.6 - np.sum(parts**power)},
        tol=1e-14,
    ).x
    assert_allclose(estimates(result)[1:], best[:5] - best[5:], atol=1e-6)


def test_cross_validation_equals_refits():
    x, y, _, named = signed_problem("correlated")
    frame = frame_of(x, y, fold=np.arange(80) % 4)
    path = duckreg.lasso_path(frame, "y", penalties=[0.01], fold_column="fold", **named)
    errors = [
        duckreg.score(
            frame.filter(fold=k),
            "y",
            duckreg.lasso(frame.filter(pl.col("fold") != k), "y", 0.01, exclude="fold", **named),
        )["rmse"][0]
        for k in range(4)
    ]
    assert path["cv_mse"][0] == pytest.approx(np.mean(np.square(errors)), rel=1e-9)


@pytest.mark.parametrize(("name", "penalty"), [("lasso", 1e-3), ("ridge", 1e-25)])
def test_ties_go_to_the_shortest_coefficients_that_keep_their_signs(name, penalty):
    x, noise = np.random.default_rng(0).normal(size=(2, 50))
    frame = pl.DataFrame({"free": x, "up": x, "down": x, "flipped": -x, "y": 3 * x + noise})
    w = estimates(
        getattr(duckreg, name)(frame, "y", penalty, positive="up", negative=["down", "flipped"])
    )[1:]
    total = estimates(getattr(duckreg, name)(frame, "y", penalty, features="free"))[1]
    assert_allclose(w, np.array([1, 1, 0, -1]) * total / 3, rtol=1e-7)


def test_moments_take_signs():
    frame = messy(0).drop("g", "w")
    assert_same(
        duckreg.ols(duckreg.moments(frame, "y"), "y", positive=["b"]),
        duckreg.ols(frame, "y", positive=["b"]),
    )


def _by_term(result):
    return dict(zip(result["term"], result["estimate"], strict=True))


def _rss(frame, result):
    """From the estimates, since `r2` does not see what is done to them after the solve."""
    c, a = frame["c"].to_numpy(), frame["a"].to_numpy()
    columns = {"(intercept)": 1.0, "a": a, "b": frame["b"].to_numpy()}
    for level in "ensw":
        columns |= {f"c={level}": c == level, f"a:c={level}": a * (c == level)}
    fitted = sum(w * columns[term] for term, w in _by_term(result).items())
    return np.sum((frame["y"].to_numpy() - fitted) ** 2)


def test_a_signed_category_refers_to_its_level_nearest_zero(front):
    frame = messy(0, gaps=0).drop("g", "w")
    plain = front.ols(frame, "y")
    for option, reference in (("positive", "c=s"), ("negative", "c=e")):
        result = front.ols(frame, "y", **{option: ["c"]})
        assert result.filter(status="reference")["term"].to_list() == [reference]
        assert _rss(frame, result) == pytest.approx(_rss(frame, plain), rel=1e-10)
    unsigned = front.ols(frame, "y", positive=["b"])
    assert unsigned.filter(status="reference")["term"].to_list() == ["c=e"]
    assert _by_term(unsigned)["c=s"] < 0


@pytest.mark.parametrize(
    ("formula", "signed"),
    [
        ("y ~ a + b + C(c, reference='n')", ["c"]),
        ("y ~ a * c + b", ["a:c"]),
        ("y ~ a * c + b", ["a", "c", "b", "a:c"]),
        ("y ~ 0 + c + a + b", ["c"]),
    ],
)
def test_stated_and_shared_references_stay(sql, formula, signed):
    frame = messy(0, gaps=0).drop("g", "w")
    plain, result = sql.ols(frame, formula), sql.ols(frame, formula, positive=signed)
    assert result["status"].to_list() == plain["status"].to_list()
    used = plain.filter(pl.col("status") == "ok", pl.col("feature").is_not_null())
    columns = {"a": frame["a"], "b": frame["b"]}
    for level in "ensw":
        here = (frame["c"] == level).cast(pl.Float64)
        columns |= {f"c={level}": here, f"a:c={level}": here * frame["a"]}
    x = np.column_stack([columns[term] for term in used["term"]])
    signs = used["feature"].is_in(signed).to_numpy().astype(int)
    w, rss = bounded(x, frame["y"].to_numpy(), signs, "0 +" not in formula)
    assert (w == 0).any()
    assert_allclose([_by_term(result)[term] for term in used["term"]], w, rtol=1e-8)
    assert _rss(frame, result) == pytest.approx(rss, rel=1e-10)


def test_a_slack_bound_keeps_every_cell_as_a_penalty_does():
    frame = messy(0, gaps=0).drop("g", "w")
    free = duckreg.ols(frame, "y ~ a * c + b")
    result = duckreg.lasso(frame, "y ~ a * c + b", bound=1e3, negative=["a"])
    assert _by_term(result)["a"] <= 0
    assert _rss(frame, result) == pytest.approx(_rss(frame, free), rel=1e-9)
