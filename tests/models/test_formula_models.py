"""Models of format version 2: formulas, offsets, several targets and absorbed effects."""

import json
import re

import duckdb
import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from applying import agreed, by_polars, by_sql
from helpers import assert_same, messy
from numpy.testing import assert_allclose
from sklearn import metrics

import duckreg

FACTORS = ["x", "z", "log(p)", "log1p(p)", "exp(z)", "abs(z)", "I(x ** 2 / p)", "a", "b", "C(k)"]


def table(seed=0, rows=400):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({
        "x": rng.normal(3, 2, rows), "z": rng.normal(size=rows), "p": rng.uniform(1, 9, rows),
        "a": rng.choice(["n", "s", "w"], rows), "b": rng.choice(["u", "v"], rows),
        "k": rng.integers(1, 4, rows), "g": rng.integers(0, 2, rows),
    })  # fmt: skip
    return frame.with_columns(y=(0.2 * pl.col("x") * pl.col("k") + rng.normal(size=rows)).exp())


def with_gaps(frame, seed):
    rng = np.random.default_rng(seed)
    return frame.with_columns(pl.when(pl.Series(rng.random(len(frame)) > 0.08)).then(name) for name in "xpab")  # fmt: skip


def random_formula(seed):
    rng = np.random.default_rng(seed)
    products = (rng.choice(FACTORS, rng.integers(1, 4), replace=False) for _ in range(rng.integers(1, 4)))  # fmt: skip
    right = " + ".join(rng.choice([":", "*"]).join(own) for own in products)
    return f"{rng.choice(['y', 'log(y)'])} ~ {rng.choice(['', '', '0 + '])}{right}"


@pytest.mark.parametrize("seed", range(10))
def test_random_formulas_predict_as_statsmodels_does(sql, tmp_path, seed):
    formula, train, new = random_formula(seed), table(), table(1, 60)
    theirs = smf.ols(re.sub(r"\b(log|log1p|exp)\(", r"np.\1(", formula), train.to_pandas()).fit()
    expected = theirs.get_prediction(new.to_pandas()).summary_frame(alpha=0.1)
    duckreg.ols(train, formula, covariance=True).write_parquet(tmp_path / "model.parquet")
    model = pl.read_parquet(tmp_path / "model.parquet").sample(fraction=1, shuffle=True, seed=0)
    assert_allclose(agreed(new, model, 1e-8), expected["mean"], rtol=1e-6, atol=1e-6)
    found = sql.predict(new, str(tmp_path / "model.parquet"), interval="prediction", confidence=0.9)
    assert_allclose(found[:, -3:], expected[["mean", "obs_ci_lower", "obs_ci_upper"]], rtol=1e-6, atol=1e-6)  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_imputing_models_score_their_own_rows_as_the_fit_did(sql, seed):
    train = with_gaps(table(), 0)
    model = duckreg.ridge(train, random_formula(seed).replace("0 + ", ""), seed % 2, by="g", missing="impute")  # fmt: skip
    own = model.select("g", "n_obs", "r2").unique(maintain_order=True)
    assert_same(sql.score(train, "y", model).select(own.columns), own, 1e-7)
    new = with_gaps(table(1, 90), 1).with_columns(
        pl.col("a").replace("s", "new"), g=pl.col("k") - 1
    )
    assert 20 < agreed(new, model, 1e-8).null_count() < 70


def test_gaps_and_unseen_cells(front):
    train = pl.DataFrame({"a": list("nnss") * 2, "b": list("uvuu") * 2, "x": [1.0, 2, 3, 4, 2, 1, 2, 7], "y": range(8)})  # fmt: skip
    new = pl.DataFrame({"a": ["n", "s", "z", None, "n"], "b": list("uvuuu"), "x": [1.0, 1, 1, 1, None]})  # fmt: skip
    for penalty, missing, known in [
        (0, "drop", [True, False, False, False, False]),
        (1, "drop", [True, True, True, False, False]),
        (0, "impute", [True, False, False, False, True]),
        (1, "impute", [True] * 5),
    ]:
        model = duckreg.ridge(train, "y ~ a:b:x", penalty, missing=missing)
        found = front.predict(new, model)["prediction"]
        assert found.is_not_null().to_list() == known
        assert not penalty or found[1] == model["estimate"][0]
    assert agreed(new, model).to_list() == pytest.approx(found.to_list())


def test_odd_names_and_levels_stay_text(sql):
    names = {"x": "x'); DROP TABLE t; --", "a": "^a.*$", "b": 'b"{0}`', "y": "y ~ y", "p": "*"}
    levels = table().with_columns(pl.col("a").replace(["n", "s"], ["NULL", "it's:\"\\"]))
    plain = with_gaps(levels, 0)
    frame = pl.DataFrame({names.get(own.name, own.name): own for own in plain})
    formula = "log({y}) ~ {x} * {a} + {a}:{b} + sqrt({p})"
    spelt = formula.format(**{k: "`" + name.replace("`", "``") + "`" for k, name in names.items()})
    model = duckreg.ridge(frame, spelt, 1, missing="impute")
    same = duckreg.ridge(plain, formula.format(**{k: k for k in names}), 1, missing="impute")
    assert_allclose(agreed(frame, model), duckreg.predict(plain, same)["prediction"])
    assert_same(sql.score(frame, "`y ~ y`", model), duckreg.score(plain, "y", same))


def test_an_offset_is_added_and_the_left_side_applied(front):
    frame = table().with_columns(z=pl.when(pl.col("k") > 1).then("z"))
    for model, actual in [
        (duckreg.ols(frame, "log(y) ~ x + offset(2 * z)", missing="impute"), np.log(frame["y"])),
        (duckreg.ols(frame.with_columns(z=2 * pl.col("z")), "y", features="x", offset="z"), frame["y"]),
    ]:  # fmt: skip
        rows = frame if "2" in model["offset"][0] else frame.with_columns(z=2 * pl.col("z"))
        expected = model["estimate"][0] + model["estimate"][1] * frame["x"] + 2 * frame["z"]
        assert front.predict(rows, model)["prediction"].to_list() == pytest.approx(
            expected.to_list()
        )
        known = expected.is_not_null()
        error = metrics.root_mean_squared_error(actual.filter(known), expected.filter(known))
        assert front.score(rows.rename({"y": "seen"}), "seen", model)["rmse"][0] == pytest.approx(error)  # fmt: skip
    agreed(rows, model)


def test_a_left_side_of_several_columns(sql):
    frame = table()
    model = duckreg.ols(frame, "I(y / p) ~ x")
    for target in "y", "I(y / p)":
        assert sql.score(frame, target, model)["r2"][0] == pytest.approx(model["r2"][0])
    with sql.refuses(r"left side is I\(y / p\)"):
        sql.score(frame, "z", model)


def test_times_in_arithmetic_are_converted_to_the_models_unit():
    frame = table().with_columns(day=pl.int_range(1, 401).cast(pl.Date))
    later = frame.cast({"day": pl.Datetime("ms")})
    for fitted, given in (frame, later), (later, frame):
        model = duckreg.ols(fitted, "log(y) ~ day + sqrt(day) + day:a")
        assert_allclose(agreed(given, model), duckreg.predict(fitted, model)["prediction"])
    with pytest.raises(duckreg.DuckregError, match="fitted on a date"):
        by_polars(frame.cast({"day": pl.Int32}), model)
    with pytest.raises(duckreg.DuckregError, match="offset's column 'day'"):
        duckreg.predict(frame, duckreg.ols(frame, "y ~ x + offset(day)"))


@pytest.mark.parametrize("term", ["log(p)", "I(1 / log(p))", "sqrt(p - 1):a"])
def test_a_transform_that_is_not_finite_is_never_imputed(term):
    model = duckreg.ols(table(), f"y ~ {term}", missing="impute")
    new = table(rows=5).with_columns(p=pl.Series([2.0, None, np.nan, 3, 0]))
    assert agreed(new[:4], model).null_count() == 0
    for apply in duckreg.predict, by_sql, by_polars:
        with pytest.raises((duckreg.DuckregError, duckdb.Error, pl.exceptions.PolarsError), match="The term "):  # fmt: skip
            apply(new, model)


def test_log1p_keeps_its_digits():
    frame = table().with_columns(pl.col("p") * 1e-13)
    agreed(frame, duckreg.ols(frame, "p ~ 0 + log1p(p)").with_columns(estimate=1e13))


def test_tables_that_cannot_be_read_as_they_were_meant(front):
    frame = table(rows=40)
    model = duckreg.ols(frame, "y ~ log(p) + x:a + offset(z)")

    def defined(**fields):
        text = pl.when(term="log(p)").then(pl.lit(json.dumps(fields))).otherwise("definition")
        return model.with_columns(definition=text)

    for stored, message in [
        (model.with_columns(format_version=3), "format_version 3, .* later format .* Upgrade"),
        (model.with_columns(family=pl.lit("gamma")), "'gamma', .* later format"),
        (defined(number="p", knots=[1]), "'knots' may be of a later format"),
        (defined(number="__import__('os')"), "cannot be called"),
        (defined(number="p); DROP TABLE t; --"), "damaged"),
        (defined(number="p", levels={"a": 1}), "damaged"),
        (defined(levels={"a": "n"}), "do not agree"),
        (model.drop("offset"), "lacks the columns 'offset'"),
        (pl.concat([model.head(2), model[2:].with_columns(offset=pl.lit("x"))]), "offset differs"),
    ]:
        with front.refuses(message):
            front.predict(frame, stored)


def test_a_first_version_table_may_use_the_new_names(front):
    frame = messy(0).with_columns(target=pl.lit("y"), family=pl.lit("poisson")).drop("w")
    model = duckreg.ols(frame, "y", by=["family", "target"]).with_columns(offset=pl.lit("a"))
    plain = duckreg.ols(frame, "y", exclude=["family", "target"])
    assert_same(front.predict(frame, model), front.predict(frame, plain))
    assert front.score(frame, "y", model).columns == ["family", "target", "n_obs", "r2", "rmse", "mae"]  # fmt: skip
    formula = duckreg.ols(frame.with_columns(target="c"), "y ~ a", by="target")
    assert front.predict(frame.with_columns(target="c"), formula).columns[-1] == "prediction"
