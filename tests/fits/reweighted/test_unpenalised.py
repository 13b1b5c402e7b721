"""`logistic` and `poisson` against statsmodels."""

import decimal

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, estimates, frame_of
from likelihoods import FUNCTION, STATSMODELS, assert_stationary, draw, families, numbers, table
from numpy.testing import assert_allclose

import duckreg

FORMULA = "y ~ x0 + x1 + c + offset(o)"


def fit(family, frame, *arguments, **options):
    return getattr(duckreg, FUNCTION[family])(frame, *arguments, **options)


def reference(family, frame, formula="y ~ x0 + x1 + c", weights=None, **options):
    data = frame.to_pandas()
    weights = None if weights is None else data[weights]
    model = smf.glm(
        formula, data, family=STATSMODELS[family], offset=data["o"], var_weights=weights
    )
    return model.fit(start_params=model.fit(tol=1e-13).params, tol=1e-13, **options)


def assert_matches(ours, theirs):
    ours = ours.filter(status="ok")
    spelt = [n.replace("[T.", "=").replace("[", "=").replace("]", "").replace("C(race)", "race") for n in theirs.params.index]  # fmt: skip
    order = [spelt.index(term.replace("(intercept)", "Intercept")) for term in ours["term"]]
    assert sorted(order) == list(range(len(spelt)))
    columns = theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, *theirs.conf_int().T.values
    assert_allclose(ours[:, 1:7].to_numpy().T, np.array(columns)[:, order], rtol=1e-7, atol=1e-10)


def test_birth_weights(front, dataset):
    frame, formula = dataset("birthwt"), "low ~ age + lwt + C(race) + smoke"
    ours, theirs = front.logistic(frame, formula), smf.logit(formula, frame.to_pandas()).fit(disp=0)
    assert_matches(ours, theirs)
    assert_allclose(ours["r2"], theirs.prsquared, rtol=1e-7)
    assert ours["family"].unique().to_list() == ["binomial"]


@families
def test_weights_offsets_and_interactions(front, family):
    frame = table(family)
    ours = getattr(front, FUNCTION[family])(frame, "y ~ x1 + c * x0 + offset(o)", weights="w")
    theirs = reference(family, frame, "y ~ x1 + c * x0", "w")
    assert_matches(ours, theirs)
    null = reference(family, frame, "y ~ 1", "w").deviance
    assert_allclose(ours["r2"], 1 - theirs.deviance / null, rtol=1e-9)


@families
def test_without_an_intercept(family):
    frame = table(family)
    ours = fit(family, frame, "y ~ 0 + c + x0 + offset(o)")
    assert_matches(ours, reference(family, frame, "y ~ 0 + c + x0"))


@families
def test_robust_clustered_and_lagged_errors(family):
    frame = table(family).sort("t")
    for ours, kind, theirs in [
        ({"errors": "hc0"}, "HC0", {}),
        ({"cluster": "firm"}, "cluster", {"groups": frame["firm"].to_numpy()}),
        ({"cluster": ["firm", "w"]}, "cluster", {"groups": frame["firm", "w"].to_numpy()}),
        ({"errors": "hac", "order_by": "t", "lags": 3}, "HAC", {"maxlags": 3}),
    ]:
        expected = reference(family, frame, cov_type=kind, cov_kwds=theirs)
        assert_matches(
            fit(family, frame.sample(fraction=1, shuffle=True, seed=0), FORMULA, **ours), expected
        )


@families
@pytest.mark.parametrize("errors", ["hc1", "hc2", "hc3"])
def test_errors_that_correct_for_leverage(family, errors):
    frame = table(family)
    theirs = reference(family, frame, "y ~ x0 + x1", "w")
    x, w, bread = theirs.model.exog, frame["w"].to_numpy(), theirs.cov_params().to_numpy()
    free = 1 - (x @ bread * x).sum(1) * w * theirs.family.variance(theirs.mu)
    scale = {"hc1": len(x) / (len(x) - 3), "hc2": 1 / free, "hc3": free**-2}[errors]
    meat = x.T * (scale * (w * theirs.resid_response.to_numpy()) ** 2) @ x
    ours = fit(
        family, frame, "y ~ x0 + x1 + offset(o)", weights="w", errors=errors, covariance=True
    )
    root = np.array(ours["covariance_root"].to_list())
    assert_allclose(root @ root.T, bread @ meat @ bread, rtol=1e-7)
    assert_allclose(ours["std_error"] ** 2, np.diag(root @ root.T), rtol=1e-10)
    assert ours["df_resid"].null_count() == 3


@families
@pytest.mark.parametrize("options", [{}, {"errors": "hc3"}, {"cluster": "firm"}])
def test_groups_are_fitted_as_if_alone(family, options):
    frame = table(family)
    together = fit(family, frame, FORMULA, by="g", **options)
    for (key,), rows in frame.group_by("g"):
        assert_same(together.filter(g=key).drop("g"), fit(family, rows, FORMULA, **options))


@families
def test_gaps_are_filled_with_the_plain_mean_or_dropped(family):
    frame = table(family).with_columns(x0=pl.when(pl.col("t") % 7 > 0).then("x0"))
    frame = frame.with_columns(
        y=pl.when(pl.col("t") > 5).then("y"), o=pl.when(pl.col("t") < 590).then("o")
    )
    formula, kept = "y ~ x0 * c + offset(o)", frame.drop_nulls(["y", "o"])
    filled = kept.with_columns(pl.col("x0").fill_null(strategy="mean"))
    for missing, rows in (("impute", filled), ("drop", frame.drop_nulls())):
        ours = fit(family, frame, formula, missing=missing, errors="hc2")
        assert_same(ours, fit(family, rows, formula, errors="hc2"), ignore=["fill", "n_dropped"])


def test_every_kind_of_yes_or_no(front):
    frame = table("binomial").select("x0", "c", "y")
    expected, said = front.logistic(frame, "y"), pl.col("y").replace_strict({0: "no", 1: "yes"})
    for target, event in [
        (pl.col("y") > 0, None), (pl.col("y").cast(pl.Int8), None), (said, "yes"),
        (pl.col("y").cast(pl.Decimal(5, 2)), None), (said.cast(pl.Categorical), "yes"),
    ]:  # fmt: skip
        found = front.logistic(frame.with_columns(y=target), "y")
        assert_same(found, expected, ignore=["event"])
        assert found["event"].unique().to_list() == [event]


def test_the_event_of_an_enum_is_its_later_level_and_gaps_are_dropped():
    frame = table("binomial").select("x0", "y").with_columns(y=pl.when(pl.col("x0") < 2).then("y"))
    said = pl.col("y").replace_strict({0: "stay", 1: "go"}, return_dtype=pl.Enum(["stay", "go"]))
    found = duckreg.logistic(frame.with_columns(y=said), "y", errors="hc1", missing="impute")
    expected = duckreg.logistic(frame, "y", errors="hc1", missing="impute")
    assert_same(found, expected, ignore=["event"])
    assert found["event"][0] == "go"


@pytest.mark.parametrize(
    ("function", "y", "message"),
    [
        ("logistic", [0, 1, 2, 0], "0 or 1.*'y' has the value 2"),
        ("logistic", [0, 0.5, 1, 0], "the value 0.5"),
        ("logistic", [3, 4, 3, 4], "the value [34]"),
        ("logistic", ["a", "b", "c", "a"], "the levels 'a', 'b', 'c'"),
        ("logistic", ["a", "a", None, "a"], "only the level 'a'"),
        ("poisson", [0, 1, -2, 5], "at least 0.*the value -2"),
        ("poisson", ["a", "b", "a", "b"], "number"),
        ("poisson", [0.0, 1.0, np.inf, 2.0], "infinity"),
    ],
)
def test_wrong_targets_are_refused(front, function, y, message):
    with front.refuses(message):
        getattr(front, function)(
            pl.DataFrame({"x": [1.0, 3, 2, 4], "y": pl.Series(y, strict=False)}), "y"
        )


def test_too_few_rows_and_moments_are_refused():
    frame = frame_of(np.eye(2), [0.0, 1.0])
    with pytest.raises(duckreg.DuckregError, match=r"2 are too few.*family 'binomial'"):
        duckreg.logistic(frame, "y")
    moments = duckreg.moments(frame, "y")
    with pytest.raises(duckreg.DuckregError, match="poisson model needs the rows"):
        duckreg.lasso(moments, "y", 0.1, family="poisson")


@families
def test_aliased_and_constant_terms(family):
    x, y = numbers(family, 0)
    found = fit(family, frame_of(np.c_[x, x[:, 0] - x[:, 1], np.full(len(y), 7.0)], y), "y")
    assert found["status"].to_list()[-2:] == ["aliased"] * 2
    assert_same(found[:-2], fit(family, frame_of(x, y), "y"))


@families
def test_units_and_origins_cost_no_digits(family):
    frame = table(family).with_columns(pl.col("x0", "o").mul(1024).round() / 1024)
    moved = frame.with_columns(
        x0=pl.col("x0") + 1e9, x1=pl.col("x1") * 2.0**-200, o=pl.col("o") + 1e9
    )
    plain, found = (fit(family, rows, FORMULA, errors="hc1") for rows in (frame, moved))
    units = np.array([1, 2.0**200, 1, 1, 1])
    for name in ("estimate", "std_error"):
        assert_allclose(found[name][1:], plain[name][1:].to_numpy() * units, rtol=1e-10)
    assert_allclose(
        found["estimate"][0], plain["estimate"][0] - 1e9 * (1 + plain["estimate"][1]), rtol=1e-10
    )
    assert_allclose(found["r2"], plain["r2"], rtol=1e-10)


@families
def test_columns_that_nearly_cancel(family):
    rng = np.random.default_rng(0)
    start, length = (
        np.round(1.7e9 + rng.uniform(0, 3e7, 2000)),
        np.round(rng.normal(5, 1, 2000) * 64) / 64,
    )
    y = draw(family, length - 5, rng)
    found = fit(family, frame_of(np.c_[start, start + length], y), "y")
    plain = fit(family, frame_of(np.c_[start, length], y), "y")
    assert_allclose(found[2, 1:3].row(0), plain[2, 1:3].row(0), rtol=1e-7)


def test_extreme_offsets_and_counts():
    rng = np.random.default_rng(0)
    x, offset = rng.standard_normal((400, 2)), rng.normal(0, 400, 400)
    y = draw("binomial", x[:, 0] + offset / 100, rng)
    found = duckreg.logistic(frame_of(x, y, o=offset), "y", offset="o")
    assert_stationary("binomial", x, y, estimates(found), 0.0, offset=offset)
    y = draw("poisson", 15 + 4 * x[:, 0], rng)
    found = duckreg.poisson(frame_of(x, y, o=1000 * x[:, 1]), "y", offset="o")
    plain = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(tol=0, maxiter=30)
    assert_allclose(estimates(found), plain.params - [0, 0, 1000], rtol=1e-10)


def test_amounts_and_exact_rates():
    amounts = pl.Series([decimal.Decimal(text) for text in ("0.25", "0.50", "1.00", "2.00")])
    found = duckreg.poisson(pl.DataFrame({"x": [-2, -1, 0, 1], "y": amounts}), "y")
    assert_allclose(estimates(found), [0, np.log(2)], atol=1e-13)
    assert_allclose(found["r2"], 1)


def test_a_start_from_a_sample_changes_nothing():
    """The rows are sorted, and a level is too rare for the sample."""
    x, y = numbers("binomial", 0, rows=300_000, features=3)
    frame = frame_of(x, y, g=0)
    rare = frame.with_columns(x1=pl.int_range(len(y)).is_between(5000, 5010))
    for rows in (frame, frame.sort("y"), rare):
        assert_same(
            duckreg.logistic(rows, "y", exclude="g"), duckreg.logistic(rows, "y", by="g").drop("g")
        )
