"""Raw pointers inside DuckDB: every form of vector, any number of threads, and every way to stop."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, connect, in_new_process, messy
from numpy.testing import assert_allclose

import duckreg
from duckreg.frontends.sql import feeding, running

TYPES = [
    "BOOLEAN", "TINYINT", "UTINYINT", "SMALLINT", "USMALLINT", "INTEGER", "UINTEGER", "BIGINT",
    "UBIGINT", "HUGEINT", "UHUGEINT", "FLOAT", "DOUBLE", "DECIMAL(4, 1)", "DECIMAL(9, 2)",
    "DECIMAL(18, 3)", "DECIMAL(38, 10)",
]  # fmt: skip
TIMES = ["DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMPTZ"]
VALUES = [
    *(f"k::{kind}" for kind in TYPES),
    *(f"(DATE '2020-01-01' + k::INT)::{kind}" for kind in TIMES),
    "'level ' || k", "repeat('a long level ', 2) || k", "['z', 'y', 'x', 'w'][k + 1]::ENUM('w', 'x', 'y', 'z')",
    "TIME '01:00' + INTERVAL (k) HOUR", "INTERVAL (k) DAY", "('b' || k)::BLOB", "[k, 1]", "{'a': k}",
    "('00000000-0000-0000-0000-00000000000' || k)::UUID",
]  # fmt: skip


@pytest.fixture
def native(lanes):
    with connect() as connection:
        yield connection
    assert lanes and "ArrowLane" not in lanes


@pytest.mark.parametrize("value", VALUES)
def test_every_type_in_every_role_as_through_arrow(native, value):
    native.execute(f"""CREATE TABLE t AS
        SELECT if(range % 101 = 7, NULL, {value}) AS v, sin(range) AS x, k + x + cos(7 * range) AS y
        FROM (SELECT range, hash(range) % 4 AS h, h::INT AS k FROM range(9000))""")
    exported = native.table("t").to_arrow_table()
    calls = [
        ("ols_fit", "ols", "categorical := 'v'", {"categorical": "v"}),
        ("ols_fit", "ols", "cluster := 'v'", {"cluster": "v"}),
        ("ols_fit", "ols", "by := 'v'", {"by": "v"}),
        ("ridge_cv", "ridge_cv", "fold_column := 'v', n_penalties := 2", {"fold_column": "v", "n_penalties": 2}),
    ]  # fmt: skip
    if value.split("::")[-1] in TYPES + TIMES:
        calls.append(("ols_fit", "ols", "intercept := true", {}))
    if value.split("::")[-1] in TYPES:
        calls.append(("ols_fit", "ols", "weights := 'v'", {"weights": "v"}))
    for sql_name, name, spelt, options in calls:
        expected = getattr(duckreg, name)(exported, "y", **options)
        native.execute(f"CREATE OR REPLACE TABLE model AS FROM {sql_name}(t, 'y', {spelt})")
        shown = expected.columns[expected.get_column_index("term") :]
        assert_same(native.table("model").select(*shown).pl(), expected.select(shown))
        predicted = native.sql("SELECT prediction FROM linear_predict(t, model)").pl()
        assert_same(predicted, duckreg.predict(exported, expected).select("prediction"))


FORMS = {
    "constant": "SELECT 3.5::DOUBLE AS a, 'one' AS c, x, y FROM t",
    "constant NULL": "SELECT NULL::DOUBLE AS a, NULL::VARCHAR AS c, x, y FROM t",
    "constant in places": "FROM t UNION ALL SELECT 2, 'one', x, y FROM t UNION ALL SELECT NULL, NULL, x, y FROM t",
    "sequence": "SELECT range AS a, 'one' AS c, sin(range) AS x, cos(range) AS y FROM range(9000)",
    "filtered": "FROM t WHERE x > 0.3",
    "joined": "SELECT s.a, s.c, x, y FROM t JOIN (SELECT DISTINCT ON (a) a, c FROM t ORDER BY a, c) s USING (a)",
    "crossed": "SELECT a, c, x, y FROM (SELECT x, y FROM t), (VALUES (1, 'p'), (NULL, 'q'), (4, NULL)) v(a, c)",
    "unnested": "SELECT unnest([a, NULL, 2 * a]) AS a, c, x, y FROM t",
    "fields of a NULL struct": "SELECT s.a, s.c, x, y FROM (SELECT if(x > 0.9, NULL, {'a': a, 'c': c}) AS s, x, y FROM t)",
    "a few rows at a time": "FROM t WHERE hash(x) % 300 = 0",
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("features", [["a", "x"], ["a", "c", "x"]])
def test_every_form_of_vector(native, lanes, form, features):
    native.execute("""CREATE TABLE t AS SELECT nullif(range % 5, 4) AS a, nullif('c' || range % 3, 'c2') AS c,
        sin(range) AS x, cos(range) + range % 5 AS y FROM range(9000)""")
    rows = native.sql(FORMS[form]).pl()
    expected = duckreg.ridge(rows, "y", 1, features=features, missing="impute")
    fit = "FROM ridge_fit(?, 'y', 1, ?, missing := 'impute')"
    assert_same(native.sql(fit, params=[FORMS[form], features]).pl(), expected)
    assert lanes == {"CopyingLane" if "c" in features else "SummingLane"}
    native.register("model", expected.to_arrow())
    found = native.sql("FROM linear_predict(?, model)", params=[FORMS[form]]).pl()
    assert_same(found, duckreg.predict(found.drop("prediction"), expected))


@pytest.fixture(scope="module")
def large():
    frame = messy(0, 700_000).with_row_index("row")
    calls = {
        "ols_fit(t, 'y', ['a', 'b'], weights := 'w')": frame.regreg.ols("y", features=["a", "b"], weights="w"),
        "ols_fit(t, 'y', ['a', 'c'], \"by\" := 'g', cluster := 'w')": frame.regreg.ols("y", features=["a", "c"], by="g", cluster="w"),
        "lasso_cv(t, 'y', ['a', 'b', 'c'], n_penalties := 4, missing := 'impute')": frame.regreg.lasso_cv("y", features=["a", "b", "c"], n_penalties=4, missing="impute"),
        "corr_matrix(t)": frame.regreg.corr_matrix(),
    }  # fmt: skip
    return frame, calls


@pytest.mark.parametrize("threads", [1, 3, 32])
def test_any_number_of_threads(monkeypatch, native, large, threads):
    frame, calls = large
    busy, gather = [], feeding.Feeding.gather

    def spy(self):
        busy.append(len(self.readers))
        return gather(self)

    monkeypatch.setattr(feeding.Feeding, "gather", spy)
    native.from_arrow(frame.to_arrow()).create("t")
    native.execute(f"SET threads = {threads}")
    for call, expected in calls.items():
        assert_same(native.sql(f"FROM {call}").pl(), expected)
    assert min(threads, 2) <= max(busy) <= threads
    for model in list(calls.values())[:2]:
        native.register("model", model.to_arrow())
        assert_same(native.sql("FROM linear_predict(t, model)").pl(), frame.regreg.predict(model))
        assert_same(
            native.sql("FROM linear_score(t, 'y', model)").pl(), frame.regreg.score("y", model)
        )
    assert_same(duckreg.corr_matrix(native.table("t")), calls["corr_matrix(t)"])


@pytest.mark.parametrize("threads", [1, 8])
def test_failures_in_mid_scan_and_early_ends(native, threads):
    native.execute(f"""SET threads = {threads};
        CREATE TABLE t AS SELECT range::DOUBLE AS x, 'c' || range % 2 AS c, 2 * x AS y FROM range(900000);
        CREATE TABLE numbers AS FROM ols_fit(t, 'y', 'x'); CREATE TABLE levels AS FROM ols_fit(t, 'y')""")
    for spoilt, message in [("'inf'::DOUBLE", "infinity"), ("error('theirs')", "theirs")]:
        source = f"SELECT * REPLACE (if(x = 500000, {spoilt}, x) AS x) FROM t"
        for call in (
            "ols_fit(?, 'y', 'x')",
            "ols_fit(?, 'y')",
            "linear_predict(?, numbers)",
            "linear_predict(?, levels)",
        ):
            with pytest.raises(duckdb.Error, match=message):
                native.execute(f"FROM {call}", [source]).fetchall()
    for model in ("numbers", "levels"):
        first = native.sql(f"SELECT prediction FROM linear_predict(t, {model}) LIMIT 3")
        assert_allclose(np.ravel(first.fetchall()), [0, 2, 4], atol=1e-8)
        assert native.execute(f"FROM linear_predict(t, {model})").fetchone()[0] == 0
        native.abort()
    assert native.sql("SELECT max(n_obs) FROM ols_fit(t, 'y')").fetchall() == [(900000,)]
    assert not any(entry.call for entry in running.entries.values() if entry.source == "t")


def test_many_calls_in_one_query_share_the_tickets(native):
    native.execute("""CREATE TABLE t0 AS SELECT range::DOUBLE AS x, x + 1 AS y FROM range(9000);
        CREATE TABLE model AS FROM ols_fit(t0, 'y')""")
    steps = (
        f"t{k + 1} AS (SELECT prediction AS x FROM linear_predict(t{k}, model))" for k in range(11)
    )
    found = native.sql(f"WITH {', '.join(steps)} FROM t11").pl()
    assert_allclose(found["x"], np.arange(9000) + 11, atol=1e-8)


def test_interrupts_and_closing_in_mid_scan(tmp_path):
    script = """
        con = duckreg.register(duckdb.connect(config={"threads": 4}))
        con.execute("CREATE TABLE model AS FROM ols_fit('SELECT range AS x, range AS y FROM range(9)', 'y')")
        many = " UNION ALL ".join([ENDLESS] * 4)
        text = "SELECT *, 'c' || x % 3 AS c FROM (" + many + ")"
        con.execute("FROM ols_fit(?, 'y')", [text + " LIMIT 9"]).fetchall(), con.sql("FROM linear_predict('SELECT 1 AS x', model)").pl()
        for query, source in [("FROM ols_fit(?, 'y')", many), ("FROM ols_fit(?, 'y')", text), ("SELECT sum(prediction) FROM linear_predict(?, model)", many)]:
            for delay in (0.1, 0.2):
                threading.Timer(delay, con.interrupt).start()
                try:
                    con.execute(query, [source]).fetchall()
                except duckdb.InterruptException:
                    print(con.sql("SELECT count(*) FROM ols_fit(model, 'estimate', 'n_obs')").fetchall()[0][0])
        cursor = duckreg.register(con.cursor())
        cursor.execute("FROM linear_predict(?, model)", [many]).fetchmany(5000)
        con.close(); del cursor; gc.collect()
        print("closed")
    """
    assert in_new_process(script, tmp_path) == ["2"] * 6 + ["closed"]


def test_a_program_that_does_not_use_duckreg(tmp_path):
    script = f"""
        import os, subprocess, sys, duckdb
        from concurrent.futures import ThreadPoolExecutor
        before = duckdb.connect()
        import duckreg
        native = "SELECT count(*) FROM duckdb_functions() WHERE function_name = '__duckreg_feed' AND function_type = 'aggregate'"
        with ThreadPoolExecutor(8) as pool:
            print(*set(pool.map(lambda _: duckdb.connect().sql(native).fetchall()[0][0], range(16))))
        path = {str(tmp_path / "db")!r}
        with duckdb.connect(path) as con:
            con.execute("CREATE TABLE t AS SELECT range AS x, 2 * x AS y FROM range(9)")
        print(any(name in sys.modules for name in ("torch", "numba")))
        fit = "SELECT round(max(estimate)) FROM ols_fit(t, 'y')"
        with duckreg.register(duckdb.connect(path)) as con:
            print(con.sql(fit).fetchall()[0][0])
        other = f"import duckdb; print(duckdb.connect({{path!r}}).sql('SELECT count(*) FROM t').fetchall()[0][0])"
        print(subprocess.run([sys.executable, "-c", other], capture_output=True, text=True).stdout)
        duckreg.register(before).execute(f"ATTACH '{{path}}' AS d; USE d")
        print(before.sql(native).fetchall()[0][0], before.sql(fit).fetchall()[0][0])
        print(round(duckreg.ols(before.table("t"), "y")["estimate"][1]))
    """
    assert in_new_process(script, tmp_path, prelude="") == [
        "1",
        "False",
        "2.0",
        "9",
        "0",
        "2.0",
        "2",
    ]


def test_a_forked_child_fits_and_keeps_its_ctrl_c(tmp_path):
    script = """
        import warnings
        warnings.simplefilter("ignore")
        count = lambda con, rows: con.execute("SELECT n_obs FROM ols_fit(?, 'y')", [f"SELECT range AS x, random() AS y FROM range({rows})"]).fetchall()[0][0]
        con = duckreg.register(duckdb.connect())
        count(con, 9)
        if (child := os.fork()) == 0:
            try:
                print(count(duckreg.register(duckdb.connect()), 9), flush=True)
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(60)
            except KeyboardInterrupt:
                print("child", flush=True)
            os._exit(0)
        def rows():
            os.waitpid(child, 0)
            yield from table(9000, 2).to_batches(100)
        stream = pa.RecordBatchReader.from_batches(table(1, 2).schema, rows())
        print(con.sql("SELECT n_obs FROM ols_fit(stream, 'x0')").fetchall()[0][0])
    """
    assert in_new_process(script, tmp_path) == ["9", "child", "9000"]


def test_the_plan_of_a_small_fit_expects_few_rows(native):
    """DuckDB's progress bar goes by these estimates."""
    native.execute("CREATE TABLE t AS SELECT range AS x, x * x AS y FROM range(9)")
    assert native.sql("SELECT count(*) FROM lasso_cv(t, 'y', folds := 3)").fetchall() == [(2,)]
    ((_, plan),) = native.sql("EXPLAIN (FORMAT json) FROM lasso_cv(t, 'y')").fetchall()
    sizes = pl.Series([plan]).str.extract_all(r'Cardinality": "?\d+')[0].str.extract(r"(\d+)")
    assert 0 < sizes.cast(pl.Int64).max() < 1000


def test_a_relation_on_an_older_database_goes_through_arrow(lanes):
    rows = pa.table({"x": [1, 2, 3], "y": [2, 4, 6]})
    for route, expected in [("python", set()), ("native", {"SummingLane"})]:
        with connect(route) as con:
            assert duckreg.ols(con.from_arrow(rows), "y")["estimate"][1] == pytest.approx(2)
        assert lanes == expected
