"""What is particular to Polars: expressions, selectors and its own types."""

import inspect

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from helpers import assert_same, messy

import duckreg
from duckreg.request.functions import FUNCTIONS


@pytest.mark.parametrize("lazy", [False, True])
def test_selectors_and_expressions_as_features(lazy):
    frame = messy(0)
    source = frame.lazy() if lazy else frame
    size = pl.col("b").abs().alias("size")
    found = source.regreg.ols(
        "y", features=[cs.starts_with("a"), (pl.col("a") ** 2).alias("a2"), size, "c"]
    )
    by_hand = frame.select("a", a2=pl.col("a") ** 2, size=size, c="c", y="y")
    assert_same(found, by_hand.regreg.ols("y"))
    assert_same(
        source.regreg.ols("y", exclude=cs.integer()), frame.regreg.ols("y", exclude=["g", "w"])
    )
    assert_same(
        source.regreg.ols("y", features=cs.float()), frame.regreg.ols("y", features=["a", "b"])
    )


@pytest.mark.parametrize(
    "kind",
    [
        pl.Categorical,
        pl.Enum(["2", "1", "0"]),
        pl.Int128,
        pl.UInt8,
        pl.Decimal(5, 1),
        pl.Duration("ms"),
    ],
)
def test_keys_keep_their_types(kind):
    frame = messy(0)
    key = pl.col("g").cast(pl.String) if kind in (pl.Categorical, pl.Enum) else pl.col("g")
    typed = frame.with_columns(key.cast(kind))
    result = typed.regreg.ols("y", by="g")
    assert result["g"].dtype == kind
    assert result["g"].unique(maintain_order=True).to_list() == typed["g"].unique().sort().to_list()
    assert typed.regreg.score("y", result)["g"].dtype == kind
    assert_same(
        typed.regreg.predict(result).drop("g"),
        frame.regreg.predict(frame.regreg.ols("y", by="g")).drop("g"),
    )


def test_128_bit_integers():
    frame = pl.DataFrame(
        {"x": pl.Series([10**25 + k for k in range(5)], dtype=pl.Int128), "y": range(0, 10, 2)}
    )
    assert frame.regreg.ols("y")["estimate"][1] == pytest.approx(2)


@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": 1}, {"penalty": 0.1, "model": "lasso", "missing": "impute", "weights": "w"}],
)
def test_fitted_and_residuals(options):
    frame = messy(0).with_columns(g=pl.when(pl.int_range(300) > 0).then("g").otherwise(9))
    y, features = pl.col("y").regreg, ("a", pl.col("b"), cs.string())
    result = frame.lazy().with_columns(
        over=y.fitted(*features, **options).over("g"),
        by=y.fitted(*features, by="g", **options),
        error=y.residuals(*features, by="g", **options),
    ).collect()  # fmt: skip
    settings = {"penalty": 0, **options}
    model = getattr(frame.regreg, settings.pop("model", "ridge"))(
        "y", features=["a", "b", "c"], by="g", **settings
    )
    expected = frame.regreg.predict(model)["prediction"]
    assert_same(
        result.select("over", "by", "error"),
        pl.DataFrame({"over": expected, "by": expected, "error": frame["y"] - expected}),
    )
    assert expected.null_count() < 60


def test_expressions_check_their_options_at_once():
    with pytest.raises(duckreg.DuckregError, match="penalty must be"):
        pl.col("y").regreg.fitted("x", penalty=-1)
    assert messy(0).clear().select(pl.col("y").regreg.residuals("a")).shape == (0, 1)


def test_signatures_show_the_defaults_that_apply():
    frame = messy(0)
    for name in ("ols", "ridge_cv", "elastic_net_cv", "group_lasso_path"):
        shown = inspect.signature(getattr(duckreg, name)).parameters
        assert list(shown) == ["source", *FUNCTIONS[name].parameters]
        defaults = {
            key: p.default for key, p in list(shown.items())[2:] if key != "seed" or "cv" in name
        }
        assert_same(
            getattr(duckreg, name)(frame, "y", **defaults), getattr(frame.regreg, name)("y"), 0
        )
    assert duckreg.ridge(source=frame, target="y", penalty=np.float32(2))["penalty"][0] == 2


def test_expressions_that_share_a_name():
    frame = pl.DataFrame({"x": range(9)}).with_columns(y=pl.col("x") ** 2 + 1)
    error = pl.col("y").regreg.residuals("x", pl.col("x") ** 2)
    assert frame.select(error.abs().max()).item() < 1e-12


def test_an_expression_cannot_pass_for_a_raw_column():
    frame = messy(0, gaps=0).with_columns(pl.col("a").abs())
    log = pl.col("a").log()
    for options in (
        {"features": [log]},
        {"features": [log.alias("b")]},
        {"features": [cs.starts_with("a").log(), "c"]},
        {"categorical": pl.col("a").round()},
    ):
        for fit in (frame.regreg.ols, frame.lazy().regreg.ridge_cv, frame.regreg.moments):
            with pytest.raises(duckreg.DuckregError, match=r"expression is named '[ab]'.*alias"):
                fit("y", **options)
    model = frame.regreg.ols("y", features=[log.alias("log_a")])
    with pytest.raises(duckreg.DuckregError, match="no column 'log_a'"):
        frame.regreg.predict(model)
    assert_same(
        frame.regreg.corr_matrix(features=[log, "b"]),
        frame.select(log, "b").regreg.corr_matrix(),
    )


def test_selectors_in_expressions_skip_other_roles():
    frame = messy(0).cast({"w": pl.Float64, "g": pl.Float64})
    y, roles = pl.col("y").regreg, {"weights": "w", "by": "g"}
    expected = frame.select(y.residuals("a", "b", **roles))
    assert expected["y"].std() > 1
    for same in (
        y.residuals(cs.float(), **roles),
        y.residuals(pl.exclude("c"), **roles),
        y.residuals("a", "^[abwy]$", **roles),
        y.residuals(["a", "b"], **roles),
        y.residuals(features=["a", pl.col("b")], **roles),
        y.residuals("a", features="b", **roles),
        (pl.col("y") * 1).regreg.residuals(cs.float(), **roles),
    ):
        assert_same(frame.lazy().select(same).collect(), expected)
    assert_same(
        frame.select(y.residuals("a", categorical="w")),
        frame.select(y.residuals("a", "w", categorical=["w"])),
    )
    assert_same(
        frame.select(y.fitted(pl.col("y").shift())),
        frame.with_columns(lag=pl.col("y").shift()).select(y.fitted("lag")),
    )
    for features, message in [
        ("y", "'y' is the target"),
        (cs.float() * 2, "takes in 'y'"),
        ([["a"]], "features must be"),
    ]:
        with pytest.raises(duckreg.DuckregError, match=message):
            frame.select(y.residuals(features))


def test_expressions_give_nulls_however_many_rows_have_gaps():
    frame = messy(0, gaps=0).with_columns(a=pl.when(pl.int_range(300) < 30).then("a"))
    assert frame.select(pl.col("y").regreg.fitted("a").over("g"))["y"].count() == 30
