"""Every Arrow and DuckDB type in every role either works or is refused."""

import contextlib
import datetime
import re
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_same, messy

import duckreg

SMALL = pa.array([0, 1, 2], pa.int32())
TEXT = pa.array(["b", "a", "c"])
WHOLE = SMALL.cast(pa.int64())
LISTS = [[1], [], [1, None]]
EXACT = [Decimal(0), Decimal("1.5"), Decimal(2)]

DISTINCT = [
    *(SMALL.cast(kind) for kind in (pa.int8(), pa.uint16(), pa.uint64(), pa.float32(), pa.date32(), pa.time32("s"))),
    pa.nulls(3), pa.array([True, False, True]), pa.array(np.array([0, 1.5, 2], np.float16)),
    pa.array([0, 1, float("nan")]), pa.array([0, 1, float("inf")]),
    *(pa.array(EXACT, kind) for kind in (pa.decimal32(4, 1), pa.decimal64(12, 2), pa.decimal128(38, 30), pa.decimal256(50, 2), pa.decimal256(70, 60))),
    pa.array([Decimal(0), Decimal(100), Decimal(200)], pa.decimal128(5, -2)),
    pa.array([Decimal(10) ** 45, Decimal(1), Decimal(2)], pa.decimal256(50, 0)),
    pa.array([0, 86_400_000, 172_800_000], pa.date64()), pa.array([0, 2**31 - 1, 1 - 2**31], pa.date32()),
    pa.array([0, 4_000_000, -800_000], pa.date32()), pa.array([0, 2**63 - 1, 5], pa.timestamp("us")),
    pa.array([0, 2**63 - 1, 5], pa.timestamp("ns", "UTC")), pa.array([0, 2**61, 5], pa.timestamp("s")),
    *(WHOLE.cast(kind) for kind in (pa.timestamp("s"), pa.timestamp("ns", "PST"), pa.timestamp("ms", "+05:30"), pa.time64("ns"), pa.duration("s"), pa.duration("ns"))),
    pa.array([pa.MonthDayNano([0, k, 0]) for k in range(3)]), pa.array([pa.MonthDayNano([k, 0, 0]) for k in range(3)]),
    *(TEXT.cast(kind) for kind in (pa.string(), pa.string_view(), pa.binary(), pa.binary_view(), pa.binary(1))),
    *(pa.array(LISTS, kind(pa.int8())) for kind in (pa.list_, pa.large_list, pa.list_view)),
    pa.array([[1], [2], [3]], pa.list_(pa.int8(), 1)), pa.array([["a"], ["b"], []], pa.list_(pa.string_view())),
    pa.array([[0], [2**31 - 1], []], pa.list_(pa.date32())), pa.array([[0], [1], []], pa.list_(pa.timestamp("s", "PST"))),
    pa.array([{"a": 1, "b": "x"}, {"a": 2, "b": None}, {"a": None, "b": "x"}]), pa.array([{}] * 3),
    pa.array([[("a", 1)], [], [("b", 2)]], pa.map_(pa.string(), pa.int8())),
    pa.UnionArray.from_sparse(pa.array([0, 1, 0], pa.int8()), [SMALL, TEXT]),
    pa.array([uuid.UUID(int=k).bytes for k in range(3)], pa.uuid()), pa.array(["1", "{}", "[]"], pa.json_()),
    pa.array([0, 1, 1], pa.bool8()), pa.ExtensionArray.from_storage(pa.opaque(pa.int32(), "thing", "maker"), SMALL),
    pa.array(pd.period_range("2020-01", periods=3, freq="M").array), pa.array(pd.interval_range(0, 3).array),
]  # fmt: skip

ROWS = 90
REST = {"x": np.arange(ROWS) % 7 * 1.0, "y": np.arange(ROWS) % 11 * 1.0, "row": np.arange(ROWS)}


def encodings(distinct):
    """Plain, with gaps, in a dictionary and in runs."""
    picks = pa.array(np.arange(ROWS) // (ROWS // 3), pa.int8())
    yield pa.concat_arrays([distinct[k : k + 1] for k in picks.to_pylist()])
    gapped = pc.if_else(pa.array(np.arange(ROWS) % 9 == 0), None, picks)
    yield pa.DictionaryArray.from_arrays(gapped, distinct)
    yield pa.RunEndEncodedArray.from_arrays([30, 60, 90], distinct)


def predicted(rows, **options):
    model = duckreg.ridge(rows, "y", 1, exclude="row", **options)
    return (
        duckreg.predict(rows, model)["prediction"],
        duckreg.score(rows, "y", model),
        duckreg.to_sql(model),
    )


NUMERIC_MODEL = pl.DataFrame(
    {"term": ["v"], "estimate": [1.0], "feature": ["v"], "level": [None], "fill": [None]}
)
ROLES = {
    "target": lambda rows: duckreg.ols(rows, "v", features="x"),
    "feature": predicted,
    "categorical": lambda rows: predicted(rows, categorical="v"),
    "weights": lambda rows: duckreg.ols(rows, "y", weights="v"),
    "by": lambda rows: predicted(rows, by="v"),
    "cluster": lambda rows: duckreg.ols(rows, "y", cluster="v"),
    "fold_column": lambda rows: duckreg.ridge_path(rows, "y", fold_column="v", penalties=1),
    "random folds": lambda rows: duckreg.ridge_path(rows, "y", categorical="v", folds=2, penalties=1),
    "order_by": lambda rows: duckreg.rolling(rows[29:31], "y", "x", "v", 2),
    "time order": lambda rows: duckreg.rolling(rows, "y", "x", "v", "1mo", half_life="1d"),
    "rolling by": lambda rows: duckreg.rolling(rows, "y", "x", "row", 3, by="v"),
    "moments": lambda rows: duckreg.ols(sum(duckreg.moments(part, "y", by="v") for part in (rows[:40], rows[40:])), "y"),
    "predict": lambda rows: duckreg.predict(rows, NUMERIC_MODEL),
}  # fmt: skip


@contextlib.contextmanager
def refusing_by_name(role):
    try:
        yield
    except (duckreg.DuckregError, duckdb.InvalidInputException) as error:
        assert "duckreg failed" not in str(error), role
        assert re.search("'v'|'cluster'|two folds", str(error)), role


@pytest.mark.parametrize("distinct", DISTINCT, ids=lambda values: str(values.type))
def test_any_type_works_or_is_refused_by_name(distinct):
    roles = list(ROLES.items())
    for k, values in enumerate(encodings(distinct)):
        whole = pa.table({"v": values, **REST})
        rows = pa.concat_tables([whole[:45], whole[45:]])
        # Plain values take every role, and the encodings a sixth of them each, which varies.
        for role, use in roles[(3 * k + len(str(distinct.type))) % 6 :: 6] if k else roles:
            with refusing_by_name((role, values.type)):
                assert repr(use(rows))  # Polars panics as late as this


with duckdb.connect() as _connection:
    SQL_TYPES = _connection.sql("FROM test_all_types()").columns

# The other kinds of these reach duckreg by the same code.
LIKE_OTHERS = (
    "u?(small)?int|dec_9_4|(medium|large)_enum|timestamp_m?s|.*(fixed|nested|_of)_.*(array|list|s)"
)
SQL_ROLES = {
    "target": "ols_fit(t, 'v', features := 'x')",
    "weights": "ols_fit(t, 'y', features := 'x', weights := 'v', missing := 'drop')",
    "cluster": "ols_fit(t, 'y', features := 'x', cluster := 'v')",
    "fold_column": "ridge_path(t, 'y', features := 'x', fold_column := 'v', penalties := 1)",
    "order_by": "rolling_fit('FROM t LIMIT 2', 'y', 'x', 'v', 2)",
    "rolling by": "rolling_fit(t, 'y', 'x', 'r', 3, by := 'v')",
}


@pytest.mark.parametrize("kind", [k for k in SQL_TYPES if not re.fullmatch(LIKE_OTHERS, k)])
def test_any_sql_type_works_or_is_refused_by_name(shared_connection, kind):
    """On each type's least value, its greatest and NULL."""
    con = shared_connection
    con.execute(
        f"""CREATE OR REPLACE TEMP TABLE t AS SELECT v, 3 * k + j AS r, r % 7 AS x, r % 11 AS y
        FROM (SELECT "{kind}" AS v, row_number() OVER () AS j FROM test_all_types()), range(10) s(k)
        ORDER BY r"""
    )
    try:
        for role, call in SQL_ROLES.items():
            with refusing_by_name(role):
                assert con.sql(f"SELECT count(*) FROM {call}").fetchall()[0][0]
        for role in ("features", "categorical", "by"):
            with refusing_by_name(role):
                fit = f"ridge_fit(t, 'y', 1, exclude := 'r', {role} := 'v')"
                con.execute(f"CREATE OR REPLACE TEMP TABLE model AS FROM {fit}")
                found = con.sql("SELECT prediction FROM linear_predict(t, model)").pl()[:, 0]
                assert found.count() >= 20
                written = con.sql(f"SELECT {duckreg.to_sql(con.table('model'))} FROM t").pl()[:, 0]
                assert written.to_list() == pytest.approx(found.to_list()), role
        with refusing_by_name("a relation's key"):
            model = duckreg.ols(con.table("t"), "y", features="x", by="v")
            assert repr(model) and model["v"].null_count() == 2
    finally:
        con.execute("DROP TABLE t; DROP TABLE IF EXISTS temp.model")


@pytest.mark.parametrize(
    "encode",
    [
        lambda v: v.cast(pa.float16()),
        lambda v: v.cast(pa.string()).cast(pa.decimal32(4, 1)),
        lambda v: v.cast(pa.string()).cast(pa.decimal256(50, 3)),
        lambda v: pc.run_end_encode(v),
        lambda v: pc.run_end_encode(v.cast(pa.float64())),
    ],
)
@pytest.mark.parametrize("role", ["features", "categorical", "weights", "by", "cluster"])
def test_rare_encodings_give_the_plain_result(encode, role):
    table = messy(0).select("a", "y", "w").to_arrow()
    rare = table.set_column(2, "w", encode(table["w"]))
    found, expected = (duckreg.ols(rows, "y", **{role: "w"}) for rows in (rare, table))
    assert_same(found, expected, ignore=["w", "term", "level"])


@pytest.mark.parametrize(
    ("key", "first"),
    [
        (lambda frame: pd.qcut(frame["b"], 3, precision=0), "(-"),
        (lambda frame: pd.qcut(frame["b"], 3, precision=0).astype("interval"), "(-"),
        (lambda frame: pd.PeriodIndex.from_ordinals(600 + frame["g"], freq="M"), "2020-01"),
    ],
)
def test_pandas_bins_and_periods_are_spelt_out(key, first):
    frame = messy(0, gaps=0).to_pandas().assign(k=key)
    ranks = frame.assign(k=pd.factorize(frame["k"], sort=True)[0])
    for role, shown in [("by", "k"), ("categorical", "level")]:
        found, expected = (duckreg.ols(f, "y", features="a", **{role: "k"}) for f in (frame, ranks))
        assert_same(found, expected, ignore=["k", "term", "level"])
        assert found[shown].drop_nulls()[0].startswith(first)
        assert_same(duckreg.predict(frame, found)[:, -1:], duckreg.predict(ranks, expected)[:, -1:])


def test_duckdb_keys_that_polars_lacks(con):
    con.execute(
        """SET TimeZone = 'PST'; CREATE TABLE t AS SELECT x, x * (1 + x % 2) AS y,
        to_days((x % 2)::INT) AS days, to_months((x % 2)::INT) AS months,
        if(x % 2 = 0, DATE '2020-01-01', 'infinity') AS until,
        TIMESTAMPTZ '2020-01-01 00:00:00+00' + to_hours(x % 2) AS instant FROM range(20) r(x)"""
    )
    rows = con.table("t")
    for key in ("days", "months", "until", "instant"):
        for role in ("by", "categorical"):
            fit = f"FROM ols_fit(t, 'y', features := ['x', '{key}'][:{1 + (role != 'by')}], {role} := '{key}')"
            con.execute(f"CREATE OR REPLACE TABLE model AS {fit}")
            written = duckreg.to_sql(con.table("model"))
            agreeing = (
                f"SELECT count_if(abs(prediction - {written}) < 1e-9) FROM linear_predict(t, model)"
            )
            assert con.sql(agreeing).fetchall() == [(20,)]
    assert duckreg.ols(rows, "y", features="x", by="days")["days"][-1] == datetime.timedelta(1)
    assert duckreg.ols(rows, "y", features="x", by="instant")["instant"][-1].hour == 1
    for key, message in [("months", "intervals of months"), ("until", "holds infinity")]:
        with pytest.raises(duckreg.DuckregError, match=f"'{key}' .*{message}"):
            duckreg.ols(rows, "y", features="x", by=key)


def test_times_of_day_in_different_zones_are_not_one_level(con):
    con.execute(
        "CREATE TABLE t AS SELECT ('12:00:00+0' || x % 2)::TIMETZ AS v, x, x % 3 AS y FROM range(9) r(x)"
    )
    for role in ("categorical", "cluster"):
        with pytest.raises(duckdb.Error, match="'v' has type TIME WITH TIME ZONE"):
            con.sql(f"FROM ols_fit(t, 'y', {role} := 'v')").fetchall()
