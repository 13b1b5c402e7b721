"""Levels and keys whose type differs between fitting and predicting."""

import datetime
import itertools
import random
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from applying import by_polars
from helpers import SqlFront
from polars.exceptions import InvalidOperationError

import duckreg

REFUSED = "refused"


@pytest.fixture(scope="module")
def plain():
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'America/Lima'")
        yield connection


def model_of(values, role):
    """Predicts 10, 20… for these levels or keys, and NULL for any other."""
    y = [10 * (k + 1) for k in range(len(values))]
    rows = pa.table({"c": values, "x": [1] * len(y), "y": y})
    return duckreg.ols(rows, "y", intercept=False, exclude=None if role == "by" else "x", **{role: "c"})  # fmt: skip


def outcome(compute):
    try:
        return [value and round(value, 9) for value in compute()]
    except (duckreg.DuckregError, duckdb.InvalidInputException, InvalidOperationError) as error:
        assert "Column 'c' has type" in str(error)
        return REFUSED


def in_sql(connection, rows, expression):
    relation = connection.from_arrow(rows) if isinstance(rows, pa.Table) else rows
    return outcome(lambda: [value for (value,) in relation.project(expression).fetchall()])


def in_duckdb(connection, rows, model):
    connection.register("new_rows", rows).register("stored", model.to_arrow())
    return in_sql(connection, connection.sql("FROM linear_predict(new_rows, stored)"), "prediction")


def rows_of(values):
    return pa.table({"c": values, "x": [1] * len(values)})


def floats(*values):
    return pa.array(values, pa.float32())


DAY, NOON = datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 1, 12, 0, 0, 500_000)


@pytest.mark.parametrize(
    ("fitted", "given", "expected"),
    [
        (["F", "M"], [False], [10]),
        (["F", "M"], [False, True], REFUSED),
        (["No", "Yes"], [True, False], [20, 10]),
        (["F", "M"], [0, 1], REFUSED),
        (["north", "south"], [True], REFUSED),
        (["north", "south"], pa.array([None], pa.float64()), [None]),
        (["007", "008"], [7, 9], [10, None]),
        (["007", "7"], [7], REFUSED),
        ([7, 8], ["7", "9", "009", "other"], [10, None, None, None]),
        ([7, 8], ["007"], REFUSED),
        ([False, True], [1, 0, 2], [20, 10, None]),
        ([False, True], ["T"], REFUSED),
        ([0, 1], [True, False], [20, 10]),
        (floats(0.1, 0.2), [0.1, floats(0.2)[0].as_py(), 0.3], [10, 20, None]),
        (floats(123456792.0, 0.5), [123456792, 123456790], [10, None]),
        ([0.1, 1 / 3], floats(0.1, 1 / 3, 0.3), [10, 20, None]),
        ([0.1, 0.1 + 1e-12], floats(0.1), REFUSED),
        ([1.5, 2.0, 3.0], [2, 1], [20, None]),
        ([1e-7, 0.0, 0.5], [Decimal("0.00000010"), Decimal(0), Decimal("0.5")], [10, 20, 30]),
        ([2**53, 2**53 + 1], [2**53 + 1], [20]),
        ([2**53, 2**53 + 1], [2.0**53], REFUSED),
        ([DAY, NOON], [DAY.date()], [10]),
        ([DAY.date()], pa.array([DAY, NOON], pa.timestamp("ns")), [10, None]),
        ([DAY.date()], ["2024-03-01", "2024-03-02"], [10, None]),
        ([DAY.date()], ["01/03/2024"], REFUSED),
        ([DAY, NOON], pa.array([DAY], pa.timestamp("us", "UTC")), REFUSED),
        ([DAY.time(), NOON.time()], [NOON.time(), datetime.time(12)], [20, None]),
    ],
)
@pytest.mark.parametrize("role", ["categorical", "by"])
def test_a_type_matches_by_value_or_is_refused(front, plain, fitted, given, expected, role):
    model, rows = model_of(pa.array(fitted), role), rows_of(given)
    assert outcome(lambda: front.predict(pl.DataFrame(rows), model)["prediction"]) == expected
    if isinstance(front, SqlFront):  # once is enough
        assert in_sql(plain, rows, duckreg.to_sql(model)) == expected
        assert outcome(lambda: by_polars(pl.DataFrame(rows), model)) == expected


def test_a_refusal_names_both_types(front):
    with front.refuses(
        r"'c' has type (int64|BIGINT), .* the model's text values, such as 'F', 'M'"
    ):
        front.predict(pl.DataFrame({"c": [0]}), model_of(["F", "M"], "categorical"))


SAMPLES = [
    pa.array([True, False]), pa.array([0, 1, 7, -2], pa.int8()), pa.array([2**64 - 1, 1], pa.uint64()),
    floats(0.1, -0.0, 7, 1e20), pa.array([0.1, 1.5, 1e20, float("inf"), 1e-7]),
    pa.array([Decimal("0.10"), Decimal("7.00"), Decimal("-2.00")]),
    pa.array(["7", "0", "x"]), pa.array(["0.1", "07", "true"]), pa.array(["2024-03-01", "A", "a"]),
    pa.array(["a", "7"]).dictionary_encode(), pa.array([b"a", b"\xff"]),
    pa.array([DAY.date(), datetime.date(1, 1, 1)]), pa.array([DAY, NOON], pa.timestamp("ns")),
    pa.array([DAY, NOON], pa.timestamp("ms")), pa.array([DAY, NOON], pa.timestamp("us", "Asia/Tokyo")),
    pa.array([DAY, NOON], pa.timestamp("ns", "UTC")), pa.array([DAY.time(), NOON.time()]),
    pa.array([datetime.timedelta(1), DAY - NOON]), pa.array([pa.MonthDayNano([0, 1, 0])]),
    pa.array([[7], [0, None]]), pa.array([{"a": 7}]),
]  # fmt: skip


@pytest.mark.parametrize("fitted", SAMPLES, ids=lambda values: str(values.type))
def test_predict_equals_to_sql_and_to_polars_for_any_pair_of_types(plain, sql, fitted):
    roles = itertools.cycle(["categorical", "by"])
    models = {role: model_of(fitted, role) for role in ("categorical", "by")}
    written = {role: duckreg.to_sql(model) for role, model in models.items()}
    other = random.Random(str(fitted.type)).choice(SAMPLES)
    for given, role in zip([fitted, *SAMPLES, fitted], roles, strict=False):
        rows = rows_of(pa.concat_arrays([given, pa.nulls(1, given.type)]))
        found = outcome(lambda: duckreg.predict(rows, models[role])["prediction"])  # noqa: B023
        assert found == in_sql(plain, rows, written[role]), (given.type, role)
        frame = duckreg.predict(rows, models["by"].head(1)[:, 1:]).drop("prediction")
        assert found == outcome(lambda: by_polars(frame, models[role])), (given.type, role)  # noqa: B023
        if given is fitted or given is other:
            assert found == in_duckdb(sql.connection, rows, models[role]), (given.type, role)
        if given is fitted:
            assert found == [*range(10, 10 * len(fitted) + 1, 10), None]


def test_a_file_that_holds_only_f(con, tmp_path):
    (tmp_path / "train.csv").write_text("sex,y\nF,10\nM,20\nF,10\nM,20\n")
    (tmp_path / "new.csv").write_text("sex,id\nF,1\nF,2\n")
    con.execute(f"CREATE TABLE model AS FROM ridge_fit('{tmp_path}/train.csv', 'y', 1e-12)")
    new = con.read_csv(str(tmp_path / "new.csv"))
    assert str(new.types[0]) == "BOOLEAN"
    assert in_sql(con, con.sql("FROM linear_predict(new, model)"), "prediction") == [10, 10]
    assert in_sql(con, new, duckreg.to_sql(con.table("model"))) == [10, 10]


def test_fractional_levels_are_not_rounded_to_an_integer(front, plain):
    frame = pl.DataFrame({"c": [1.5, 2, 3] * 2, "y": [10, 0, 5, 11, 1, 6]})
    model = front.ridge(frame, "y", 0.1, categorical="c")
    expected = pytest.approx([0.738], abs=5e-4)
    assert front.predict(pl.DataFrame({"c": [2]}), model)["prediction"].to_list() == expected
    assert in_sql(plain, rows_of([2]), duckreg.to_sql(model)) == expected


@pytest.mark.parametrize("role", ["categorical", "by"])
def test_collations_do_not_join_levels(con, role):
    con.execute("CREATE TABLE t (c VARCHAR COLLATE NOCASE, x INT)")
    con.execute("INSERT INTO t VALUES ('a', 1), ('A', 1), ('b', 1), ('B', 1)")
    model = model_of(["a", "A", "b"], role)
    expected = [10, 20, 30, None]
    assert in_sql(con, con.sql("FROM linear_predict(t, model)"), "prediction") == expected
    assert in_sql(con, con.table("t"), duckreg.to_sql(model)) == expected
    assert outcome(lambda: duckreg.predict(con.table("t"), model)["prediction"]) == expected


def test_names_that_differ_only_in_case(sql):
    frame = pl.DataFrame({"x": [1, 2, 4], "X": [5, 0, 1], "y": [1, 2, 3]})
    model = frame.regreg.ols("y")
    assert frame.regreg.predict(model)["prediction"].to_list() == pytest.approx([1, 2, 3])
    with sql.refuses("'x', 'X', which are one name in SQL"):
        sql.predict(frame, model)
    with pytest.raises(duckreg.DuckregError, match="'x', 'X', which are one name in SQL"):
        duckreg.to_sql(model)


def test_a_number_and_a_time_do_not_stand_for_each_other(front):
    numbers = pl.DataFrame({"x": [1, 2, 4], "y": [1, 2, 3]})
    dates = numbers.cast({"x": pl.Date})
    for fitted, given, message in [(numbers, dates, "a number"), (dates, numbers, "a date")]:
        with front.refuses(f"'x' has type .* fitted on {message}"):
            front.predict(given, front.ols(fitted, "y"))
