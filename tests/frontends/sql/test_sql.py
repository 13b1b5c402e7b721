"""What is particular to the table functions: what they see, and what they leave behind."""

import datetime
import gc
import io
import uuid

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import assert_same, connect, frame_of, messy, open_database, problem
from numpy.testing import assert_allclose

import duckreg
from duckreg.frontends.sql import running

LINE = "SELECT range AS x, 3 * range + 2 AS y FROM range(10)"


def slope(con, source, before="", **settings):
    query = f"{before} SELECT estimate FROM ols_fit({source}, 'Y') WHERE term = 'x'"
    return con.sql(query, **settings).fetchall()[0][0]


@pytest.mark.parametrize(
    "source",
    [
        "t", "'t'", "T", "main.t", "'memory.main.t'", '"odd name"', "'odd name'", "'\"a.b\"'", "other.t",
        "v", "temporary", "'SELECT x, y FROM t'", "'from t;'", "'/* why */ (WITH c AS (FROM t) FROM c)'",
        "'-- note\nFROM t'", "'query_table(''t'')'", "result", "keys", "source",
    ],
)  # fmt: skip
def test_ways_to_name_a_source(con, source):
    con.execute("CREATE SCHEMA other")
    for name in ("t", '"odd name"', '"a.b"', "other.t", "result", "keys", "source"):
        con.execute(f"CREATE TABLE {name} AS {LINE}")
    con.execute('CREATE VIEW v AS FROM t; CREATE TEMP TABLE "temporary" AS FROM t')
    assert slope(con, source) == pytest.approx(3)


def test_a_cte_hides_a_table(con):
    con.execute(f"CREATE TABLE t AS {LINE}")
    hidden = "WITH t AS (SELECT x, -y AS y FROM main.t)"
    assert slope(con, "t", hidden) == slope(con, "'FROM t'", hidden) == pytest.approx(-3)


def test_an_open_transaction_is_seen(con):
    con.execute(f"CREATE TABLE t AS {LINE}; BEGIN; UPDATE t SET y = 5 * x")
    assert slope(con, "t") == pytest.approx(5)
    con.execute("ROLLBACK")
    assert slope(con, "t") == pytest.approx(3)


def test_python_variables_files_and_globs(con, tmp_path):
    frame = con.sql(LINE).pl()
    assert con.sql("FROM ols_fit(frame, 'y')").pl()["estimate"][1] == pytest.approx(3)
    frame[:5].write_parquet(tmp_path / "it's 1.parquet")
    frame[5:].write_parquet(tmp_path / "it's 2.parquet")
    frame.write_csv(tmp_path / "rows.csv")
    for path in ("it's *.parquet", "rows.csv"):
        assert slope(con, "?", params=[str(tmp_path / path)]) == pytest.approx(3)


def test_prepared_statements_views_and_two_fits(con):
    con.execute(
        f"CREATE TABLE t AS {LINE}; PREPARE fit AS SELECT max(estimate) FROM ols_fit(t, 'y')"
    )
    con.execute("CREATE TEMP VIEW model AS FROM ols_fit(t, 'y')")
    for expected in (3, 6):
        assert con.execute("EXECUTE fit").fetchall()[0][0] == pytest.approx(expected)
        assert con.sql("FROM linear_score(t, 'y', model)").pl()["r2"][0] == pytest.approx(1)
        con.execute("UPDATE t SET y = 2 * y")
    both = con.sql(
        "SELECT a.estimate, b.estimate FROM ols_fit(t, 'y') a JOIN ols_fit(t, 'x') b USING (term)"
    )
    assert_allclose(both.fetchall(), [(8, -2 / 3)])
    nested = "WITH m AS (FROM ols_fit(t, 'y')), p AS (FROM linear_predict(t, m)) "
    assert con.sql(nested + "FROM ols_fit(p, 'prediction', 'x')").pl()["estimate"][
        1
    ] == pytest.approx(12)


def test_options_by_position_variable_and_any_case(con):
    con.execute(
        f"CREATE TABLE t AS SELECT *, x % 2 AS Grp, x * x AS z FROM ({LINE}); SET VARIABLE strength = 2.5"
    )
    named = con.sql("FROM ridge_fit(t, 'y', penalty := 2.5, features := ['x'], by := 'Grp')").pl()
    assert named.columns[0] == "Grp"
    assert_same(
        con.sql("FROM ridge_fit(t, 'Y', getvariable('strength'), 'X', by := grp)").pl(), named
    )
    freed = con.sql("FROM lasso_fit(t, 'y', 1e9, penalty_factors := {'X': 0})").pl()
    assert_allclose(freed["estimate"], [2, 3, 0, 0], atol=1e-12)


def test_a_source_cannot_write(con):
    con.execute(f"CREATE TABLE t AS {LINE}")
    for source in (
        "DELETE FROM t",
        "FROM t; DROP TABLE t",
        "WITH c AS (FROM t) DELETE FROM t",
        "t'); DROP TABLE t; --",
    ):
        with pytest.raises(duckdb.Error):
            slope(con, "?", params=[source])
    assert con.sql("SELECT count(*) FROM t").fetchall() == [(10,)]


def test_a_lateral_join_is_right_or_refused(con):
    con.execute(f"CREATE TABLE t AS {LINE}")
    con.execute("CREATE TABLE model AS FROM ols_fit('SELECT *, x % 2 AS g FROM t', 'y', by := 'g')")
    for call in (
        "ols_fit('FROM t WHERE x % 2 = o.k', 'y')",
        "ols_fit('FROM t WHERE o.k = 0', 'y')",
        "ols_fit('SELECT x, o.k * y AS y, x % 2 AS g FROM t', 'y', by := 'g')",
        "rolling_fit('SELECT *, x + 100 * o.k AS i FROM t', 'y', 'x', 'i', 3)",
        "linear_score('SELECT *, o.k AS g FROM t', 'y', model)",
        "linear_predict('SELECT *, o.k AS g FROM t', model)",
    ):
        apart = [
            (k, *row) for k in range(2) for row in con.sql(f"FROM {call.replace('o.k', str(k))}").fetchall()
        ] if "o.k = 0" not in call else None  # fmt: skip
        try:
            together = con.sql(f"FROM range(2) o(k), {call}").fetchall()
        except duckdb.Error as error:
            assert "lateral join" in str(error) or (apart is None and "no rows" in str(error))
        else:
            assert apart is not None and sorted(together) == sorted(apart), call
    with pytest.raises(duckdb.Error, match="lateral join"):
        con.sql("FROM range(2) o(k), ols_fit('FROM t WHERE x % 2 = o.k', 'y')").fetchall()
    assert len(con.sql("FROM range(2) o(k), ols_fit(t, 'y')").fetchall()) == 4


def test_correlated_queries(con):
    con.execute("CREATE TABLE t AS SELECT range AS x, range % 20 AS g, g * x AS y FROM range(200)")
    con.execute("CREATE TABLE model AS FROM ols_fit(t, 'y', by := 'g')")
    for value, call, expected in [
        ("estimate", "ols_fit(t, 'y', by := 'g') f WHERE term = 'x' AND", np.arange(20)),
        ("max(f.x)", "rolling_fit('SELECT *, x AS i FROM t', 'y', 'x', 'i', 3, by := 'g') f WHERE", np.arange(20)),
        ("max(prediction / x)", "linear_predict(t, model) f WHERE x > 0 AND", np.arange(20)),
        ("n_obs", "linear_score(t, 'y', model) f WHERE", np.full(20, 10)),
    ]:  # fmt: skip
        found = con.sql(
            f"SELECT (SELECT {value} FROM {call} f.g = k) FROM range(20) v(k) ORDER BY k"
        )
        assert_allclose(np.ravel(found.fetchall()), expected, atol=1e-9)
    with pytest.raises(duckdb.Error, match="lateral join"):
        con.sql(
            "FROM (VALUES (0), (1)) k(v), ols_fit('SELECT x, y FROM t WHERE g = v', 'y')"
        ).fetchall()


@pytest.mark.parametrize(
    "setting", ["", "PRAGMA disable_optimizer", "SET disabled_optimizers = 'expression_rewriter'"]
)
def test_plans_that_duckdb_copies_or_leaves_as_written(con, setting):
    con.execute(
        f"CREATE TABLE t AS SELECT range AS x, 3 * x AS y, x % 2 AS g FROM range(5000); {setting}"
    )
    con.execute("CREATE TABLE model AS FROM ols_fit(t, 'y', by := 'g')")
    for value, call, expected in [
        ("estimate", "ols_fit(t, 'y') WHERE term = 'x'", 3),
        ("prediction", "linear_predict(t, model) WHERE x = 1", 3),
        ("r2", "linear_score(t, 'y', model) WHERE g = 1", 1),
    ]:
        for hint in ["", "NOT MATERIALIZED"][: 1 + ("rewriter" not in setting)]:
            twice = (
                f"WITH c AS {hint} (FROM {call}) SELECT a.{value}, b.{value} FROM c a, c b LIMIT 5"
            )
            try:
                assert_allclose(con.sql(twice).fetchall(), [(expected, expected)])
            except duckdb.Error as error:
                assert hint and value == "r2" and "MATERIALIZED CTE" in str(error)


def test_rows_for_a_call_that_another_copy_has_ended():
    number = running.add(io.StringIO)
    with pytest.raises(duckreg.DuckregError, match="MATERIALIZED CTE"), running.using(number):
        raise running.Abandoned
    running.forget(number)


def test_vectors_of_equal_rows_count_in_full(con):
    con.execute(
        "CREATE TABLE t AS SELECT x, 2 * x AS y FROM range(3) a(x), range(200000) ORDER BY x"
    )
    for source, rows in {
        "t": 600_000,
        "'SELECT x, 2 * x AS y FROM range(3) a(x), range(5000)'": 15_000,
        "'SELECT 1 AS x, 2 AS y FROM range(5000)'": 5000,
    }.items():
        fit = con.sql(f"SELECT n_obs, estimate FROM ols_fit({source}, 'y', intercept := false)")
        assert fit.fetchall() == [(rows, pytest.approx(2))]


def test_a_recursive_query_fits_anew_in_each_step(con):
    con.execute(f"CREATE TABLE t AS {LINE}; CREATE TABLE model AS FROM ols_fit(t, 'y')")
    steps = """
        WITH RECURSIVE steps(k, total) AS (
            SELECT 0, 0::DOUBLE UNION ALL
            SELECT k + 1, total + estimate + (SELECT max(prediction) FROM linear_predict(t, model))
            FROM steps, ols_fit(t, 'y') WHERE term = 'x' AND k < 3)
        SELECT total FROM steps ORDER BY k"""
    assert_allclose(np.ravel(con.sql(steps).fetchall()), [0, 32, 64, 96])


def test_a_refusal_is_our_message_alone_on_the_native_route(con, route):
    con.execute(f"CREATE TABLE t AS {LINE}")
    for call, message in {
        "ridge_fit(t, 'y', -1)": "penalty must be",
        "ols_fit(t, 'why')": "target: the source has no column 'why'",
        "ols_fit('SELECT x / 0 AS x, y FROM t', 'y')": "Column 'x' holds infinity",
        "ols_fit('FROM t LIMIT 1', 'y')": "OLS needs at least",
        "ols_fit('FROM t WHERE x < 0', 'y')": "The source has no rows",
        "linear_predict(t, t)": "model must be the result of a fit",
        "linear_score(t, 'y', t)": "model must be the result of a fit",
    }.items():
        with pytest.raises(duckdb.Error, match=message) as refusal:
            con.sql(f"FROM {call}").fetchall()
        assert str(refusal.value).startswith(f"Invalid Input Error: {message}") == (
            route == "native"
        )
        assert ("Python" in str(refusal.value)) == (route == "python")


def test_a_source_with_no_rows(con):
    con.execute(f"CREATE TABLE t AS SELECT *, x % 2 AS g FROM ({LINE})")
    con.execute("CREATE TABLE model AS FROM ols_fit(t, 'y', by := 'g')")
    nothing = "'FROM t WHERE x < 0'"
    assert con.sql(f"FROM linear_predict({nothing}, model)").fetchall() == []
    scores = con.sql(f"SELECT g, n_obs, r2 FROM linear_score({nothing}, 'y', model)")
    assert scores.fetchall() == [(0, 0, None), (1, 0, None)]
    with pytest.raises(duckdb.Error, match="model has no rows"):
        con.sql("FROM linear_predict(t, 'FROM model WHERE g = 2')").fetchall()
    for call in ("ols_fit({}, 'y', by := 'g')", "lasso_cv({}, 'y')", "linear_predict({}, model)"):
        empty = con.sql("FROM " + call.format("'(select * from t where false limit 0)'"))
        assert (empty.columns, empty.fetchall()) == (
            con.sql("FROM " + call.format("t")).columns,
            [],
        )


def test_scores_leave_out_columns_added_to_the_model(con):
    con.execute(f"CREATE TABLE t AS SELECT *, x % 2 AS g FROM ({LINE})")
    for by, keys in (("NULL", []), ("'g'", ["g"])):
        con.execute(
            f"CREATE OR REPLACE TABLE m AS SELECT *, term || '!' AS note FROM ols_fit(t, 'y', by := {by})"
        )
        assert con.sql("FROM linear_score(t, 'y', m)").columns == [
            *keys,
            "n_obs",
            "r2",
            "rmse",
            "mae",
        ]


KEYS = [
    "x % 2 = 1", "(x % 2)::TINYINT", "(x % 2)::UHUGEINT", "(x % 2) / 4", "(x % 2)::DECIMAL(4, 1)",
    "DATE '2020-01-01' + (x % 2)::INT", "TIMESTAMP '2020-01-01' + to_hours(x % 2)", "to_days((x % 2)::INT)",
    "['b', 'a'][x % 2 + 1]::ENUM('b', 'a')", "[x % 2]", "{'a': x % 2}", "(x % 2)::VARCHAR::BLOB",
    "('0' || x % 2 || ':00')::TIME", "if(x % 2 = 0, 'a', NULL)", "if(x % 2 = 0, 1.0::DOUBLE, 'NaN')",
    f"('{str(uuid.UUID(int=0))[:-1]}' || x % 2)::UUID",
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS)
def test_keys_of_any_type(con, key):
    con.execute(
        f"CREATE TABLE t AS SELECT {key} AS k, x, x * (1 + x % 2) AS y FROM range(400) r(x) ORDER BY x DESC"
    )
    fit = con.sql("FROM ols_fit(t, 'y', by := 'k')")
    assert fit.types[0] == con.table("t").types[0]
    assert_allclose(fit.project("estimate").fetchnumpy()["estimate"], [0, 1, 0, 2], atol=1e-9)
    con.execute("CREATE TABLE model AS FROM ols_fit(t, 'y', by := 'k')")
    assert con.sql(
        "SELECT max(abs(y - prediction)) < 1e-9, count(prediction) FROM linear_predict(t, model)"
    ).fetchall() == [(True, 400)]
    assert con.sql("SELECT n_obs FROM linear_score(t, 'y', model)").fetchall() == [(200,), (200,)]
    if "to_days" not in key:  # Polars has no calendar interval
        assert_same(duckreg.ols(con.table("t"), "y", by="k")[:, :3], fit.pl()[:, :3])
        written = con.sql(f"SELECT max(abs(y - {duckreg.to_sql(con.table('model'))})) FROM t")
        assert written.fetchall()[0][0] < 1e-9


NUMBERS = {
    "x::HUGEINT - '100000000000000000000000000'::HUGEINT": 1,
    "'340282366920938463463374607431768211400'::UHUGEINT + x::UHUGEINT": 1,
    "x::UBIGINT + 18446744073709551000::UBIGINT": 1,
    "(x / 10)::DECIMAL(4, 1)": 10, "(x / 10)::DECIMAL(18, 4)": 10, "(x / 10)::DECIMAL(38, 20)": 10,
    "DATE '1969-12-25' + x::INT": 1,
    **{f"(TIMESTAMP '2024-01-01' + to_seconds(2 * x))::{kind}": 0.5
       for kind in ("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMPTZ")},
}  # fmt: skip


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "SET arrow_lossless_conversion = true; SET arrow_output_version = '1.5'; SET produce_arrow_string_view = true",
    ],
)
def test_every_numeric_type_under_any_arrow_setting(con, settings):
    con.execute(f"SELECT 1; {settings}")
    for expression, expected in NUMBERS.items():
        con.execute(
            f"CREATE OR REPLACE TABLE t AS SELECT {expression} AS v, x % 2 = 0 AS b, (x % 3)::VARCHAR || 'th' AS c, x AS y FROM range(30) r(x)"
        )
        for result in (con.sql("FROM ols_fit(t, 'y')").pl(), duckreg.ols(con.table("t"), "y")):
            assert_allclose(
                result["estimate"][1:], [expected, 0, 0, 0, 0], atol=1e-9, err_msg=expression
            )


@pytest.mark.parametrize(
    "value", ["uuid()", "'{}'::JSON", "[1.0]", "INTERVAL 1 DAY", "TIME '01:00'", "'a'::BLOB"]
)
def test_other_types_are_refused_by_name(con, value):
    con.execute(f"CREATE TABLE t AS SELECT *, {value} AS odd FROM ({LINE})")
    with pytest.raises(duckdb.Error, match="Column 'odd' has type"):
        slope(con, "t")
    with pytest.raises(duckreg.DuckregError, match="Column 'odd' has type"):
        duckreg.ols(con.table("t"), "y")
    con.execute("CREATE TABLE model AS FROM ols_fit(t, 'y', exclude := 'odd')")
    assert con.sql(
        "SELECT count(prediction), count(odd) FROM linear_predict(t, model)"
    ).fetchall() == [(10, 10)]


@pytest.mark.parametrize(
    "value", ["'infinity'::DATE", "'-infinity'::TIMESTAMP", "'infinity'::TIMESTAMPTZ"]
)
def test_infinite_times_are_refused(con, value):
    with pytest.raises(duckdb.Error, match="'t' holds infinity"):
        slope(con, "?", params=[f"SELECT *, {value} AS t FROM ({LINE})"])


def test_enums_keep_their_declared_order(con):
    con.execute(
        "CREATE TABLE t AS SELECT ['S', 'M', 'L'][x % 3 + 1]::ENUM('XS', 'S', 'M', 'L') AS size, x AS y FROM range(9) r(x)"
    )
    frame = con.table("t").pl().with_columns(pl.col("size").cast(pl.Enum(["XS", "S", "M", "L"])))
    results = (
        con.sql("FROM ols_fit(t, 'y')").pl(),
        duckreg.ols(con.table("t"), "y"),
        frame.regreg.ols("y"),
        duckreg.ols(frame.to_pandas(), "y"),
    )
    for result in results:
        assert result["level"].to_list() == [None, "S", "M", "L"]
        assert result["status"][1] == "reference"


def test_results_keep_their_order_under_other_settings(con):
    frame = messy(0, 5000)
    con.register("t", frame)
    con.execute(
        "SET default_order = 'DESC'; SET default_null_order = 'NULLS FIRST'; SET preserve_insertion_order = false"
    )
    found = con.sql("FROM lasso_path(t, 'y', by := ['g', 'w'])").pl()
    assert_same(found, frame.regreg.lasso_path("y", by=["g", "w"]))
    assert_same(con.sql("FROM ols_fit(t, 'y')").pl(), frame.regreg.ols("y"))


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_many_batches_on_any_number_of_threads(con, tmp_path, threads):
    frame = frame_of(*problem(0, rows=400_000), g=np.arange(400_000) % 7)
    frame.write_csv(tmp_path / "t.csv")
    con.register("t", frame)
    con.execute(f"SET threads = {threads}")
    model = frame.regreg.ols("y", by="g")
    for source in ("t", str(tmp_path / "t.csv")):
        assert_same(con.sql("FROM ols_fit(?, 'y', by := 'g')", params=[source]).pl(), model)
        assert_same(
            con.sql("FROM linear_predict(?, model)", params=[source]).pl(),
            frame.regreg.predict(model),
        )
    assert con.sql("SELECT current_setting('threads')").fetchall() == [(threads,)]


def test_register_again_and_on_cursors(con):
    assert duckreg.register(con) is con
    assert slope(duckreg.register(con.cursor()), "?", params=[LINE]) == pytest.approx(3)


def test_the_default_connection():
    assert duckreg.register() is duckdb.default_connection()
    assert slope(duckdb, "?", params=[LINE]) == pytest.approx(3)


def test_register_again_after_a_rollback(route):
    with open_database(route) as con:
        duckreg.register(con.begin()).rollback()
        assert slope(duckreg.register(con), "?", params=[LINE]) == pytest.approx(3)


def test_nothing_is_written_and_no_access_is_needed(route, tmp_path):
    path = tmp_path / "data.duckdb"
    with duckdb.connect(path) as con:
        con.execute(f"CREATE TABLE t AS {LINE}")
    before = path.read_bytes()
    for read_only in (True, False):
        locked = {"enable_external_access": False, "lock_configuration": True}
        with connect(route, path, read_only, locked) as con:
            assert slope(con, "t") == pytest.approx(3)
        assert path.read_bytes() == before


def test_jobs_are_freed_after_success_failure_and_close(route):
    def live():
        return {number for number, entry in running.entries.items() if entry.call}

    others = live()
    con = connect(route)
    con.execute(f"CREATE TABLE t AS {LINE}")
    slope(con, "t")
    assert live() <= others
    for _ in range(3):
        with pytest.raises(duckdb.Error, match="midway"):
            slope(
                con,
                "?",
                params=[
                    "SELECT range AS x, if(x < 9000, x, error('midway')) AS y FROM range(10000)"
                ],
            )
        con.sql("FROM linear_predict(t, 'FROM ols_fit(t, ''y'')')").fetchall()
    assert len(live() - others) == 1  # the last prediction
    con.close()
    numbers = live() - others
    del con
    gc.collect()
    assert not numbers & running.entries.keys()


def test_intervals_keep_their_months(con):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(k) for k in range(100)]
    con.register("t", frame_of(*problem(0, 100, 1), day=days))
    result = con.sql("FROM rolling_fit(t, 'y', 'x0', 'day', INTERVAL 1 MONTH)").pl()
    assert result.filter(
        pl.col("day").is_in([datetime.date(2024, 2, 15), datetime.date(2024, 3, 15)])
    )["n_obs"].to_list() == [31, 29]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("lp_norm([3, -4], 2)", 5), ("lp_norm([3, -4, 0], 1)", 7), ("lp_norm([3, -4, 0], 0)", 2),
        ("lp_norm([3, -4], 'infinity')", 4), ("lp_norm([1, 4], 0.5)", 9), ("lp_norm([], 2)", 0),
        ("lp_norm([0, 0], 3)", 0), ("lp_norm([3e200, 4e200], 2)", 5e200), ("lp_norm([3e-200, 4e-200], 2)", 5e-200),
        ("lp_norm([1, NULL], 2)", None), ("lp_norm(NULL, 2)", None), ("lp_norm([1], NULL)", None),
        ("lp_norm(array_value(3.0, 4.0), 2)", 5), ("lpq_norm([[3, 4], [2], []], 2, 1)", 7),
        ("lpq_norm([[3, 4], [0], [1]], 2, 0)", 2), ("lpq_norm([[1, -2], [4]], 1, 2)", 5),
        ("lp_norm(list(x), 2) FROM (VALUES (3), (4)) t(x)", 5), ("lp_norm(v, p) FROM (SELECT [1, 2] AS v, 1 AS p)", 3),
    ],
)  # fmt: skip
def test_norms(shared_connection, call, expected):
    assert shared_connection.sql(f"SELECT {call}").fetchall()[0][0] == (
        expected and pytest.approx(expected, rel=1e-14, abs=0)
    )


def test_a_negative_power_is_refused(shared_connection):
    with pytest.raises(duckdb.Error, match="at least 0"):
        shared_connection.sql("SELECT lp_norm([1], -1)").fetchall()


def test_devices(shared_connection):
    found = shared_connection.sql("FROM duckreg_devices()").pl()
    assert found.schema == duckreg.devices().schema
    assert found["name"].to_list() == duckreg.devices()["name"].to_list()
    assert found["name"][0] == "cpu"


def test_parquet_files_keep_their_own_types_and_order_of_columns(con, tmp_path):
    pl.DataFrame({"x": [1, 2], "y": [3, 5]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"y": [1.5, 7.8], "x": [0.25, 3.4]}).write_parquet(tmp_path / "b.parquet")
    fitted = con.sql(f"SELECT estimate FROM ols_fit('{tmp_path}/*.parquet', 'y')").fetchall()
    assert [row[0] for row in fitted] == pytest.approx([1, 2])


def test_row_numbers_without_a_name_are_no_feature_by_default(con, tmp_path):
    (path := tmp_path / "saved.csv").write_text(",x,y\n0,1,3\n1,5,11\n2,2,5\n3,7,15\n")
    with pytest.raises(duckdb.Error, match="probably holds row numbers"):
        con.sql(f"FROM ols_fit('{path}', 'y')").fetchall()
    fitted = con.sql(
        f"SELECT estimate FROM ols_fit('{path}', 'y', exclude := 'column0')"
    ).fetchall()
    assert [row[0] for row in fitted] == pytest.approx([1, 2])


def test_an_old_prediction_does_not_pass_for_the_new_one(con):
    con.execute("CREATE TABLE t AS SELECT range AS x, 2 * x AS y, -1 AS Prediction FROM range(9)")
    con.execute("CREATE TABLE m AS FROM ols_fit(t, 'y ~ x')")
    with pytest.raises(duckdb.Error, match="already has a column"):
        con.sql("SELECT prediction FROM linear_predict(t, m)").fetchall()


@pytest.mark.parametrize("key", ["['no', 'yes'][range % 2 + 1]", "range % 2 = 1"])
def test_a_csv_model_keeps_keys_that_look_like_booleans(con, key, tmp_path):
    con.execute(f"CREATE TABLE t AS SELECT range AS x, x * (x % 2) AS y, {key} AS g FROM range(9)")
    con.execute(f"COPY (FROM ols_fit(t, 'y', by := 'g')) TO '{tmp_path}/m.csv'")
    errors = con.sql(f"SELECT prediction - y FROM linear_predict(t, '{tmp_path}/m.csv')").fetchall()
    assert [error for (error,) in errors] == pytest.approx([0] * 9)
