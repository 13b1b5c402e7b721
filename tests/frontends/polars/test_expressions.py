"""An expression gives each group what a fit on its rows alone gives, however Polars batches them."""

import typing

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm
from helpers import assert_same, frame_of, messy, problem
from numpy.testing import assert_allclose

import duckreg
from duckreg.frontends.polars import batches, expressions
from duckreg.request.functions import FUNCTIONS

Y = pl.col("y").regreg
X = ["x0", "x1", "x2"]

MODELS = [
    {},
    {"intercept": False, "weights": "w"},
    {"errors": "hc3"},
    {"cluster": "w"},
    {"penalty": 3.0, "standardize": True, "missing": "impute"},
    {"penalty": 0.0},
    {"model": "ridge", "bound": 1.0},
    {"model": "elastic_net", "penalty": 0.1, "l1_ratio": 0.3, "penalty_factors": {"a": 0}},
    {"model": "group_lasso", "penalty": 0.3, "groups": [["a", "b"]]},
    {"model": "lasso_cv", "n_penalties": 8, "folds": 3},
    {"model": "ridge_cv", "n_penalties": 8, "fold_column": "w"},
]


def grouped(rows=600, groups=20):
    return frame_of(*problem(0, rows, 3), g=np.random.default_rng(0).integers(0, groups, rows))


def uneven():
    """Group 7 has one row, 8 no target, and in 9 a feature is constant."""
    row = pl.row_index()
    key = pl.when(row == 0).then(7).when(row < 6).then(8).when(row < 30).then(9).otherwise("g")
    return (
        messy(0)
        .with_columns(g=key)
        .with_columns(
            y=pl.when(pl.col("g") != 8).then("y"), b=pl.when(g=9).then(2.0).otherwise("b")
        )
        .sample(fraction=1, shuffle=True, seed=0)
    )


def table_by_g(frame, features, options):
    settings = dict(options)
    name = settings.pop("model", "ridge" if "penalty" in options else "ols")
    return getattr(frame.regreg, name)("y", features=features, by="g", **settings)


@pytest.fixture
def calls(monkeypatch):
    """The number of groups in each batch."""
    sizes, fit = [], batches.fit

    def spy(batch, *arguments):
        sizes.append(len(batch.sizes))
        return fit(batch, *arguments)

    monkeypatch.setattr(batches, "fit", spy)
    return sizes


def test_all_groups_are_one_batch_and_equal_statsmodels(calls):
    frame = grouped()
    rows = frame.with_columns(fit=Y.fitted(X).over("g"), error=Y.residuals(X, by="g"))
    models = frame.group_by("g").agg(Y.coefficients(X)).unnest("y")
    assert calls == [20] * 3
    assert models.columns == [
        "g",
        "intercept",
        "coefficients",
        "n_obs",
        "r2",
        "status",
        "std_errors",
    ]
    for key, intercept, slopes, count, r2, status, errors in models.rows():
        own = rows.filter(g=key)
        fit = sm.OLS(own["y"].to_numpy(), sm.add_constant(own[X].to_numpy())).fit(method="qr")
        assert (count, status) == (len(own), "ok")
        assert_allclose([intercept, *slopes, r2, *errors], [*fit.params, fit.rsquared, *fit.bse])
        assert_allclose(own["fit", "error"], np.c_[fit.fittedvalues, fit.resid], atol=1e-11)


@pytest.mark.parametrize("options", MODELS, ids=str)
@pytest.mark.parametrize("features", [["a", "b"], ["a", "c", "b"]], ids=len)
def test_rows_equal_the_predictions_of_by(features, options):
    frame = uneven()
    expected = frame.regreg.predict(table_by_g(frame, features, options))["prediction"]
    found = frame.select(
        fit=Y.fitted(features, **options).over("g"), error=Y.residuals(features, by="g", **options)
    )
    assert_same(found, pl.DataFrame({"fit": expected, "error": frame["y"] - expected}))
    assert expected.count() > 200


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_coefficients_equal_by(options):
    frame = uneven()
    table = table_by_g(frame, ["a", "b"], options)
    models = frame.group_by("g").agg(Y.coefficients("a", "b", **options)).sort("g").unnest("y")
    for model, own in zip(models.rows(named=True), table.partition_by("g"), strict=True):
        status = max(own["status"], key=lambda status: status != "ok")
        assert (model["status"], model["n_obs"]) == (status, own["n_obs"][0])
        if status not in ("ok", "aliased"):
            assert {model["intercept"], model["coefficients"], model["r2"]} == {None}
            continue
        padding = 3 - len(own)  # the intercept of a model without one
        found = [model["intercept"], *model["coefficients"], model["r2"]]
        assert found == pytest.approx([*[0] * padding, *own["estimate"], own["r2"][0]])
        assert ("std_errors" in model) == ("std_error" in table.columns)
        if "std_errors" in model:
            assert model["std_errors"][padding:] == pytest.approx(own["std_error"].to_list())
    assert models.filter(g=8)["status"].item() == "no_rows"


def test_signs_apply_to_least_squares():
    frame = messy(0)
    model = frame.select(Y.coefficients("a", "b", positive=True)).item()
    alone = frame.drop_nulls("b").select(Y.coefficients("a")).item()
    assert model["coefficients"] == pytest.approx([*alone["coefficients"], 0])
    assert model["std_errors"] == [None] * 3


def test_the_struct_is_that_of_the_sql_aggregate():
    frame = grouped()
    for options, names in ({}, ["std_errors"]), ({"penalty": 1}, []):
        query = frame.lazy().select(Y.coefficients(X, **options))
        assert query.collect_schema() == (result := query.collect()).schema
        assert result["y"].struct.fields == [
            "intercept",
            "coefficients",
            "n_obs",
            "r2",
            "status",
            *names,
        ]
        assert len(result) == 1


def every_expression(*features, **options):
    return {
        "fit": Y.fitted(*features, **options),
        "error": Y.residuals(*features, penalty=1, **options),
        "model": Y.coefficients(*features, **options),
        "window": Y.rolling(*features, order_by="t", size=8, forecast=True, **options),
    }


def test_every_context_and_engine_agrees(calls):
    frame, wanted = grouped(20_000, 1000).with_row_index("t"), every_expression(cs.starts_with("x"))
    over = {name: each.over("g") for name, each in wanted.items()}
    expected = frame.select(**over)
    chunked = pl.concat(frame.iter_slices(1500), rechunk=False).lazy()
    for engine in ("in-memory", "streaming"):
        assert_same(chunked.select(**over).collect(engine=engine), expected, 1e-10)
        lists = chunked.group_by("g").agg("t", **wanted).collect(engine=engine)
        assert_same(lists.explode("t", "fit", "error", "window").sort("t").drop("g", "t"), expected)
        alone = chunked.filter(g=3).select(**wanted).collect(engine=engine)
        assert_same(alone, expected.filter(frame["g"] == 3))
    assert_same(frame.select(**every_expression(X, by="g")), expected)
    assert len(calls) < 1000
    # A later filter or slice must not reach the rows that are fitted.
    later = chunked.with_columns(**over).filter(pl.col("x0") > 0).head(50).select(*over)
    assert_same(later.collect(engine="streaming"), expected.filter(frame["x0"] > 0).head(50))


def test_by_within_over():
    frame = grouped().with_row_index("t").with_columns(h=pl.col("t") % 2)
    nested = {name: each.over("h") for name, each in every_expression(X, by="g").items()}
    assert_same(frame.select(**nested), frame.select(**every_expression(X, by=["g", "h"])))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_empty_null_and_tiny_groups(engine):
    frame, wanted = grouped(30, 2).with_row_index("t"), every_expression(X)
    schema = frame.select(**wanted).schema
    empty = frame.clear().lazy()
    for query in empty.select(**every_expression(X, by="g")), empty.with_columns(**wanted):
        assert query.select(*wanted).collect(engine=engine).equals(pl.DataFrame(schema=schema))
    assert empty.group_by("g").agg(**wanted).collect(engine=engine).is_empty()
    nothing = {"intercept": None, "coefficients": None, "n_obs": 0, "r2": None}
    nothing |= {"status": "no_rows", "std_errors": None}
    assert empty.select(wanted["model"]).collect(engine=engine).item() == nothing
    for name in ("y", "x0"):
        for blank in (pl.lit(None), pl.lit(None, pl.Float64), pl.lit(np.nan)):
            source = frame.lazy().with_columns(blank.alias(name))
            found = source.select(**every_expression(X, by="g")).collect(engine=engine)
            assert found["fit"].count() == found["error"].count() == 0
            assert found["model"].to_list() == [nothing] * 30
            assert found["window"].struct.field("forecast").count() == 0
    single = frame.lazy().select(**every_expression(X, by="t")).collect(engine=engine)
    assert single["fit"].count() == 0 and (single["error"] == 0).all()
    assert set(single["model"].struct.field("status")) == {"too_few_rows"}
    y, x = (pl.col(name).filter(g=1) for name in ("y", "x0"))
    filtered = frame.lazy().group_by("g").agg(m=y.regreg.coefficients(x), e=y.regreg.residuals(x))
    models, errors = filtered.sort("g").collect(engine=engine)["m", "e"]
    assert models[0] == nothing and errors[0].is_empty()
    assert_allclose(errors[1], frame.filter(g=1).select(Y.residuals("x0"))["y"])


@pytest.mark.parametrize(
    "options", [{"missing": "impute"}, {"model": "lasso_cv", "n_penalties": 5, "folds": 3}]
)
def test_no_group_depends_on_those_in_its_batch(monkeypatch, options):
    frame = messy(1, 200).with_columns(
        pl.col("a") + 100 * pl.col("g"), c=pl.when(g=1).then(pl.col("c") + "x").otherwise("c")
    )
    fit = Y.fitted("a", "c", **options)
    together = frame.with_columns(fit.over("g"))
    for key in range(3):
        assert_same(together.filter(g=key), frame.filter(g=key).with_columns(fit))
    monkeypatch.setattr(batches, "_MOST_SUMS", 0)
    assert_same(frame.with_columns(fit.over("g")), together)


def test_levels_of_other_groups_count_towards_no_limit(monkeypatch):
    monkeypatch.setattr("duckreg.columns.levels.MAX_LEVELS", 250)
    frame = grouped(4000, 200).with_columns(c=pl.format("k{}v{}", "g", pl.row_index() % 2))
    expected = frame.with_columns(c=pl.row_index() % 2).select(Y.residuals("x0", "c").over("g"))
    assert_same(frame.select(Y.residuals("x0", "c").over("g")), expected)
    assert expected["y"].count() == 4000


def with_text(first, second):
    text = pl.Series([*first, *second])
    return frame_of(*problem(0, len(text), 1), c=text, g=np.arange(len(text)) >= len(first))


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["1.5", "2.5", "n/a"] * 4, "numbers stored as text"),
        (["2024-01-01", "2024-01-02", None] * 4, "dates stored as text"),
        ([f"id{k}" for k in range(30)], "identifier"),
        ([f"id{k % 150}" for k in range(200)], "identifier"),
        (["north", "North", "south"] * 4, "look the same"),
        ([" north", " south"] * 4, "starts with a space"),
        (["north", "south"] * 4 + ["Total"], "row of totals"),
    ],
)
def test_a_guard_judges_each_group_alone(levels, message):
    frame = with_text(["red", "green", "blue", "pink"] * 200, levels)
    for source in frame, frame.filter("g"):
        for query in Y.fitted("c", by="g"), Y.fitted("c").over("g"):
            with pytest.raises(duckreg.DuckregError, match=f"'c'.*{message}"):
                source.lazy().select(query).collect(engine="streaming")
    assert frame.select(Y.fitted(categorical="c", by="g"))["y"].count() > 800


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["north", "south"] * 4, ["North", "South"] * 4),
        ([f"v{k % 20}" for k in range(30)], [f"v{k % 20}" for k in range(30)]),
        (["10"] * 8, ["a", "b", "10"] * 4),
    ],
)
def test_text_that_is_sound_within_each_group(first, second):
    frame = with_text(first, second)
    means = frame.select(pl.col("y").mean().over("g", "c"))
    assert_same(frame.select(Y.fitted("c").over("g")), means)
    assert_same(frame.select(Y.fitted("c", by="g")), means)


def test_several_targets_each_have_their_own_gaps():
    frame, both = messy(0).with_row_index("t"), pl.col("a", "y").regreg
    for method, options in [
        ("residuals", {}),
        ("fitted", {"penalty": 1}),
        ("coefficients", {}),
        ("rolling", {"order_by": "t", "size": 9}),
    ]:
        alone = (getattr(pl.col(name).regreg, method)("b", **options).over("g") for name in "ay")
        expected = frame.select(alone)
        assert_same(frame.select(getattr(both, method)("b", **options).over("g")), expected)
        query = frame.lazy().select(getattr(both, method)(cs.float(), by="g", **options))
        assert_same(query.collect(engine="streaming"), expected)
    assert frame.select(both.residuals("b").name.suffix("_e")).columns == ["a_e", "y_e"]
    with pytest.raises(duckreg.DuckregError, match="'a' is the target"):
        frame.select(both.residuals("a", "b"))


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (10, {}),
        (10, {"min_rows": 4, "forecast": True, "weights": "w", "intercept": False}),
        ("all", {"half_life": 7, "penalty": 1, "forecast": True}),
        ("40d", {"half_life": "9d", "forecast": True}),
    ],
)
def test_rolling_equals_the_function(size, options):
    days = pl.duration(days=pl.row_index().shuffle(0))
    frame = uneven().with_columns(t=pl.date(2024, 1, 1) + days)
    table = frame.regreg.rolling("y", ["a", "b"], "t", size, by="g", **options).drop("g", "t")
    for features in ["a", "b"], cs.float():
        query = frame.lazy().select(
            Y.rolling(features, order_by="t", size=size, **options).over("g")
        )
        assert query.collect_schema()["y"] == pl.Struct(table.schema)
        assert_same(query.collect().unnest("y"), table)
    assert table["a"].count() > 150


def test_rolling_on_expressions():
    frame = grouped(40)
    lag = pl.col("y").shift()
    found = frame.select(Y.rolling(lag, "x0", order_by=pl.row_index(), size=9)).unnest("y")
    by_hand = frame.select("x0", target="y", y=lag).with_row_index()
    assert_same(found, by_hand.regreg.rolling("target", ["y", "x0"], "index", 9).drop("index"))
    trend = frame.select(Y.rolling("x0", order_by="x0", size=9)).unnest("y")
    copied = frame.with_columns(t="x0").regreg.rolling("y", "x0", "t", 9)
    assert_same(trend, copied.drop("t"))


def test_single_values_stand_for_their_group():
    frame = grouped()
    means = frame.select(pl.col("y").mean().over("g"))
    for constant in pl.lit(1), pl.col("x0").mean():
        assert_same(frame.select(Y.fitted(constant, intercept=False).over("g")), means)
    assert_same(
        frame.select(Y.fitted(X, weights=pl.lit(2), by="g")), frame.select(Y.fitted(X, by="g"))
    )


@pytest.mark.parametrize(
    "kind", [pl.Int128, pl.UInt16, pl.Float32, pl.Decimal(9, 2), pl.Date, pl.Datetime("ns")]
)
def test_types_mean_what_they_do_in_a_fit(kind):
    frame = grouped(90, 3).with_columns((pl.col("x0", "y") * 100 + 2000).cast(pl.Int32).cast(kind))
    table = frame.regreg.ols("y", features=X, by="g")
    found = frame.select(fit=Y.fitted(X, by="g"), error=Y.residuals(X, by="g"), g="g")
    assert_allclose(found["fit"], frame.regreg.predict(table)["prediction"])
    assert (
        found.select(pl.col("error").mean().over("g").abs().max()).item()
        < 1e-9 * found["error"].std()
    )


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["w", "s", "n", "e", "unused"])])
def test_coded_categories(kind):
    frame, fit = messy(0), Y.fitted("a", "c", by="g")
    assert_same(frame.cast({"c": kind}).select(fit), frame.select(fit))


def test_odd_names_and_exclude():
    frame = grouped()
    expected = frame.select(Y.residuals("x0", "x1", by="g"))["y"]
    odd = frame.rename({"y": "a ~ `b", "x0": "(group)", "x1": "fitted"})
    for options in {}, {"missing": "impute"}:
        error = pl.col("a ~ `b").regreg.residuals(
            cs.float(), cs.date(), exclude="x2", by="g", **options
        )
        assert_allclose(odd.select(error)["a ~ `b"], expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Y.residuals(), "at least one feature"),
        (lambda: Y.residuals(3), "features must be"),
        (lambda: Y.residuals(cs.date()), "No features are left"),
        (lambda: Y.residuals("a", model="lasso_path"), "model must be one of"),
        (lambda: Y.residuals("a", model="lasso"), "needs a penalty"),
        (lambda: Y.residuals("a", alpha=1), "no option 'alpha'"),
        (lambda: Y.residuals("a", fold_column="g"), "no option 'fold_column'"),
        (lambda: Y.fitted("a", covariance=True), "fitted has no option 'covariance'"),
        (lambda: Y.fitted("a", weights=["w", "g"]), "weights must be one column"),
        (lambda: Y.fitted("a", weights=-pl.col("w")), "negative, but 'w'"),
        (lambda: Y.fitted("a", missing="error"), "missing values"),
        (lambda: Y.fitted(pl.col("a") / 0), "'a' holds infinity"),
        (lambda: Y.fitted(pl.col("a").head(5)), "differ in their numbers of rows"),
        (lambda: Y.fitted(pl.concat_list("a")), "neither a number nor a category"),
        (lambda: pl.col("c").regreg.residuals("a"), "'c'"),
        (lambda: pl.col("y").alias("z").regreg.residuals("y"), "is the target"),
        (lambda: Y.coefficients("a", "c"), "takes numbers, but 'c'"),
        (lambda: Y.coefficients("a", categorical="w"), "takes numbers, but 'w'"),
        (lambda: Y.rolling("a", order_by="g", size=5), "'g' has ties"),
        (lambda: Y.rolling("a", order_by=None, size=5), "needs order_by"),
        (lambda: Y.rolling("a", order_by="g", size=5, min_rows=6), "min_rows must be"),
        (lambda: Y.rolling(cs.date(), order_by="g", size="all"), "No features are left"),
        (lambda: Y.rolling("c", order_by="g", size="all"), "feature of rolling"),
        (lambda: Y.rolling(cs.string(), order_by="g", size="all"), "feature of rolling"),
        (lambda: Y.rolling(cs.float(), order_by="g", size="3d"), "needs a date"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(duckreg.DuckregError, match=message):
        messy(0).select(build())


def test_the_annotations_follow_the_catalogue():
    models = expressions.MODELS
    assert set(typing.get_args(expressions.Model)) == set(models)
    options = {name for model in models for name in FUNCTIONS[model].optional}
    named = {"features", "penalty", "by", "weights", "confidence", "covariance", "effects"}
    assert set(expressions.FitOptions.__annotations__) == options - named


@pytest.mark.parametrize(
    "options",
    [
        {"model": "logistic"},
        {"model": "poisson", "offset": "w"},
        {"model": "lasso", "penalty": 0.01, "family": "binomial"},
        {"absorb": "c"},
        {"offset": "w"},
    ],
    ids=str,
)
def test_families_offsets_and_absorbed_effects(options):
    noise = np.random.default_rng(1).normal(0, 8, 300)
    frame = messy(0).with_columns(y=(pl.col("y") + noise > 11).cast(pl.Int8))
    listed = {"effects": True} if "absorb" in options else {}
    expected = frame.regreg.predict(table_by_g(frame, ["a", "b"], options | listed))["prediction"]
    assert_allclose(frame.select(Y.fitted("a", "b", **options).over("g"))["y"], expected)
    models = frame.group_by("g").agg(Y.coefficients("a", "b", **options)).sort("g").unnest("y")
    slopes = table_by_g(frame, ["a", "b"], options).drop_nulls("feature")["estimate"]
    assert_allclose(models["coefficients"].explode(), slopes)
    assert expected.count() > 200
