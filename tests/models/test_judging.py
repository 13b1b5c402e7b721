"""Scores and importance: by slice and step, of families, and of several targets."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from applying import agreed, by_polars, by_sql
from helpers import SqlFront, assert_same, messy
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics

import duckreg
from duckreg.columns import batches

SLOPES = {"a": 0.5, "b": -0.125}
EFFECTS = {"e": 0.0, "n": 1.0, "s": -0.5, "w": 0.25}
NO_TEXT = pl.lit(None, pl.String)


def by_hand(family, event=None):
    rows = [("(intercept)", -2.5, None, None), *((n, w, n, None) for n, w in SLOPES.items())]
    rows += [(f"c={level}", effect, "c", level) for level, effect in EFFECTS.items()]
    return pl.DataFrame(rows, ["term", "estimate", "feature", "level"], orient="row").with_columns(
        fill=pl.lit(None, pl.Float64), family=pl.lit(family), event=pl.lit(event, pl.String),
        response=pl.lit("y"), offset=NO_TEXT, definition=NO_TEXT,
    )  # fmt: skip


def parts_of(frame):
    parts = {name: slope * frame[name].to_numpy() for name, slope in SLOPES.items()}
    return parts | {"c": frame["c"].replace_strict(EFFECTS).to_numpy()}


def drawn(family, rows=300):
    """Rounded, so that scores tie."""
    frame = messy(0, rows, gaps=0).with_columns(pl.col("a").round(), pl.col("b").round())
    rng, score = np.random.default_rng(0), sum(parts_of(frame).values()) - 2.5
    mean = {"binomial": special.expit, "poisson": np.exp, "gaussian": np.array}[family](score)
    y = {"binomial": rng.random(rows) < mean, "poisson": rng.poisson(abs(mean)), "gaussian": rng.normal(mean)}  # fmt: skip
    return frame.with_columns(y=y[family]), mean


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_family_predicts_its_mean(con, family):
    frame, mean = drawn(family)
    assert_allclose(agreed(frame, by_hand(family)), mean)
    assert_allclose(SqlFront(con).predict(frame, by_hand(family))["prediction"], mean)
    extreme = frame[:3].with_columns(a=pl.Series([-1e5, 1e5, None]))
    top = 1 if family == "binomial" else np.inf
    assert agreed(extreme, by_hand(family)).to_list() == [0, top, None]


def test_binomial_scores_equal_scikit_learn(front):
    frame, mean = drawn("binomial")
    found = front.score(frame, "y", by_hand("binomial"), by="g")
    assert found.columns == ["g", "n_obs", "r2", "rmse", "mae", "log_loss", "auc", "deviance"]
    for g, _, r2, rmse, _, log_loss, auc, deviance in found.rows():
        y, p = frame.filter(g=g)["y"].to_numpy(), mean[frame["g"].to_numpy() == g]
        assert auc == pytest.approx(metrics.roc_auc_score(y, p))
        assert log_loss == pytest.approx(metrics.log_loss(y, p)) == deviance / 2
        assert r2 == pytest.approx(metrics.d2_log_loss_score(y, p))
        assert rmse**2 == pytest.approx(metrics.brier_score_loss(y, p))


def test_auc_is_exact_with_ties_and_across_threads(con):
    frame = drawn("binomial", 300_000)[0].with_columns(b=0)
    con.from_arrow(frame.to_arrow()).create("rows")
    model = by_hand("binomial")
    expected = metrics.roc_auc_score(frame["y"], duckreg.predict(frame, model)["prediction"])
    assert SqlFront(con).score("rows", "y", model)["auc"][0] == pytest.approx(expected, rel=1e-13)


def test_poisson_scores_equal_scikit_learn(front):
    frame, mean = drawn("poisson")
    found = front.score(frame, "y", by_hand("poisson")).row(0, named=True)
    assert found["deviance"] == pytest.approx(metrics.mean_poisson_deviance(frame["y"], mean))
    assert found["r2"] == pytest.approx(metrics.d2_tweedie_score(frame["y"], mean, power=1))
    assert found["auc"] is found["log_loss"] is None


def test_a_text_target_is_matched_to_the_event(front):
    frame = drawn("binomial")[0].with_columns(y=pl.when(pl.col("w") > 0).then("y"))
    expected = duckreg.score(frame, "y", by_hand("binomial"))
    words = frame.with_columns(pl.col("y").replace_strict({True: "no", False: "yes"}))
    for rows in words, words.cast({"y": pl.Enum(["yes", "no"])}), frame.with_columns(~pl.col("y")):
        assert_same(front.score(rows, "y", by_hand("binomial", "no")), expected)
    one_kind = front.score(words.filter(y="yes"), "y", by_hand("binomial", "no"))
    assert one_kind["auc"][0] is one_kind["r2"][0] is None
    for rows, model, message in [
        (words, by_hand("binomial", "won"), "event is 'won', .* it has 'no', 'yes'"),
        (frame, by_hand("binomial", "won"), "cannot match"),
        (words, by_hand("binomial"), "fitted on numbers"),
        (frame.with_columns(y="w"), by_hand("binomial"), "0 or 1, .* holds [23]"),
        (frame.with_columns(y=-1), by_hand("poisson"), "at least 0, but 'y' holds -1"),
        (frame, by_hand("binomial").drop("family"), "lacks the columns 'family'"),
        (frame, by_hand("binomial")[:, :6], "lacks the columns 'response'"),
    ]:
        with front.refuses(message):
            front.score(rows, "y", model)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_familys_intervals_and_tests_equal_statsmodels(sql, family):
    frame = drawn(family)[0]
    x = sm.add_constant(frame["a", "b"].to_numpy())
    kind = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
    theirs = sm.GLM(frame["y"].cast(pl.Float64).to_numpy(), x, kind).fit()
    model = by_hand(family)[:3].with_columns(
        estimate=theirs.params, df_resid=pl.lit(None, pl.Int64), sigma=pl.lit(None, pl.Float64),
        covariance_root=pl.Series(np.linalg.cholesky(theirs.cov_params()).tolist()), root_negatives=0,
    )  # fmt: skip
    found = sql.predict(frame, model, interval="confidence")
    assert_allclose(found[:, -2:], theirs.get_prediction(x).conf_int())
    joint = theirs.wald_test("x1 = 0.5, x2 = -0.1", scalar=True)
    found = sql.wald_test(model, ["a = 0.5", "b = -0.1"])
    assert found["statistic", "p_value"].row(2) == pytest.approx((joint.statistic, joint.pvalue))
    with sql.refuses("'confidence' intervals for its mean"):
        sql.predict(frame, model, interval="prediction")


LOSSES = {
    "gaussian": metrics.mean_squared_error,
    "binomial": lambda y, score: metrics.log_loss(y, special.expit(score)),
    "poisson": lambda y, score: metrics.mean_poisson_deviance(y, np.exp(score)),
}


@pytest.mark.parametrize("family", LOSSES)
def test_importance_is_the_rise_in_loss(front, family):
    frame = drawn(family)[0]
    parts, loss = parts_of(frame), LOSSES[family]
    score = sum(parts.values()) - 2.5
    rises = {n: loss(frame["y"], score - p + p.mean()) - loss(frame["y"], score) for n, p in parts.items()}  # fmt: skip
    gaps = frame[:9].with_columns(a=None), frame[:9].with_columns(y=None)
    found = front.importance(pl.concat([frame, *gaps]), "y", by_hand(family))
    assert found["feature"].to_list() == sorted(rises, key=rises.get, reverse=True)
    assert dict(found["feature", "importance"].rows()) == pytest.approx(rises)
    assert set(found["n_obs"]) == {len(frame)}


def test_blocks_and_threads_pool_their_sums(front):
    """The rows are sorted, so that blocks differ in their means, and far from the origin."""
    frame = drawn("gaussian", 150_000)[0].sort("a").with_columns(pl.col("b") + 8e7, pl.col("y") - 1e7 + 3)  # fmt: skip
    parts, y = parts_of(frame), frame["y"].to_numpy()
    errors = y - (sum(parts.values()) - 2.5)
    centred = {name: (part - part[0]) - (part - part[0]).mean() for name, part in parts.items()}
    rises = {name: np.mean((errors + own) ** 2 - errors**2) for name, own in centred.items()}
    found = front.importance(frame, "y", by_hand("gaussian"))
    assert dict(found["feature", "importance"].rows()) == pytest.approx(rises, rel=1e-8)
    expected = len(y), 1 - np.mean(errors**2) / y.var(), np.mean(errors**2) ** 0.5, abs(errors).mean()  # fmt: skip
    scores = front.score(frame, "y", by_hand("gaussian"))["n_obs", "r2", "rmse", "mae"]
    assert scores.row(0) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("fit", [duckreg.ols, duckreg.poisson])
def test_importance_by_group_of_rows_that_spill(con, monkeypatch, fit):
    frame = messy(0, 250_000).with_columns(pl.col("y").abs())
    model = fit(frame[:5000], "y ~ a * c + b + offset(w)", by="g", missing="impute")
    alone = [duckreg.importance(frame.filter(g=g), "y", model.filter(g=g).drop("g")) for g in range(3)]  # fmt: skip
    found = duckreg.importance(frame, "y", model)
    assert_same(found.drop("g"), pl.concat(alone))
    monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 10**6)
    assert_same(SqlFront(con).importance(frame, "y", model), found)


def test_slices_equal_scores_of_their_rows(front):
    frame = messy(0).with_columns(day=pl.date(2024, 1, pl.col("w") + 1))
    model = duckreg.ridge(frame.filter(pl.col("g") < 2), "y ~ a + b", 1, by="g")
    found = front.score(frame, "y", model, by=["c", "day"])
    slices = frame.sort("c", "day", nulls_last=True).group_by("c", "day", maintain_order=True)
    expected = pl.concat(
        rows["c", "day"][:1].join(duckreg.score(rows, "y", model), how="cross").filter(pl.col("g").is_in(rows["g"].implode()))
        for _, rows in slices
    )  # fmt: skip
    assert_same(found, expected)
    assert_same(front.score(frame, "y", model, by="g"), duckreg.score(frame, "y", model))
    for by, message in [("dya", "Did you mean 'day'"), ("r2", "two columns"), ("step", "steps of a path")]:  # fmt: skip
        with front.refuses(message):
            front.score(frame, "y", model, by=by)
    with front.refuses("no rows"):
        front.score(frame.clear(), "y", model, by="c")


def test_a_path_is_scored_per_step(con):
    frame, sql = messy(0), SqlFront(con)
    path = duckreg.lasso_path(frame, "y", by="g", exclude="w", n_penalties=4)
    found = duckreg.score(frame, "y", path)
    assert found.columns[:3] == ["g", "step", "n_obs"]
    for step in path["step"].unique():
        one = sql.score(frame, "y", path.filter(step=step))
        assert_same(found.filter(step=step).drop("step"), one)
    assert_same(sql.score(frame, "y", path, by="step"), found)
    both = sql.score(frame, "y", path, by=["w", "step"])
    assert_same(both, duckreg.score(frame, "y", path, by="w"))
    assert len(both) == 4 * 3 * 4
    # Each group may keep a step of its own.
    assert agreed(frame, path.filter(pl.col("step") == pl.col("g") + 1)).null_count() < 60
    with sql.refuses("by := 'step'"):
        sql.score(frame, "y", path)
    with sql.refuses("keep one step"):
        sql.importance(frame, "y", path)


def test_several_targets_equal_each_alone(front):
    frame, targets = messy(0).rename({"b": "it's b"}), ["y", "it's b"]
    options = {"features": ["a", "c"], "by": "g", "covariance": True}
    model = duckreg.ols(frame, targets, **options)
    predicted = front.predict(frame, model, targets=targets, interval="confidence")
    scores, ranks = (judge(frame, targets, model) for judge in (front.score, front.importance))
    tests = front.wald_test(model, "a = 1")
    for target in targets:
        alone = duckreg.ols(frame, target, **options)
        expected = duckreg.predict(frame, alone, interval="confidence", output=f"prediction_{target}")  # fmt: skip
        assert_same(predicted[expected.columns], expected)
        assert_same(front.predict(frame, model, targets=target), expected[:, :-2])
        for found, own in [
            (scores, duckreg.score(frame, target, alone)),
            (ranks, duckreg.importance(frame, target, alone)),
            (tests, duckreg.wald_test(alone, "a = 1")),
        ]:
            assert_same(found.filter(target=target).drop("target"), own)
    assert_same(front.score(frame, "y", model), scores.filter(target="y"))
    with front.refuses("no target 'a'"):
        front.score(frame, ["y", "a"], model)
    with front.refuses("two columns named 'target'"):
        front.score(frame.with_columns(target=1), "y", model, by="target")
    with front.refuses("has one target"):
        front.predict(frame, alone, targets="y")


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_many_targets_and_numbers_equal_each_alone(missing):
    rng, targets = np.random.default_rng(0), [f"column_{j}" for j in range(9)]
    values = np.where(rng.random((300, 18)) < 0.01, np.nan, rng.normal(size=(300, 18)))
    frame = pl.DataFrame(values).hstack(messy(0)["c", "a"])
    model = duckreg.ridge(frame, targets, 1, offset="a", missing=missing)
    found = duckreg.predict(frame, model)
    for target in targets:
        alone = duckreg.predict(frame, model.filter(target=target).drop("target"))["prediction"]
        assert_allclose(found[f"prediction_{target}"], alone)
    assert len(duckreg.score(frame, targets, model)) == 9


def test_several_targets_are_exported_as_a_struct(sql):
    frame = messy(0)
    model = duckreg.ridge(frame, ["y", "b"], 1, by="g")
    expected = duckreg.predict(frame, model)["prediction_y", "prediction_b"]
    for export in by_sql, by_polars:
        assert_same(export(frame, model).struct.unnest()[expected.columns], expected)
        assert_allclose(export(frame, model, target="b"), expected["prediction_b"])
    with sql.refuses(r"targets := \['[yb]', '[yb]'\]"):
        sql.predict(frame, model)


def test_absorbed_effects_predict_only_their_own_levels(front):
    frame = messy(0, gaps=0)
    model = by_hand("gaussian")[1:].drop("family", "event").with_columns(
        status=pl.when(feature="c").then(pl.lit("absorbed")).otherwise(pl.lit("ok")),
        penalty=1.0, r2_within=0.5,
    )  # fmt: skip
    new = frame.with_columns(c=pl.when(pl.col("w") > 0).then("c").otherwise(pl.lit("new")))
    expected = np.where(frame["w"] > 0, sum(parts_of(frame).values()), np.nan)
    assert_allclose(front.predict(new, model)["prediction"], expected)
    assert_allclose(agreed(new, model), expected)
    with front.refuses("effects := true"):
        front.predict(frame, model.filter(status="ok"))
    with front.refuses("effects := true"):
        front.score(frame, "y", model.filter(status="ok"))
    for export in duckreg.to_sql, duckreg.to_polars:
        with pytest.raises(duckreg.DuckregError, match="effects := true"):
            export(model.filter(status="ok"))
