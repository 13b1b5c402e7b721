"""The aggregates give what the table functions give, wherever an aggregate can stand."""

import json
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import ROOT, assert_optimal, connect, frame_of, in_new_process, problem
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import duckreg
from duckreg.kernels.state_layout import MOST_FEATURES, STATE_BYTES

# The arguments after xs, and the options that they stand for.
CALLS = {
    "ols": ("", {}),
    "ridge": (", 2", {"penalty": 2}),
    "lasso": (", 0.1", {"penalty": 0.1}),
    "elastic_net": (", 0.1, 0.3", {"penalty": 0.1, "l1_ratio": 0.3}),
}
NO_MODEL = {"intercept": None, "coefficients": None, "n_obs": 0, "r2": None, "status": "no_rows"}


@pytest.fixture(scope="module")
def database():
    """Not registered: the aggregates need no macros."""
    with duckdb.connect() as connection:
        connection.execute("""CREATE TABLE t AS SELECT range AS row, range % 3 AS g, range % 2 AS h,
            sin(range) AS a, if(range % 17 = 0, NULL, cos(3 * range) + 50) AS b,
            a + 2 * cos(3 * range) + g + sin(range * range) AS y FROM range(5000)""")
        yield connection


@pytest.fixture
def db(database):
    with database.cursor() as cursor:
        yield cursor


def listed(names):
    return "[" + ", ".join(f'"{name}"' for name in names) + "]"


def numbers(fits, size):
    """[models, 1 + size]: the intercept, then the coefficients; NaN for NULL."""
    rows = [[fit["intercept"], *(fit["coefficients"] or [None] * size)] for fit in fits]
    return np.array(rows, float)


def assert_as_table(fits, table, tolerance=1e-8):
    """`table` has the same models in the same order."""
    shape = len(fits), -1

    def column(name):
        return table[name].to_numpy().reshape(shape)

    def same(found, expected):
        assert_allclose(np.array(found, float), expected, rtol=tolerance, atol=tolerance / 10)

    size = column("estimate").shape[1] - 1
    same(numbers(fits, size), column("estimate"))
    same([fit["r2"] for fit in fits], column("r2")[:, 0])
    assert [fit["n_obs"] for fit in fits] == column("n_obs")[:, 0].tolist()
    statuses = ["aliased" if "aliased" in own else own[0] for own in column("status").tolist()]
    assert [fit["status"] for fit in fits] == statuses
    assert ("std_errors" in fits[0]) == ("std_error" in table.columns)
    if "std_errors" in fits[0]:
        same([fit["std_errors"] or [None] * (size + 1) for fit in fits], column("std_error"))


def fits_of(db, query, *parameters):
    return [row[-1] for row in db.execute(query, parameters).fetchall()]


def ols_of(db, source, features=("a", "b"), **options):
    rows = db.sql(source).pl()
    return duckreg.ols(rows, "y", features=list(features), missing="drop", **options)


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=10)
@given(seed=st.integers(0, 999), size=st.integers(1, MOST_FEATURES), groups=st.sampled_from([1, 7, 90]))  # fmt: skip
def test_an_aggregate_equals_by(database, name, seed, size, groups):
    x, y = problem(seed, 3000, size, correlation=0.5, scale=2 * (seed % 2))
    rng, names = np.random.default_rng(seed), [f"x{j}" for j in range(size)]
    keys = (groups * rng.random(3000) ** 0.3).astype(int)  # the first groups have next to no rows
    x[keys == groups - 2, -1] = 4.0
    y[keys == groups - 3] = np.nan
    x[rng.random(x.shape) < 0.01] = np.nan
    frame = frame_of(x + 1e4 * (seed % 3), y, g=keys).with_columns(pl.col("x0").fill_nan(None))
    database.register("frame", frame.to_arrow())
    arguments, options = CALLS[name]
    query = f"SELECT {name}_agg(y, {listed(names)}{arguments}) FROM frame GROUP BY g ORDER BY g"
    expected = getattr(duckreg, name)(frame, "y", by="g", missing="drop", **options)
    assert_as_table(fits_of(database, query), expected, 1e-7)


def test_each_group_may_have_its_own_settings_and_features(db):
    x, y = problem(3, 400, 4)
    db.register("frame", frame_of(x, y, g=np.arange(400) % 8).to_arrow())
    call = "elastic_net_agg(y, [x0, x1, x2, x3][:2 + g % 3], g / 20, g % 2 * 0.75)"
    for g, fit in enumerate(fits_of(db, f"SELECT {call} FROM frame GROUP BY g ORDER BY g")):
        size, penalty, ratio = 2 + g % 3, g / 20, g % 2 * 0.75
        found = numbers([fit], size)[0]
        assert_optimal(x[g::8, :size], y[g::8], found, penalty * ratio, penalty * (1 - ratio))


def test_rollup_filter_distinct_and_order_by(db):
    rolled = "SELECT ols_agg(y, [a, b]) FROM t GROUP BY ROLLUP (g, h) ORDER BY grouping(g, h), g, h"
    fits = fits_of(db, rolled)
    assert_as_table(fits[:6], ols_of(db, "FROM t", by=["g", "h"]))
    assert_as_table(fits[6:9], ols_of(db, "FROM t", by="g"))
    assert_as_table(fits[9:], ols_of(db, "FROM t"))
    repeated = "(FROM t UNION ALL FROM t WHERE a > 0)"
    for call, source, same in [
        ("ols_agg(y, [a, b]) FILTER (a > 0.5)", "t", "FROM t WHERE a > 0.5"),
        ("ols_agg(DISTINCT y, [a, b])", repeated, "FROM t"),
        ("ols_agg(y, [a, b] ORDER BY b DESC)", "t", "FROM t"),
        ("ols_agg(DISTINCT y, [a, b] ORDER BY y) FILTER (h = 1)", repeated, "FROM t WHERE h = 1"),
    ]:
        assert_as_table(fits_of(db, f"SELECT {call} FROM {source}"), ols_of(db, same))
        grouped = fits_of(db, f"SELECT {call} FROM {source} GROUP BY g ORDER BY g")
        assert_as_table(grouped, ols_of(db, same, by="g"))


@pytest.mark.parametrize("name", ["ols", "ridge"])
@settings(max_examples=5)
@given(seed=st.integers(0, 999), size=st.integers(1, 5), rows=st.sampled_from([9, 40, 700]))
def test_a_window_equals_rolling(database, name, seed, size, rows):
    x, y = problem(seed, 5000, size, scale=1)
    frame = frame_of(x + 100, y, g=np.arange(5000) % 7 // 5, day=np.arange(5000))
    names, (arguments, options) = frame.columns[:size], CALLS[name]
    database.register("frame", frame.to_arrow())
    query = f"""SELECT {name}_agg(y, {listed(names)}{arguments})
        OVER (PARTITION BY g ORDER BY day ROWS {rows - 1} PRECEDING) FROM frame ORDER BY day"""
    expected = duckreg.rolling(frame, "y", names, "day", rows, by="g", **options).sort("day")
    fits, full = fits_of(database, query), (expected["n_obs"] == rows).fill_null(False).to_numpy()
    assert full.sum() == 5000 - 2 * (rows - 1)
    assert [fit["n_obs"] == rows for fit in fits] == full.tolist()
    found = numbers(fits, size)[full]
    assert_allclose(found, expected.select("intercept", *names).to_numpy()[full], 1e-6, 1e-7)


@pytest.mark.parametrize(
    "call",
    [
        "agg(y, [a]) OVER (ROWS UNBOUNDED PRECEDING)",
        "agg(y, [a]) OVER (ORDER BY row)",
        "agg(y, [a]) OVER ()",
        "agg(y, [a]) OVER (PARTITION BY row % 2400)",
        "agg(y, [a]) FILTER (h = 1) OVER (PARTITION BY g)",
        "agg(y, [b]) FILTER (h = 1) OVER (ORDER BY row RANGE BETWEEN 40 PRECEDING AND 9 FOLLOWING)",
        "agg(y, [a]) OVER (ORDER BY row // 5 GROUPS 20 PRECEDING EXCLUDE GROUP)",
        "agg(y, [a]) OVER (ORDER BY row ROWS BETWEEN 300 PRECEDING AND 1 PRECEDING)",
        "agg(DISTINCT g + h, [g]) OVER (ORDER BY row ROWS 3 PRECEDING)",
        "agg(y, [a] ORDER BY b) OVER (PARTITION BY g)",
    ],
)
def test_every_kind_of_window_against_duckdbs_own_slope(db, call):
    scalar = call.replace("[", "").replace("]", "")
    slope, count = (scalar.replace("agg", name) for name in ("regr_slope", "regr_count"))
    fit = call.replace("agg", "ols_agg")
    found = db.sql(f"SELECT unnest({fit}), {slope} AS slope, {count} AS count FROM t").pl()
    assert (found["n_obs"] == found["count"]).all()
    assert_allclose(found["coefficients"].list.first(), found["slope"], rtol=1e-7, atol=1e-9)


def test_a_window_forgets_an_outlier(db):
    query = """SELECT ols_agg(3 + 2 * x, [x]) OVER (ORDER BY row ROWS 49 PRECEDING)
        FROM (SELECT row, if(row = 100, 1e100, a) AS x FROM t) QUALIFY row >= 150"""
    assert_allclose(numbers(fits_of(db, query), 1), [[3, 2]] * 4850, rtol=1e-14)


FORMS = {
    "constant": "SELECT y, [a, 2.5::DOUBLE] AS xs FROM t",
    "constant in places": "SELECT y, [a, b] AS xs FROM t UNION ALL SELECT 1, [2, 49] FROM t UNION ALL SELECT NULL, NULL FROM t",
    "sequence": "SELECT range AS y, [range * range, range % 7] AS xs FROM range(5000)",
    "filtered": "SELECT y, [a, b] AS xs FROM t WHERE a > 0.3",
    "joined": "SELECT y, xs FROM t JOIN (SELECT range AS g, [range, range * range] AS xs FROM range(3)) USING (g)",
    "crossed": "SELECT y + a * xs[1] AS y, xs FROM t, (VALUES ([1, 0]), (NULL), ([4, NULL]), ([2, 5]), ([7, 1])) v(xs)",
    "NULL lists": "SELECT y, if(a > 0.5, NULL, [a, b]) AS xs FROM t",
    "NaN": "SELECT if(a > 0.9, 'nan'::DOUBLE, y) AS y, [a, if(a < -0.9, 'nan'::DOUBLE, b)] AS xs FROM t",
    "slices": "SELECT y, [row, a, b, row][2:3] AS xs FROM t",
    "arrays": "SELECT y, if(a > 0.5, NULL, [a, b])::DOUBLE[2] AS xs FROM t WHERE h = 1",
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_vector(db, form):
    expected = ols_of(db, f"SELECT y, xs[1] AS a, xs[2] AS b FROM ({FORMS[form]})")
    assert_as_table(fits_of(db, f"SELECT ols_agg(y, xs) FROM ({FORMS[form]})"), expected)


@pytest.mark.parametrize(
    "kind",
    [
        "BOOLEAN", "TINYINT", "UTINYINT", "SMALLINT", "USMALLINT", "INTEGER", "UINTEGER", "BIGINT",
        "UBIGINT", "HUGEINT", "UHUGEINT", "FLOAT", "DECIMAL(4, 1)", "DECIMAL(9, 2)",
        "DECIMAL(18, 3)", "DECIMAL(38, 10)",
    ],
)  # fmt: skip
def test_every_type_of_number(db, kind):
    source = f"""SELECT (g * a * a + row % 5 // 4)::{kind} AS y, (g * 1.3)::{kind} AS a,
        if(b IS NULL, NULL, row % 5 * 20.7)::{kind} AS b FROM t"""
    expected = ols_of(db, source)
    for xs in ("[a, b]", "array_value(a, b)"):
        assert_as_table(fits_of(db, f"SELECT ols_agg(y, {xs}) FROM ({source})"), expected)


def test_long_integers_keep_every_digit_and_floats_their_rounding(db):
    long = "SELECT 4000000000000000001 + row % 9 AS x, 2 * x + 3 * h AS y, h FROM t"
    (fit,) = fits_of(db, f"SELECT ols_agg(y, [x, h]) FROM ({long})")
    assert_allclose(fit["coefficients"], [2, 3], rtol=1e-12)
    floats = "SELECT y, a::FLOAT AS p, b::FLOAT AS q, p + q AS r FROM t"
    (fit,) = fits_of(db, f"SELECT ols_agg(y, [p, q, r]) FROM ({floats})")
    assert fit["status"] == "aliased" and fit["coefficients"][2] is None
    assert_as_table([fit], ols_of(db, floats, ["p", "q", "r"]))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ridge_agg(y, [a], 1) FROM t WHERE row < 0",
        "SELECT ridge_agg(y, [a], 1) FILTER (a > 2) FROM t GROUP BY g",
        "SELECT ridge_agg(NULL, [a], 1) FROM t",
        "SELECT ridge_agg(y, NULL, 1) FROM t",
        "SELECT ridge_agg(y, NULL::DOUBLE[], 1) FROM t",
        "SELECT ridge_agg(y, [NULL, NULL], 1) FROM t",
        "SELECT ridge_agg(y, [a], 1) OVER (ROWS BETWEEN 1 PRECEDING AND 2 PRECEDING) FROM t",
    ],
)
def test_a_group_without_rows_gets_a_status(db, query):
    fits = fits_of(db, query)
    assert fits and all(fit == NO_MODEL for fit in fits)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ols_agg(y, [a, b][:1 + h])", "xs has 1 numbers in one row and 2 in another"),
        ("ols_agg(y, []::DOUBLE[])", f"1 to {MOST_FEATURES} features, but xs has 0"),
        (f"ols_agg(y, range({MOST_FEATURES + 1}))", "For more, use ols_fit with by"),
        ("ols_agg(y, range(1000)::DOUBLE[1000])", "but xs has 1,000"),
        ("ols_agg(y, a)", r"a list of numbers as xs, such as \[x1, x2\] or \[x\]"),
        ("ols_agg(y, ['a', 'b'])", "a list of numbers"),
        ("ols_agg(y, [[a]])", "a list of numbers"),
        ("lasso_agg(y, [current_date], 1)", "For categories and dates, use lasso_fit"),
        ("ols_agg('y', [a])", "takes a number as y"),
        ("ols_agg([y], [a])", "takes a number as y"),
        ("ols_agg(if(row = 4000, 'inf'::DOUBLE, y), [a])", "'y' holds infinity"),
        ("ols_agg(y, [a, if(row = 4000, '-inf'::DOUBLE, b)])", r"'xs\[2\]' holds infinity"),
        ("ols_agg(y, [a * 1e200])", r"'xs\[1\]' is too large or too small"),
        ("ridge_agg(y, [a], -1)", "penalty must be a finite number of at least 0, but got -1"),
        ("ridge_agg(y, [a], 'inf')", "penalty must be a finite number"),
        ("ridge_agg(y, [a], 'nan')", "its penalty, but got NULL or NaN"),
        ("lasso_agg(y, [a], NULL)", "its penalty, but got NULL or NaN"),
        ("ridge_agg(y, [a], row // 4000)", "penalty of ridge_agg must be the same .* 0.0 and 1.0"),
        ("elastic_net_agg(y, [a], 1, 1.5)", "l1_ratio must be"),
        ("elastic_net_agg(y, [a], 1, NULL)", "its l1_ratio, but got NULL or NaN"),
        ("elastic_net_agg(y, [a], 1, h)", "l1_ratio of elastic_net_agg must be the same"),
    ],
)
def test_refusals(db, call, message):
    for query in ("SELECT {} FROM t GROUP BY g", "SELECT {} OVER (ORDER BY row) FROM t"):
        with pytest.raises(duckdb.InvalidInputException, match=message):
            db.execute(query.format(call)).fetchall()


@pytest.mark.parametrize("call", ["ridge_agg(y, [a], row // 16)", "ols_agg(y, [a, a][:1 + row // 16])"])  # fmt: skip
def test_states_that_disagree_do_not_merge(db, call):
    """Each node of the window's tree has 16 rows, which agree."""
    with pytest.raises(duckdb.InvalidInputException, match=r"in a group or window|of a group"):
        db.execute(f"SELECT {call} OVER (ORDER BY row // 16) FROM t WHERE row < 32").fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ols_agg(y, [x]) FROM t",
        "SELECT g, (ridge_agg(y, [x], 1)).r2 FROM t GROUP BY g",
        "SELECT unnest(lasso_agg(y, [x], 1)) FROM t WHERE false",
        "SELECT elastic_net_agg(y, [x], 1, 0.5) OVER (ORDER BY x) FROM t",
    ],
)
def test_on_a_database_older_than_the_import(query):
    with connect("python") as con:
        con.execute("CREATE TABLE t AS SELECT 1 AS g, 2 AS x, 3 AS y")
        with pytest.raises(duckdb.Error, match=r"_agg is not available, .* Import duckreg first"):
            con.execute(query).fetchall()


NIST_DIGITS = {
    "Norris": 11, "Longley": 11, "Wampler2": 11, "Pontius": 10.5, "Wampler1": 8, "Wampler3": 8,
    "Wampler4": 6.5, "Filip": 6, "Wampler5": 5,
}  # fmt: skip


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist_in_groups_and_in_windows(db, dataset, data_folder, name):
    certified = json.loads((data_folder / "nist" / "certified.json").read_text())[name]
    frame = dataset(f"nist/{name}")
    if "x" in frame.columns:
        x = frame["x"].cast(pl.Float64).to_numpy()
        frame = frame.select("y", **{f"x{k}": x**k for k in range(1, certified["degree"] + 1)})
    names = frame.drop("y").columns
    copies = frame.with_row_index().join(pl.DataFrame({"g": range(20)}), how="cross")
    db.register("copies", copies.sample(fraction=1, shuffle=True, seed=0).to_arrow())
    call = f"ols_agg(y, {listed(names)})"
    fits = fits_of(db, f"SELECT {call} FROM copies GROUP BY g") + fits_of(
        db,
        f"""SELECT {call} OVER (ORDER BY g, index ROWS {len(frame) - 1} PRECEDING) FROM copies
        QUALIFY g > 0""",
    )
    assert {(fit["status"], fit["n_obs"]) for fit in fits} == {("ok", len(frame))}
    errors = np.array([fit["std_errors"] for fit in fits], float)
    for found, key in [(numbers(fits, len(names)), "coef"), (errors, "std_error")]:
        exact = np.array(certified[key], float)
        relative = np.abs(found - exact) / np.where(exact == 0, 1, np.abs(exact))
        assert relative.max() <= 10 ** -NIST_DIGITS[name]


@pytest.mark.parametrize("threads", [1, 3, 32])
def test_any_number_of_threads(threads):
    with duckdb.connect(config={"threads": threads}) as con:
        con.execute("""CREATE TABLE t AS SELECT hash(range) % 5000 AS g, sin(range) + range // 9000 AS a,
            cos(range) AS b, a - b + sin(7 * range) AS y FROM range(400000)""")
        fits = fits_of(con, "SELECT ols_agg(y, [a, b]) FROM t GROUP BY ROLLUP (g) ORDER BY g")
        assert_as_table(fits[:-1], ols_of(con, "FROM t", by="g"))
        assert_as_table(fits[-1:], ols_of(con, "FROM t"))


def test_concurrent_cursors_and_prepared_statements(database):
    query = "SELECT lasso_agg(y, [a, b], $1) FROM t GROUP BY g ORDER BY g"
    rows, penalties = database.table("t").pl(), [0.01 * k for k in range(8)]

    def both_ways(penalty):
        with database.cursor() as cursor:
            cursor.execute(f"PREPARE fit AS {query}")
            cursor.execute("EXECUTE fit(9)").fetchall()
            return fits_of(cursor, query, penalty), fits_of(cursor, f"EXECUTE fit({penalty})")

    with ThreadPoolExecutor(8) as pool:
        for penalty, found in zip(penalties, pool.map(both_ways, penalties), strict=True):
            expected = duckreg.lasso(rows, "y", penalty, features=["a", "b"], by="g")
            for fits in found:
                assert_as_table(fits, expected)


def test_states_spill_within_duckdbs_memory_limit(tmp_path):
    config = {"threads": 3, "memory_limit": "200MB", "temp_directory": str(tmp_path)}
    groups = 220_000_000 // STATE_BYTES
    query = f"""SELECT min(fit.n_obs), max(abs(fit.coefficients[1] - 2)) FROM (
        SELECT ols_agg(2 * range, [range]) AS fit FROM range({2 * groups}) GROUP BY range % {groups})"""
    with duckdb.connect(config=config) as con:
        assert con.execute(query).fetchall() == [(2, pytest.approx(0, abs=1e-12))]


def test_first_use_leaks_interrupts_closing_and_exit(tmp_path):
    script = """
        import sys, psutil
        from concurrent.futures import ThreadPoolExecutor
        con = duckdb.connect(config={"threads": 4})
        con.execute("CREATE TABLE t AS SELECT range % 30000 AS g, random() AS x, random() AS y FROM range(150000)")
        print(any(name in sys.modules for name in ("torch", "numba")))
        count = lambda _: con.cursor().execute("SELECT ols_agg(y, [x]) FROM t").fetchall()[0][0]["n_obs"]
        with ThreadPoolExecutor(4) as pool:
            print(*set(pool.map(count, range(4))))

        endless = f"SELECT ols_agg(y, [x]) FROM ({ENDLESS}) GROUP BY x % 30000"
        def stop_early():
            con.execute("SELECT ols_agg(y, [x]) FROM t GROUP BY g LIMIT 1").fetchall()
            timer = threading.Timer(0.15, con.interrupt)
            for query in ("SELECT ols_agg(y, [x / (rowid < 149999)::INT]) FROM t GROUP BY g", endless):
                if query is endless:
                    timer.start()
                try:
                    con.execute(query).fetchall()
                    print("not stopped")
                except (duckdb.InvalidInputException, duckdb.InterruptException):
                    pass
            held = con.execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()[0][0]
            gc.collect()
            sys._clear_type_cache()  # it keeps up to a few thousand attribute names alive
            return held, pa.total_allocated_bytes(), sys.getallocatedblocks(), psutil.Process().memory_info().rss
        *_, before = (stop_early() for _ in range(2))
        *_, after = (stop_early() for _ in range(5))
        # The states of one round take 200 MB.
        print(*(b - a <= slack for a, b, slack in zip(before, after, (0, 0, 300, 3e8))))

        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            duckdb.connect(config={"threads": 1}).execute(endless).fetchall()
        except (KeyboardInterrupt, RuntimeError, duckdb.Error) as error:
            print("nterrupt" in repr(error))

        other = duckdb.connect()
        other.execute("SELECT ols_agg(range, [range % 7]) OVER (ORDER BY range) FROM range(90000)").fetchone()
        other.close()

        def work():
            try:
                while True:
                    con.execute("SELECT max(f.r2) FROM (SELECT ols_agg(y, [x]) OVER (ORDER BY x) AS f FROM t)").fetchall()
            except duckdb.Error:
                pass
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.3)
        print("leaving")
    """
    assert in_new_process(script, tmp_path) == ["False", "150000", *["True"] * 5, "leaving"]


def test_the_manual_states_the_limits():
    text = (ROOT / "docs" / "aggregates.md").read_text()
    assert f"1 to {MOST_FEATURES} numbers" in text and f"{STATE_BYTES / 1000:.1f} kB" in text
