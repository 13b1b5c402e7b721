"""Intervals and tests, from what `covariance` stores."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from helpers import SqlFront, assert_same, messy
from numpy.testing import assert_allclose

import duckreg

FORMULA = "y ~ a * c + I(b ** 2)"
ERRORS = {
    "classical": ({}, lambda rows: {}),
    "hc3": ({"errors": "hc3"}, lambda rows: {"cov_type": "HC3"}),
    "cluster": ({"cluster": "w"}, lambda rows: {"cov_type": "cluster", "cov_kwds": {"groups": rows["w"].to_numpy()}}),
}  # fmt: skip


def oracle(rows, errors):
    return smf.ols(FORMULA, rows.to_pandas()).fit(use_t=True, **ERRORS[errors][1](rows))


@pytest.mark.parametrize("errors", ERRORS)
def test_intervals_equal_statsmodels(front, errors):
    frame, new = messy(0, gaps=0), messy(1, 40, gaps=0)
    model = duckreg.ols(frame, FORMULA, by="g", covariance=True, **ERRORS[errors][0])
    fitted = oracle(frame.filter(g=1), errors)
    theirs = fitted.get_prediction(new.filter(g=1).to_pandas())
    if errors == "cluster":  # statsmodels counts clusters for its coefficients, but not here
        theirs.dist_args = (fitted.df_resid_inference,)
    for kind in "confidence", "prediction":
        found = front.predict(new, model, interval=kind, confidence=0.8, output="p")
        assert found.columns == [*new.columns, "p", "p_low", "p_high"]
        expected = theirs.conf_int(obs=kind == "prediction", alpha=0.2)
        assert_allclose(found.filter(g=1)["p_low", "p_high"], expected, rtol=1e-7)


def test_intervals_of_many_rows_with_gaps_and_an_aliased_term(con):
    frame = messy(0).with_columns(twice=2 * pl.col("a"))
    new = messy(1, 40_000).with_columns(twice=2 * pl.col("a"))
    model = duckreg.ols(frame, "y ~ a + twice + c", covariance=True)
    theirs = smf.ols("y ~ a + c", frame.to_pandas()).fit()
    found = duckreg.predict(new, model, interval="confidence")
    assert_same(SqlFront(con).predict(new, model, interval="confidence"), found)
    assert found["prediction_low"].is_null().equals(found["prediction"].is_null())
    known = found.drop_nulls("prediction")
    assert_allclose(known[:, -2:], theirs.get_prediction(known.to_pandas()).conf_int(), atol=1e-9)


def test_intervals_survive_large_offsets():
    frame = messy(0, gaps=0).with_columns(pl.col("a").round())
    far = frame.with_columns(pl.col("a") + 1e9)
    found = [duckreg.predict(own, duckreg.ols(own, "y", covariance=True), interval="confidence") for own in (frame, far)]  # fmt: skip
    assert_allclose(*(own["prediction_high"] - own["prediction_low"] for own in found), rtol=1e-5)


HYPOTHESES = {
    "`c=n` = `c=s`": "c[T.n] = c[T.s]",
    "2 * (a + `a:c=w` / 4) - 1 = 3": "2 * a + 0.5 * a:c[T.w] = 4",
    "I(b ** 2) + `c=e` = -(intercept)": "I(b ** 2) + Intercept = 0",
}


@pytest.mark.parametrize("errors", ERRORS)
def test_tests_equal_statsmodels(front, errors):
    frame = messy(0, gaps=0).with_columns(g=pl.date(2024, pl.col("g") + 1, 1))
    model = duckreg.ols(frame, FORMULA, by="g", covariance=True, **ERRORS[errors][0])
    found = front.wald_test(model.reverse(), list(HYPOTHESES), confidence=0.9)
    assert found["hypothesis"].to_list() == [*HYPOTHESES, "(joint)"] * 3
    assert found["g"].equals(frame["g"].unique().sort().gather(np.arange(12) // 4))
    theirs = oracle(frame.filter(g=found["g"][0]), errors)
    each, joint = (test(list(HYPOTHESES.values())) for test in (theirs.t_test, theirs.f_test))
    shift = np.array([0, 4, 0])
    expected = np.c_[each.effect - shift, each.sd, each.tvalue, each.pvalue, each.conf_int(0.1) - shift[:, None]]  # fmt: skip
    assert_allclose(found[:3, 2:], expected, rtol=1e-6)
    assert found.row(3)[2:] == pytest.approx((None, None, joint.fvalue, joint.pvalue, None, None))


def test_what_cannot_be_tested_is_null(con):
    frame = messy(0, gaps=0).with_columns(twice=2 * pl.col("a"))
    model = duckreg.ols(frame, "y ~ a + twice + b + c", covariance=True)

    def p_values(*hypotheses, model=model):
        return SqlFront(con).wald_test(model, list(hypotheses))["p_value"].to_list()

    assert p_values("twice = 0", "`c=e` = 1", "a = 2")[:2] == [None, None]
    assert p_values("twice = 0", "a = 2")[-1] is None
    # A hypothesis that follows from others adds nothing, and one that contradicts them has no test.
    both = p_values("a = 2", "b = -0.3")[-1]
    assert p_values("a = 2", "b = -0.3", "a + b = 1.7")[-1] == pytest.approx(both)
    assert p_values("a = 2", "a = 3")[-1] is None
    few = duckreg.ols(frame, "y ~ a + b + c", covariance=True, cluster="g")
    assert [p is None for p in p_values("a", "b", "`c=n`", model=few)] == [False] * 3 + [True]


def test_a_model_in_a_csv_file(con, tmp_path):
    con.register("rows", messy(0).to_arrow())
    fit = f"FROM ols_fit(rows, '{FORMULA}', covariance := true)"
    con.execute(f"CREATE TABLE model AS {fit}; COPY model TO '{tmp_path}/model.csv'")
    for call in "linear_test({}, 'a = 2')", "linear_predict(rows, {}, interval := 'prediction')":
        assert_same(*(con.sql("FROM " + call.format(m)).pl() for m in ("model", f"'{tmp_path}/model.csv'")))  # fmt: skip


def test_refusals(front):
    frame = messy(0)
    model = duckreg.ols(frame, FORMULA, covariance=True)
    for hypotheses, message in [
        ("c=n", "names 'c', which is no term .* backticks"),
        ("a * `c=n` = 0", "not linear"),
        ("a - a = 1", "says nothing"),
        ("a / 0 = 1", "not finite"),
        ("a = 0; DROP TABLE t", "an operator should come here"),
        ([], "needs"),
    ]:
        with front.refuses(message):
            front.wald_test(model, hypotheses)
    with front.refuses("lacks the columns 'term'"):
        front.wald_test(frame, "a = 0")
    with front.refuses("covariance := true"):
        front.wald_test(duckreg.ols(frame, "y"), "a = 0")
    with front.refuses("covariance := true"):
        front.predict(frame, duckreg.ridge(frame, "y", 1), interval="confidence")
    with front.refuses("already has a column 'prediction_high'"):
        front.predict(frame.with_columns(prediction_high=0), model, interval="confidence")
