"""Tables in DuckDB, through SQL and through relations."""

import tempfile

import numpy as np
import polars as pl
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV

import duckreg
from benchmarks.data import (
    arrays,
    database,
    feature_names,
    lin_reg,
    polars_ds_fit,
    regression,
    same_estimates,
    shape,
)
from benchmarks.tables import labels
from benchmarks.tall import TALL
from benchmarks.timing import Case

EXPORT = "`.pl()` + polars-ds"


def exported(con):
    return {EXPORT: lambda: polars_ds_fit(con.table("t").pl(), l2_reg=10)}


def query(con, call):
    return lambda: con.sql(f"FROM {call}").pl()


def scan(con, source="t"):
    """Reads every value, and does next to nothing with it."""
    return lambda: con.sql(f"SELECT first(COLUMNS(*)) FROM {source}").fetchall()


def sql_sums(con, names, penalty):
    columns = ["1", *names, "y"]
    rows, others = np.triu_indices(len(columns))
    sums = ", ".join(f"sum({columns[a]} * {columns[b]})" for a, b in zip(rows, others, strict=True))
    gram = np.zeros((len(columns), len(columns)))
    gram[rows, others] = gram[others, rows] = con.sql(f"SELECT {sums} FROM t").fetchall()[0]
    return np.linalg.solve(gram[:-1, :-1] + np.diag([0] + [penalty] * len(names)), gram[:-1, -1])


def fits():
    for size, target in zip(TALL, [2, 4, 3.5], strict=True):
        frame = regression(*size)
        con = database(frame)
        sums = {"SQL sums": lambda: sql_sums(con, feature_names(frame), 10)} if size[1] < 10 else {}
        ours, floor = query(con, "ridge_fit(t, 'y', 10)"), {"scan": scan(con)}
        yield Case(
            f"SQL ridge {shape(*size)}", ours, exported(con) | sums, same_estimates(), target, floor
        )
        ours = lambda: duckreg.ridge(con.table("t"), "y", 10)
        yield Case(
            f"Relation ridge {shape(*size)}", ours, exported(con), same_estimates(), 3, floor
        )


def parquet():
    frame = regression(3_000_000, 13)
    con = database(frame[:0])
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(path := f"{folder}/t.parquet")
        yield Case(
            "SQL ridge, Parquet 3M×13",
            query(con, f"ridge_fit('{path}', 'y', 10)"),
            {"`read_parquet` + polars-ds": lambda: polars_ds_fit(pl.read_parquet(path), l2_reg=10)},
            same_estimates(), 1.5, {"scan": scan(con, f"'{path}'")},
        )  # fmt: skip


def groups():
    for size, count, target in [((3_000_000, 8), 3000, 2.5), ((5_000_000, 5), 50_000, 4)]:
        frame = regression(*size).with_columns(g=labels(size[0], count))
        con = database(frame)

        def check(ours, theirs):
            expected = np.roll(theirs.sort("g")["w"].list.to_array(size[1] + 1).to_numpy(), 1, 1)
            assert_allclose(ours["estimate"], expected.ravel(), atol=1e-7)

        yield Case(
            f"SQL ridge {shape(*size)} in {count:,} groups",
            query(con, "ridge_fit(t, 'y', 10, by := 'g')"),
            {EXPORT: lambda: con.table("t").pl().group_by("g").agg(w=lin_reg(frame, l2_reg=10))},
            check, target, {"duckreg on a frame": lambda: frame.regreg.ridge("y", 10, by="g")},
        )  # fmt: skip


def options():
    """The floor is reading the table, and making the same call on a frame."""
    numbers = regression(2_000_000, 20)
    levels = {
        f"c{count}": "level " + pl.Series(labels(len(numbers), count)).cast(pl.String)
        for count in (10, 100, 1000)
    }
    text = regression(2_000_000, 10).with_columns(**levels)
    clustered = numbers.with_columns(g=labels(len(numbers), 1000))

    def glum(frame):
        model = GeneralizedLinearRegressor(alpha=10 / len(frame), l1_ratio=0, family="normal")
        features = frame.drop("y").cast({pl.String: pl.Categorical})
        return model.fit(features, frame["y"].to_numpy()).coef_[:10]

    def statsmodels(frame):
        (x, y), groups = arrays(frame), {"groups": frame["g"].to_numpy()}
        return sm.OLS(y, sm.add_constant(x)).fit(cov_type="cluster", cov_kwds=groups).bse

    least_error = lambda frame: LassoCV(cv=10).fit(*arrays(frame)).mse_path_.mean(1).min()
    for name, frame, call, same, peer_name, peer, answer, tolerance in [
        ("ridge 2M × (10 numbers + 1,110 text levels)", text, "ridge_fit(t, 'y', 10)", lambda f: f.ridge("y", 10),
         "glum", glum, lambda ours: ours["estimate"][1:11], 1e-5),
        ("lasso_cv 2M×20", numbers, "lasso_cv(t, 'y')", lambda f: f.lasso_cv("y"),
         "scikit-learn", least_error, lambda ours: ours["cv_mse"][0], 5e-3),
        ("clustered OLS 2M×20", clustered, "ols_fit(t, 'y', cluster := 'g')", lambda f: f.ols("y", cluster="g"),
         "statsmodels", statsmodels, lambda ours: ours["std_error"], 1e-8),
        ("corr_matrix 2M×20", numbers, "corr_matrix(t)", lambda f: f.corr_matrix(),
         "Polars", lambda frame: frame.corr().to_numpy().ravel(), lambda ours: ours["corr"], 1e-9),
    ]:  # fmt: skip
        con = database(frame)
        yield Case(
            f"SQL {name}",
            query(con, call),
            {f"`.pl()` + {peer_name}": lambda: peer(con.table("t").pl())},
            lambda ours, theirs: assert_allclose(answer(ours), theirs, tolerance, tolerance / 100),
            floor={"scan + duckreg on a frame": lambda: (scan(con)(), same(frame.regreg))},
        )


def predictions():
    frame = regression(5_000_000, 20)
    con, model = database(frame), frame.regreg.ridge("y", 10)
    con.from_arrow(model.to_arrow()).create("model")
    intercept, *slopes = model["estimate"]
    terms = (
        f"{slope:.17e} * {name}" for name, slope in zip(feature_names(frame), slopes, strict=True)
    )
    by_hand = f"(SELECT *, {intercept:.17e} + {' + '.join(terms)} AS prediction FROM t)"
    for name, shown in [("the column", "prediction"), ("its total", "sum(prediction)")]:
        yield Case(
            f"SQL linear_predict 5M×20, {name}",
            lambda: con.sql(f"SELECT {shown} FROM linear_predict(t, model)").pl(),
            {"sum by hand": lambda: con.sql(f"SELECT {shown} FROM {by_hand}").pl()},
            lambda ours, theirs: assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9),
            0.9,
        )


def predictions_by_label():
    """By hand, a model with keys or levels is a join."""
    frame = regression(5_000_000, 8)
    names, level = feature_names(frame), pl.Series(labels(len(frame), 40)).cast(pl.String)
    con = database(frame.with_columns(g=labels(len(frame), 300), c="level " + level))
    con.execute(f"""
        CREATE TABLE by_group AS FROM ridge_fit(t, 'y', 10, {names}, by := 'g');
        CREATE TABLE slopes AS PIVOT by_group ON term USING first(estimate) GROUP BY g;
        CREATE TABLE with_levels AS FROM ridge_fit(t, 'y', 10, {[*names, "c"]})""")
    w = dict(con.sql("SELECT term, estimate FROM with_levels").fetchall())
    grouped = " + ".join(['"(intercept)"', *(f"slopes.{x} * t.{x}" for x in names)])
    shared = " + ".join([f"{w['(intercept)']:.17e}", *(f"{w[x]:.17e} * {x}" for x in names)])
    for name, model, by_hand in [
        ("in 300 groups", "by_group", f"t JOIN slopes USING (g) SELECT sum({grouped})"),
        ("and 40 text levels", "with_levels", f"t JOIN with_levels ON level = c SELECT sum(estimate + {shared})"),
    ]:  # fmt: skip
        yield Case(
            f"SQL linear_predict 5M×8 {name}, its total",
            query(con, f"linear_predict(t, {model}) SELECT sum(prediction)"),
            {"join by hand": query(con, by_hand)},
            lambda ours, theirs: assert_allclose(ours.item(), theirs.item(), rtol=1e-9),
        )


def threads():
    """The floor is DuckDB's own sum of each column, on the same numbers of threads."""
    frame = regression(5_000_000, 20)
    fit = {count: database(frame).execute(f"SET threads = {count}") for count in (1, 2, 8, 16)}
    for count, other, target in [(2, 1, 1.6), (8, 2, 1), (16, 2, 1)]:
        yield Case(
            f"SQL ridge 5M×20 on {count} threads",
            query(fit[count], "ridge_fit(t, 'y', 10)"),
            {f"on {other}": lambda: query(fit[other], "ridge_fit(t, 'y', 10)")()["estimate"]},
            same_estimates(), target,
            {f"`sum` on {n}": query(fit[n], "t SELECT sum(COLUMNS(*))") for n in (count, other)},
        )  # fmt: skip


def small_fit():
    """The floor is a macro that reads the table and returns a stored model, with no Python."""
    con = database(regression(1000, 13))
    con.execute("""
        CREATE TABLE model AS FROM ridge_fit(t, 'y', 10);
        CREATE MACRO stored(source) AS TABLE
            FROM model WHERE (SELECT first(struct_pack(*COLUMNS(*))) FROM query_table(source)) IS NOT NULL""")
    ours, floor = (
        query(con, "ridge_fit(t, 'y', 10)"),
        {"a macro that only reads": query(con, "stored(t)")},
    )
    yield Case("SQL ridge 1,000×13", ours, exported(con), same_estimates(), None, floor, calls=100)


SUITES = [fits, parquet, groups, options, predictions, predictions_by_label, threads, small_fit]
