"""The kernel that predicts on DuckDB's vectors, against the same model applied to Arrow."""

import duckdb
import pytest
from helpers import assert_same, connect

import duckreg
from duckreg.frontends.sql.native import predictors

VECTORS = 12


@pytest.fixture
def con():
    with connect() as connection:
        connection.execute(f"""CREATE TABLE t AS SELECT
            if(range % 53 = 0, NULL, sin(range)) AS x, (2 + range % 7)::DECIMAL(4, 1) AS z,
            cos(3 * range) AS u, (range % 11)::INT AS v, DATE '2020-01-01' + (range % 90)::INT AS d,
            if(range % 61 = 0, NULL, (hash(range) % 3)::TINYINT) AS k, range % 5 < 2 AS flag,
            ['', 'short', 'a long level, the 1st', 'a long level, the 2nd', NULL][1 + range % 13 % 5] AS c,
            cos(range) + z / 9 AS y, (hash(range, 1) % 4)::INT AS n
            FROM range({VECTORS * 2048})""")
        yield connection


@pytest.fixture
def in_python(monkeypatch):
    """The vectors that the kernel could not predict."""
    written, write = [], predictors._write
    monkeypatch.setattr(predictors, "_write", lambda *given: (written.append(1), write(*given)))
    return written


def assert_as_through_arrow(con, fit, source="FROM t"):
    con.execute(f"CREATE OR REPLACE TABLE model AS FROM {fit}")
    found = con.sql(f"SELECT prediction FROM linear_predict($${source}$$, model)").pl()
    expected = duckreg.predict(con.sql(source).to_arrow_table(), con.table("model"))
    assert found["prediction"].null_count() < len(found)
    assert_same(found, expected.select("prediction"))


@pytest.mark.parametrize(
    "fit",
    [
        "ols_fit(t, 'y ~ x + z + u + v + d', by := ['k', 'c', 'flag'])",
        "ridge_fit(t, 'y ~ x * c + c:flag + z', 1, missing := 'impute', by := 'k')",
        "ols_fit(t, 'y ~ log(z):c + I(x ** 2) + I(z ** 0.5 / (1 + exp(-u))) + sqrt(abs(x - u)) + log1p(v)')",
        "ols_fit(t, 'y ~ c')",
        "logistic_fit(t, 'flag ~ x + c')",
        "poisson_fit(t, 'n ~ x:u + offset(log(z))')",
    ],
)  # fmt: skip
def test_keys_levels_formulas_and_families_need_no_python(con, in_python, fit):
    assert_as_through_arrow(con, fit)
    assert not in_python


@pytest.mark.parametrize("repeats", [0, 3, 100])
def test_more_strangers_than_a_memo_holds(con, repeats):
    stranger = f"repeat('stranger', {repeats}) || 'n' || rowid"
    source = f"SELECT * REPLACE (if(v < 2, c, {stranger}) AS c) FROM t"
    assert_as_through_arrow(con, "ridge_fit(t, 'y ~ x + c', 1)", source)
    assert_as_through_arrow(con, "ols_fit(t, 'y ~ x', by := 'c')", source)


@pytest.mark.parametrize(
    ("formula", "value", "message"),
    [
        ("y ~ x + v + u + z + n", "'inf'", "'u' holds infinity"),
        ("y ~ u:c", "'-inf'", "'u' holds infinity"),
        ("y ~ I(1 / exp(u))", "1000", "not a finite number where 'u' is 1000"),
        ("y ~ log(2 + u)", "-3", "not a finite number where 'u' is -3"),
    ],
)
@pytest.mark.parametrize("by", [None, "k"])
def test_a_fault_in_a_late_vector_is_named(con, formula, value, message, by):
    con.execute("CREATE TABLE model AS FROM ols_fit(t, ?, by := ?)", [formula, by])
    con.execute(f"UPDATE t SET u = {value} WHERE rowid = 20000")
    with pytest.raises(duckdb.Error, match=message):
        con.sql("FROM linear_predict(t, model)").fetchall()
