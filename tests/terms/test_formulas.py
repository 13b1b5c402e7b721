"""Formulas against statsmodels', and their parser against anything."""

import re

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, estimates, messy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import duckreg
from duckreg.terms.expressions import OPERATORS, Operation, spelt
from duckreg.terms.formula import read_target
from duckreg.terms.reader import parse_arithmetic

FACTORS = ["x", "z", "log(p)", "sqrt(p)", "I(x ** 2)", "a", "b", "C(k)"]


def table(seed=0, rows=400):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({
        "x": rng.normal(3, 2, rows), "z": rng.normal(size=rows), "p": rng.uniform(1, 9, rows),
        "a": rng.choice(["n", "s", "w"], rows), "b": rng.choice(["u", "v"], rows),
        "k": rng.integers(1, 4, rows), "w": rng.uniform(0.5, 2, rows), "g": rng.integers(0, 9, rows),
    })  # fmt: skip
    return frame.with_columns(y=(0.2 * pl.col("x") * pl.col("k") + rng.normal(size=rows)).exp())


@st.composite
def formulas(draw):
    product = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True)
    parts = [draw(st.sampled_from(":*")).join(own) for own in draw(st.lists(product, min_size=1, max_size=3))]  # fmt: skip
    left = draw(st.sampled_from(["y", "log(y)"]))
    return f"{left} ~ {draw(st.sampled_from(['', '', '0 + ']))}{' + '.join(parts)}"


def our_name(theirs):
    named = re.sub(r"\[(?:T\.)?(.*?)\]", r"=\1", theirs).replace("C(k)", "k")
    return frozenset(named.replace("Intercept", "(intercept)").split(":"))


def oracle(formula, frame, **fit):
    spelt = re.sub(r"\b(log|sqrt)\(", r"np.\1(", formula)
    return smf.wls(spelt, frame.to_pandas(), weights=frame["w"].to_numpy()).fit(**fit)


def assert_equals_oracle(model, theirs):
    ours = model.filter(pl.col("status") != "reference")
    names = [our_name(name.replace("np.", "")) for name in theirs.params.index]
    order = [[frozenset(term.split(":")) for term in ours["term"]].index(name) for name in names]
    assert len(ours) == len(names)
    assert_allclose(ours["estimate"][order], theirs.params, rtol=1e-6, atol=1e-8)
    assert_allclose(ours["std_error"][order], theirs.bse, rtol=1e-6)


@settings(max_examples=25)
@given(formula=formulas(), errors=st.sampled_from(["classical", "hc3"]))
def test_random_formulas_equal_statsmodels(front, formula, errors):
    frame = table()
    theirs = oracle(formula, frame, cov_type={"classical": "nonrobust", "hc3": "HC3"}[errors])
    model = front.ols(frame, formula, weights="w", errors=errors)
    if np.linalg.matrix_rank(theirs.model.exog) == len(theirs.params):
        assert_equals_oracle(model, theirs)
    else:  # as sqrt(p):sqrt(p) and p would be
        assert "aliased" in model["status"]


@pytest.mark.parametrize("formula", ["y ~ (x + a + z)**2 - x:z", "y ~ a:b", "y ~ x:a + x:b", "y ~ a:b:C(k) - 1"])  # fmt: skip
def test_operators(sql, formula):
    frame = table()
    theirs = oracle(formula, frame, cov_type="cluster", cov_kwds={"groups": frame["g"].to_numpy()})
    assert_equals_oracle(sql.ols(frame, formula, weights="w", cluster="g"), theirs)


def test_the_dot_names_and_references(front):
    frame = table().rename({"x": "my `x`", "z": "Sepal.Length"}).drop("p")
    formula = "log(y) ~ (. - g - a - k) + C(a, reference='s'):`my ``x``` + C(k, reference=2)"
    model = front.ols(frame, formula, weights="w", by="b")
    assert model.filter(b="u")["term"].to_list() == [
        "(intercept)", "my `x`", "Sepal.Length", "k=1", "k=2", "k=3",
        "a=n:my `x`", "a=s:my `x`", "a=w:my `x`",
    ]  # fmt: skip
    assert set(model.filter(status="reference")["term"]) == {"k=2", "a=s:my `x`"}
    assert set(model["response"]) == {"log(y)"}
    tilde = frame.rename({"y": "a~b"})
    assert_same(front.ols(tilde, "`a~b`"), front.ols(frame, "y"))


def by_hand(frame, fill):
    x = pl.col("x").fill_null(fill)
    cells = {f"x:a={level}": x * (pl.col("a") == level) for level in "nsw"}
    crossed = {f"a={a}:b={b}": (pl.col("a") == a) & (pl.col("b") == b) for a in "nsw" for b in "uv"}
    return frame.select("y", "g", x, **cells, **crossed)


@pytest.mark.parametrize("name", ["ridge", "lasso", "group_lasso"])
def test_penalised_models_keep_every_cell_and_impute_a_number_once(front, name):
    frame = table().with_columns(x=pl.when(pl.col("z") < 1).then("x"))
    dummies = by_hand(frame, frame["x"].mean()).drop("g")
    groups = (
        {"groups": [dummies.columns[2:5], dummies.columns[5:]]} if name == "group_lasso" else {}
    )
    found = getattr(front, name)(
        frame, "y ~ x + x:a + a:b", 0.05, missing="impute", standardize=True
    )
    expected = getattr(duckreg, name)(dummies, "y", 0.05, standardize=True, **groups)
    assert_same(found["term", "estimate", "r2"], expected["term", "estimate", "r2"])


def test_folds_learn_their_own_fills():
    frame = table().with_columns(x=pl.when(pl.col("z") < 1).then("x"))
    path = duckreg.ridge_path(
        frame, "y ~ x + x:a + a:b", penalties=3, fold_column="g", missing="impute"
    )
    squares = 0
    for fold in range(9):
        rows = by_hand(frame, frame.filter(pl.col("g") != fold)["x"].mean())
        model = duckreg.ridge(rows.filter(pl.col("g") != fold), "y", 3, exclude="g")
        held = duckreg.predict(rows.filter(g=fold), model)
        squares += ((held["y"] - held["prediction"]) ** 2).sum()
    assert path["cv_mse"][0] == pytest.approx(squares / len(frame))


def test_a_level_whose_number_is_always_zero_is_still_a_level():
    frame = table().with_columns(x=pl.col("x") * (pl.col("a") != "n"))
    model = duckreg.ols(frame, "y ~ x + x:a")
    assert model["status"].to_list() == ["ok", "ok", "reference", "ok", "aliased"]


def test_an_offset_is_subtracted(front):
    frame = table().with_columns(rest=pl.col("y") - pl.col("z"))
    expected = estimates(duckreg.ols(frame, "rest", features="x"))
    assert_allclose(estimates(front.ols(frame, "y ~ x + offset(z)")), expected)
    assert_allclose(estimates(front.ols(frame, "y", features="x", offset="z")), expected)


def test_moments_and_dask_take_formulas(tmp_path):
    import dask.dataframe as dd

    frame, formula = table().sort("a"), "log(y) ~ x * a + a:b:z + b:C(k)"
    duckreg.moments(frame[:100], formula, fold_column="g").save(tmp_path / "m")
    both = duckreg.moments(frame[100:], formula, fold_column="g") + duckreg.Moments.load(
        tmp_path / "m"
    )
    spread = dd.from_pandas(frame.to_pandas(), npartitions=3)
    assert_same(duckreg.ols(both, formula), duckreg.ols(frame, formula))
    assert_same(duckreg.ols(spread, formula, cluster="g"), duckreg.ols(frame, formula, cluster="g"))
    options = {"fold_column": "g", "penalties": [0.1, 0.01], "penalty_factors": {"x:a": 2}}
    assert_same(
        duckreg.lasso_cv(both, formula, **options), duckreg.lasso_cv(frame, formula, **options)
    )
    assert_same(duckreg.ridge_cv(spread, formula), duckreg.ridge_cv(frame, formula))
    with pytest.raises(duckreg.DuckregError, match="made with target"):
        duckreg.ols(both, "log(y) ~ x")


def test_gaps_and_dates():
    frame = messy(0).with_columns(day=pl.int_range(pl.len()).cast(pl.Date))
    theirs = smf.ols(
        "y ~ a * c + np.sqrt(t)", frame.with_columns(t=pl.col("day").cast(int)).to_pandas()
    ).fit()
    model = duckreg.ols(frame, "y ~ a * c + sqrt(day)")
    assert (model["n_obs"][0], model["r2"][0]) == (theirs.nobs, pytest.approx(theirs.rsquared))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ __import__('os')", "'__import__' cannot be called"),
        ("y ~ x); DROP TABLE t; --", "an operator should come here"),
        pytest.param("y ~ " + "(" * 10_000 + "x" + ")" * 10_000, "nested over", id="brackets"),
        pytest.param("y ~ I(" + "-" * 10_000 + "x)", "over 200 operations", id="signs"),
        pytest.param("y ~ " + "*".join(f"I(x + {k})" for k in range(40)), "over 6 factors", id="product"),
        ("y ~ x**2", r"write I\(x \*\* 2\)"),
        ("y ~ xx", "formula: the source has no column 'xx'. Did you mean 'x'"),
        ("y ~ log(z)", r"log\(z\) is not a finite number where 'z' is -"),
        ("y ~ I(1 / (k - 2))", "where 'k' is 2"),
        ("y ~ log(a)", "must be a number"),
        ("y ~ C(a, reference='north')", "no level 'north'"),
        ("y ~ x | a ^ k", "only columns can be absorbed"),
        ("y ~ x | a | z ~ k", "instrumental variables"),
        ("y ~ x | z ~ k", "instrumental variables"),
        ("y ~ factor(k)", r"a category is written C\("),
        ("y ~ 1", "No features"),
        ("y ~ y + x", "is the target"),
    ],
)  # fmt: skip
def test_refusals(front, formula, message):
    with front.refuses(message):
        front.ols(table(rows=30), formula)


PIECES = [*"~+-*:()|.,=`'\"/^ 01", "**", "x", "a", "y", "C(", "I(", "log(", "offset(", "1e999", "é", "\0", "reference"]  # fmt: skip


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_is_read_or_refused(pieces):
    try:
        formula = read_target("y ~ " + "".join(pieces))
    except duckreg.DuckregError as error:
        assert "formula" in str(error)
    else:
        names = {factor.name for product in formula.products(str, ["x"]) for factor in product}
        assert bool(names) <= (formula.has_dot or len(formula.named) > 0)


def operations(operands):
    return st.sampled_from(sorted(OPERATORS)).flatmap(
        lambda name: st.tuples(*[operands] * OPERATORS[name].spelling.count("{}")).map(lambda own: Operation(name, own))
    )  # fmt: skip


@settings(max_examples=300)
@given(st.recursive(st.text(max_size=3) | st.floats(0, 1e30).map(abs), operations, max_leaves=6))
def test_arithmetic_is_read_back_as_it_was_spelt(expression):
    assert parse_arithmetic(spelt(expression)) == expression


@pytest.mark.parametrize(
    "right", ["(a + b + c) * g", "I(a / 9) + I(b / 9) + I(c / 9)", "(a + b + c):x"]
)
def test_terms_keep_the_rounding_of_floats(right, tmp_path):
    a, b, x, y = np.random.default_rng(0).normal(20, 5, (4, 200))
    frame = pl.DataFrame({"a": a, "b": b, "c": a + b, "x": x, "y": y, "g": ["p", "q"] * 100})
    narrow, formula = frame.cast(dict.fromkeys("abc", pl.Float32)), f"y ~ {right}"
    duckreg.moments(narrow[100:], formula).save(tmp_path / "part")
    parts = duckreg.moments(frame[:100], formula) + duckreg.Moments.load(tmp_path / "part")
    expected = duckreg.ols(frame, formula)["status"].to_list()
    assert "aliased" in expected
    assert [duckreg.ols(own, formula)["status"].to_list() for own in (narrow, parts)] == [
        expected
    ] * 2


def test_the_powers_of_a_float_are_told_apart():
    frame = pl.DataFrame({"year": np.arange(70) % 7 + 1982, "y": np.sin(np.arange(70))})
    formula = "y ~ year + I(year ** 2) + I(year * year * year)"
    assert_same(duckreg.ols(frame.cast({"year": pl.Float32}), formula), duckreg.ols(frame, formula))


def test_a_row_of_weight_zero_may_hold_anything(front):
    frame = messy(0, gaps=0).with_columns(a=pl.col("a").abs() * (pl.col("w") > 0))
    formula = "y ~ log(a) * c"
    fitted = front.ols(frame, formula, weights="w", missing="error")
    expected = front.ols(frame.filter(pl.col("w") > 0), formula, weights="w")
    assert_same(fitted, expected, ignore=["n_dropped"])


def test_terms_and_levels_are_found_however_they_are_written():
    frame = messy(0).with_columns(pl.col("c").replace("w", ""))
    fitted = duckreg.ols(frame, "y ~ C(c, reference='')")
    assert fitted.filter(status="reference")["level"].to_list() == [""]
    fits = [duckreg.lasso(frame, "y ~ a * c", 9, penalty_factors={t: 0}) for t in ("a:c", "c:a")]
    assert_same(*fits)
    assert_same(
        duckreg.vif(duckreg.moments(frame, "y ~ a + b")),
        duckreg.vif(frame.drop_nulls("y").select("a", "b")),
    )
