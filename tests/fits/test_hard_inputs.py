"""Inputs that other tools get wrong."""

import datetime
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_optimal, assert_same, estimates, frame_of, messy, problem
from numpy.testing import assert_allclose

import duckreg

i, z = np.arange(10), np.array([1, 0, 0, 1, 0, 1, 1, 0, 0, 1])
PENALISED = ["ridge", "lasso", "elastic_net", "group_lasso"]


@pytest.mark.parametrize(
    ("columns", "slopes"),
    [
        ({"x": 2e9 + i, "y": 3 * i - 1}, [3]),
        ({"x": 1.6e9 + 604800 * i, "z": z, "y": 4 + i + 7 * z}, [1 / 604800, 7]),
        ({"x": 1_600_000_000_000_000_000 + 50 * i, "y": i}, [0.02]),
        ({"x": -1_600_000_000_000_000_000 - 50 * i, "y": 10**18 + i}, [-0.02]),
        ({"x": np.uint64(2**64 - 1) - i.astype(np.uint64), "y": i}, [-1]),
        ({"x": [Decimal(10**20) + Decimal(int(k)) / 100 for k in i], "y": i}, [100]),
        ({"x": [Decimal(-(10**27)) - Decimal(int(k)) for k in i], "y": i}, [-1]),
        (
            {"x": pl.Series(1_600_000_000_000_000_000 + 50 * i).cast(pl.Datetime("ns")), "y": i},
            [2e7],
        ),
        ({"x": [datetime.date(2020, 1, 1 + 2 * k) for k in i], "y": i}, [0.5]),
    ],
)
def test_offsets_cost_no_digits(front, columns, slopes):
    assert_allclose(estimates(front.ols(pl.DataFrame(columns), "y"))[1:], slopes, rtol=1e-12)


def test_narrow_types_neither_overflow_nor_round(front):
    x = (60000 * (i + 1)).astype(np.int32)
    assert_allclose(
        estimates(front.ols(pl.DataFrame({"x": x, "y": 3 * x + 2}), "y")), [2, 3], rtol=1e-9
    )
    x = np.arange(2_000_000, dtype=np.float32)
    assert_allclose(
        estimates(front.ols(pl.DataFrame({"x": x, "y": 2 * x + 9}), "y")), [9, 2], rtol=1e-9
    )


@pytest.mark.parametrize(
    "kind",
    [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.Float32,
     pl.Decimal(9, 2), pl.Date, pl.Boolean],
)  # fmt: skip
@pytest.mark.parametrize("by", [[], ["g"]])
def test_every_numeric_type(front, kind, by):
    values = np.random.default_rng(0).integers(0, 2 if kind == pl.Boolean else 100, 700)
    plain = messy(0, 700).select(
        "y", "g", x=pl.when(pl.col("a").is_not_null()).then(pl.Series(values))
    )
    typed = plain.with_columns(pl.col("x").cast(kind))
    assert_same(
        front.ols(typed, "y", features="x", by=by),
        front.ols(plain, "y", features="x", by=by),
        ignore=["level"],
    )


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_units_change_nothing_else(front, factor):
    frame = frame_of(*problem(0, correlation=0.9)).with_columns(total=pl.col("x0") + pl.col("x1"))
    plain, scaled = front.ols(frame, "y"), front.ols(frame.with_columns(pl.col("x1") * factor), "y")
    assert scaled["estimate"][2] * factor == pytest.approx(plain["estimate"][2], rel=1e-10)
    assert_same(plain.select("p_value", "status"), scaled.select("p_value", "status"))
    assert plain["status"][-1] == "aliased"


@pytest.mark.parametrize("rows", [50, 50_000])
def test_aliasing_is_found_at_rounding_level_only(front, rows):
    rng = np.random.default_rng(1)
    big, small, other = 1e6 * rng.normal(size=rows), rng.normal(size=rows), rng.normal(size=rows)
    frame = pl.DataFrame(
        {
            "big": big, "sum": big + small, "small": small, "far": 2e9 + other,
            "thrice": 3 * (2e9 + other), "near": big * (1 + 1e-10 * rng.normal(size=rows)), "y": rng.normal(size=rows),
        }
    )  # fmt: skip
    assert front.ols(frame, "y").filter(status="aliased")["term"].to_list() == ["small", "thrice"]


def test_a_number_that_is_a_function_of_a_level_is_aliased(front):
    frame = messy(0, 5000, gaps=0).with_columns(
        d=pl.col("c").replace_strict({"n": 0.1, "e": 0.7, "s": 1.3, "w": -2.9}), w=pl.col("w") / 3
    )
    assert front.ols(frame, "y", weights="w").filter(status="aliased")["term"].to_list() == ["d"]


def test_constant_column(front):
    frame = frame_of(*problem(0, rows=300, features=2), k=np.full(300, 0.7))
    assert front.ols(frame, "y").row(-1)[:2] == ("k", None)
    for model in PENALISED:
        for standardize in (False, True):
            assert (
                getattr(front, model)(frame, "y", 0.1, standardize=standardize)["estimate"][-1] == 0
            )
    assert front.corr_matrix(frame).filter(feature_a="k")["corr"].null_count() == 4


def test_complementary_dummies(front):
    result = front.ols(pl.DataFrame({"z": z, "not_z": 1 - z, "i": i, "y": 2 + 4 * z + i}), "y")
    assert_allclose(estimates(result), [2, 4, np.nan, 1], rtol=1e-12)
    assert result["status"].to_list() == ["ok", "ok", "aliased", "ok"]


def test_constant_target(front):
    frame = frame_of(problem(0, features=2)[0], np.full(60, 12.0))
    results = [front.ols(frame, "y"), front.lasso_cv(frame, "y"), front.ridge_cv(frame, "y")]
    results += [getattr(front, model)(frame, "y", 1) for model in PENALISED]
    for result in results:
        assert result["estimate"].to_list() == [12, 0, 0]
        assert result["r2"].null_count() == 3


def test_two_rows_three_features(front):
    x, y = problem(3, rows=2, features=3)
    with front.refuses("ridge"):
        front.ols(frame_of(x, y), "y")
    assert_optimal(x, y, estimates(front.ridge(frame_of(x, y), "y", 0.5)), 0, 0.25)
    assert_optimal(x, y, estimates(front.lasso(frame_of(x, y), "y", 0.001)), 0.001)


def test_bad_groups_do_not_sink_the_query(front):
    frame = pl.DataFrame(
        {
            "g": [1, 1, 1, 2, 3, 3, 3, 4, 4],
            "x": [1, 2, 4, 1, 5, 5, 5, 1, 2],
            "y": [3, 5, 9, 1, 1, 2, 3, None, None],
        }
    )
    result = front.ols(frame, "y", by="g")
    assert (
        result["status"].to_list()
        == ["ok"] * 2 + ["too_few_rows"] * 2 + ["ok", "aliased"] + ["no_rows"] * 2
    )
    assert_allclose(estimates(result), [1, 2, np.nan, np.nan, 2, np.nan, np.nan, np.nan])
    assert front.lasso(frame, "y", 0.1, by="g")["status"].to_list() == ["ok"] * 6 + ["no_rows"] * 2
    validated = front.ridge_cv(frame, "y", by="g", folds=3)["status"].gather_every(2)
    assert validated.to_list() == ["ok", "too_few_rows", "ok", "no_rows"]
    assert front.ols_summary(frame, "y", by="g", errors="hc1")["df_resid"].to_list() == [
        1,
        None,
        2,
        None,
    ]


def test_weights(front):
    frame = pl.DataFrame({"x": [2, 4, 5, 9], "y": [50, 53, 52, 58], "w": [1, 2, 1, 40]})
    result = front.ols(frame, "y", weights="w")
    assert_allclose(
        [*estimates(result), result["r2"][0]], [47.8302663, 1.1292488, 0.9777825], atol=5e-8
    )
    assert result["std_error"][1] == pytest.approx(0.120, abs=5e-4)
    frame = pl.DataFrame({"x": [2, 4, 5, 9, 7], "y": [50, 53, 52, 58, 900], "w": [1, 1, 1, 1, 0]})
    result = front.ols(frame, "y", weights="w")
    assert_allclose(
        [*estimates(result), result["std_error"][1]], [47.6730769, 1.1153846, 0.2150065], atol=5e-8
    )
    assert (result["n_obs"][0], result["n_dropped"][0]) == (4, 1)


def test_null_and_nan_are_dropped(front):
    result = front.ols(pl.DataFrame({"x": range(1, 6), "y": [5.0, 8.0, None, np.nan, 17.0]}), "y")
    assert_allclose(estimates(result), [2, 3])
    assert result["n_dropped"][0] == 2


def test_an_outlier_in_a_dropped_row_leaves_no_trace(front):
    frame = frame_of(*problem(0))
    spoiled = pl.concat(
        [frame.head(1).with_columns(x0=1e30, y=None), frame], how="vertical_relaxed"
    )
    assert_same(front.ols(spoiled, "y"), front.ols(frame, "y"), 1e-12, ignore=["n_dropped"])


def test_correlation_edges(front):
    def pair(a, b):
        return front.corr_matrix(pl.DataFrame({"a": a, "b": b})).row(1, named=True)

    found = pair([2, 4, None, 6, 8], [1, 2, 50, 3, 4])
    assert (found["corr"], found["n_obs"]) == (pytest.approx(1, abs=1e-15), 4)
    assert pair([1.0, np.nextafter(1, 2)], [5.0, 3.0])["corr"] == -1
    assert pair([0.1, 0.3], [1e-8, 7.0])["corr"] == 1
    assert pair([1e100, 2e100, 4e100], [1e100, 3e100, 2e100])["corr"] == pytest.approx(
        0.3273268353539886
    )
    assert pair([0.7, 0.7, 0.7, 1e9], [1, 2, 4, None])["corr"] is None


@pytest.mark.parametrize("size", [1e200, 1e-200])
@pytest.mark.parametrize("least", [0, 1])
def test_values_that_cannot_be_squared_are_refused(front, size, least):
    with front.refuses("'x0' is too large or too small"):
        front.ols(pl.DataFrame({"x0": (i + least) * size, "y": z}), "y")


def test_arrow_batch_shapes():
    table = messy(0).to_arrow()
    expected = duckreg.ols(table, "y", by="g", weights="w")
    padded = pa.concat_tables([table[:7], table, table[:3]]).combine_chunks()[7:-3]
    pieces = pa.concat_tables([table[:0], table[:11], table[11:11], table[11:150], table[150:]])
    encoded = pa.table({name: pieces[name].dictionary_encode() for name in table.column_names})
    for source in (padded, pieces, encoded, pieces.to_reader()):
        assert_same(duckreg.ols(source, "y", by="g", weights="w"), expected)


def test_cross_validation_keeps_an_effect_in_discrete_data(front):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (100_000, 3))
    y = rng.random(100_000) < 0.3 + 0.2 * x[:, 0]
    for seed in range(3):
        assert front.lasso_cv(frame_of(x, y), "y", seed=seed)["estimate"][1] == pytest.approx(
            0.2, abs=0.015
        )


def test_level_means_without_an_intercept(front):
    frame = pl.DataFrame({"c": list("abacb"), "y": [1, 10, 3, 7, 20]})
    result = front.ols(frame, "y", intercept=False)
    assert result["term"].to_list() == ["c=a", "c=b", "c=c"]
    assert_allclose(estimates(result), [2, 15, 7])


def test_duplicates_share_their_coefficient(front):
    frame = frame_of(*problem(1, features=3))
    whole = estimates(front.lasso(frame, "y", 0.01))
    found = estimates(front.lasso(frame.with_columns(a="x0", b=-pl.col("x0")), "y", 0.01))
    third = whole[1] / 3
    assert third != 0
    assert_allclose(found, [whole[0], third, *whole[2:], third, -third], rtol=1e-10)


def test_group_lasso_by_hand(front):
    x = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    result = front.group_lasso(frame_of(x, [7.5, -1.5, 0.5, -6.5]), "y", 1, groups=[["x0", "x1"]])
    assert_allclose(estimates(result), [0, 2.4, 3.2, 0], atol=1e-12)
    assert result["estimate"][3] == 0


def test_odd_column_names(front):
    names = ['a"b', "it's", "x; DROP TABLE t", "größe", "^a.*$", "select", "user", "penalty"]
    x, y = problem(0, features=len(names))
    odd = pl.DataFrame({**dict(zip(names, x.T, strict=True)), "y": y})
    for options in ({}, {"features": names}):
        result = front.ridge(odd, "y", 1, **options)
        assert result["term"].to_list()[1:] == names
        assert_allclose(estimates(result), estimates(frame_of(x, y).regreg.ridge("y", 1)))
    assert front.predict(odd, result)["prediction"].null_count() == 0
    for name in names[:-1]:
        keyed = pl.DataFrame({name: x[:, 0] > x[:, 0].mean(), "x": x[:, 1], "y": y, "z": y})
        assert front.ols(keyed, "y", by=name, exclude="z").columns[0] == name


@pytest.mark.parametrize("model", ["ridge", "elastic_net"])
def test_extreme_penalties_reach_their_limits(front, model):
    frame, fit = messy(0), getattr(front, model)
    assert_allclose(estimates(fit(frame, "y", 1e-300)), estimates(fit(frame, "y", 1e-8)), atol=1e-5)
    assert np.abs(estimates(fit(frame, "y", 1e307))[1:]).max() < 1e-250


def test_a_category_with_no_values(front):
    frame = messy(0).with_columns(c=pl.lit(None, pl.String))
    result = front.lasso(frame, "y", 1, features="c", by="g", missing="drop")
    assert set(result["status"]) == {"no_rows"}


def test_wide_data_has_the_same_statuses_and_guards():
    frame = frame_of(*problem(0, 10, 1100), g=[0] * 8 + [1, 2])
    holed = frame.with_columns(y=pl.when(pl.col("g") != 1).then("y"))
    path = holed.regreg.ridge_path("y", by="g", n_penalties=3)
    assert path.unique("g", maintain_order=True)["status"].to_list() == ["ok", "no_rows", "ok"]
    with pytest.raises(duckreg.DuckregError, match="'x3' is too large"):
        frame.with_columns(pl.col("x3") * 1e200).regreg.lasso("y", 1)


def test_pandas_categories_of_numbers_are_categories():
    frame = messy(0)
    found = duckreg.ols(frame.to_pandas().astype({"w": "category", "g": "category"}), "y", by="g")
    assert_same(found, frame.regreg.ols("y", by="g", categorical="w"))


def test_a_column_with_no_name_and_names_that_differ_in_case(con):
    frame = messy(0).rename({"a": ""})
    assert frame.regreg.predict(frame.regreg.ols("y"))["prediction"].null_count() < 60
    con.register("t", messy(0))
    query = 'SELECT a, b AS "A", y FROM t'
    assert_same(
        duckreg.ols(con.sql(query), "y"), con.sql("FROM ols_fit(?, 'y')", params=[query]).pl()
    )


@pytest.mark.parametrize("rows", [12, 5000])
@pytest.mark.parametrize("offset", [0, 100])
def test_a_total_of_floats_is_aliased(front, rows, offset):
    parts = (np.random.default_rng(rows).normal(size=(rows, 6)) + offset).astype(np.float32)
    y = np.random.default_rng(0).normal(size=rows) + parts[:, 0]
    for count in (2, 6):
        frame = frame_of(parts[:, :count], y, total=parts[:, :count].sum(1))
        result = front.ols(frame, "y")
        assert result["status"].to_list() == ["ok"] * (count + 1) + ["aliased"]
        assert_same(result[:-1], front.ols(frame.drop("total"), "y"))


def test_honest_floats_are_not_aliased(front):
    rng = np.random.default_rng(0)
    year, a = rng.integers(2015, 2025, 500), rng.normal(size=500)
    frame = pl.DataFrame(
        {
            "year": year, "square": year**2, "a": a, "near": a + 1e-5 * rng.normal(size=500),
            "latitude": 51.5 + 1e-3 * rng.normal(size=500), "y": a + rng.normal(size=500),
        }
    ).cast(pl.Float32)  # fmt: skip
    result = front.ols(frame, "y")
    assert set(result["status"]) == {"ok"}
    assert_same(result, front.ols(frame.cast(pl.Float64), "y"))


def test_the_rounding_of_floats_survives_adding_saving_and_rolling(tmp_path):
    x, y = problem(0, features=2)
    x = x.astype(np.float32)
    frame = frame_of(x, y, total=x.sum(1))
    duckreg.moments(frame[:30], "y").save(tmp_path / "m")
    doubles = duckreg.moments(frame[30:].cast(pl.Float64), "y")
    both = doubles + duckreg.Moments.load(tmp_path / "m")
    assert duckreg.ols(both, "y")["status"][-1] == "aliased"
    windows = frame.with_row_index().regreg.rolling("y", ["x0", "x1", "total"], "index", 20)
    assert (windows["total"].count(), windows["x1"].count()) == (0, 41)


def test_decimal_weights_are_their_values(front):
    frame = messy(0).with_columns(pl.col("w") / 4)
    exact = frame.cast({"w": pl.Decimal(9, 2)})
    for name, values in [("ridge", [50]), ("ols_summary", [])]:
        fit = getattr(front, name)
        options = {"weights": "w", "features": ["a", "b", "w"]}
        expected = fit(frame, "y", *values, **options)
        for missing in ({}, {"missing": "drop"}):
            assert_same(fit(exact, "y", *values, **options, **missing), expected)


def test_categorical_columns_join_the_features(front):
    frame = messy(0)
    assert_same(
        front.ols(frame, "y", features=["b", "a"], categorical=["g", "g"]),
        front.ols(frame, "y", features=["b", "a", "g"], categorical="g"),
    )
    clustered = front.ols(frame, "y", exclude="c", cluster="w", categorical="w")
    assert clustered["term"][-1] == "w=3"


def sparse_frame():
    row = pl.int_range(300)
    return messy(0, gaps=0).with_columns(
        note=pl.when(row % 10 == 0).then("c"), rare=pl.when(row < 140).then(row**2)
    )


def test_losing_most_rows_is_refused_unless_asked_for(front):
    frame = sparse_frame().drop("c")
    message = r"drop 286 of 300 rows.*'note' \(270\), 'rare' \(160\).*'impute', or to 'drop'"
    for name, values, options in [
        ("ols", ["y"], {}), ("ols_summary", ["y"], {}), ("ridge", ["y", 1], {"by": "g"}),
        ("lasso_cv", ["y"], {"folds": 2, "n_penalties": 3}), ("vif", [], {}),
    ]:  # fmt: skip
        with front.refuses(message):
            getattr(front, name)(frame, *values, **options)
        assert len(getattr(front, name)(frame, *values, missing="drop", **options))
    assert front.ols(frame, "y", missing="drop")["n_obs"][0] == 14
    assert front.corr_matrix(frame)["n_obs"].min() == 140


def test_rows_without_a_target_or_a_weight_are_not_lost(front):
    row = pl.int_range(300)
    frame = sparse_frame().with_columns(twin=pl.col("rare").sqrt())
    options = {"features": ["a", "rare", "twin"]}
    for kept, absent in [(280, False), (281, True)]:
        for source, more in [
            (frame.with_columns(y=pl.when(row < kept).then("y")), {}),
            (frame.with_columns(w=(row < kept).cast(int).cast(pl.Decimal(3, 1))), {"weights": "w"}),
            (
                frame.with_columns(
                    y=pl.when(row < kept).then("y"), w=pl.when(row < kept).then(1.5)
                ),
                {"weights": "w"},
            ),
        ]:
            if absent:
                with front.refuses("drop 141 of 281 rows"):
                    front.ols(source, "y", **options, **more)
            else:
                assert front.ols(source, "y", **options, **more)["n_obs"][0] == 140


def test_the_threads_of_either_route_count_lost_rows_alike(con):
    con.execute(
        """SET threads = 3; CREATE TABLE t AS SELECT if(r % 10 < 3, r, NULL) AS a, sqrt(a) AS b,
        r % 7 AS y, (r % 10 < 6)::INT AS half, (r % 10 < 7)::INT AS more FROM range(370_000) s(r)"""
    )
    call = "SELECT n_obs FROM ols_summary(t, 'y', features := ['a', 'b'], weights := {})".format
    assert con.sql(call("'half'")).fetchall() == [(111_000,)]
    for weights, message in [("'more'", "148,000 of 259,000"), ("NULL", "259,000 of 370,000")]:
        with pytest.raises(duckdb.Error, match=f"drop {message} rows"):
            con.sql(call(weights)).fetchall()


def test_moments_lose_most_rows_only_if_asked(tmp_path):
    frame = sparse_frame()
    parts = [duckreg.moments(part, "y", features="rare") for part in (frame[:200], frame[200:])]
    sum(parts).save(tmp_path / "m")
    saved = duckreg.Moments.load(tmp_path / "m")
    with pytest.raises(duckreg.DuckregError, match="drop 160 of 300 rows"):
        duckreg.ols(saved, "y")
    chosen = duckreg.moments(frame, "y", features="rare", missing="drop")
    assert_same(duckreg.ols(saved, "y", missing="drop"), duckreg.ols(chosen, "y"))


def _smooth_curves(rows=90, features=24):
    """As collinear as spectra are, with a target that needs their faintest directions."""
    random = np.random.default_rng(0)
    hidden = random.normal(size=(rows, features))
    mixing = np.linalg.qr(random.normal(size=(features, features)))[0]
    x = hidden * np.logspace(0, -6, features) @ mixing
    return np.round(x * 2**23) / 2**23, hidden.sum(1) + random.normal(size=rows) / 10


def _check_fit(fit, x, y, expected_r2, slack):
    w = fit["estimate"].to_numpy()[1:]
    residual = y - y.mean() - (x - x[0] - (x - x[0]).mean(0)) @ w
    assert set(fit["status"]) == {"ok"}
    assert fit["r2"][0] == pytest.approx(1 - residual.var() / y.var(), abs=1e-8)
    assert fit["r2"][0] == pytest.approx(expected_r2, abs=slack)


@pytest.mark.parametrize("name", ["ols", "ridge", "lasso", "elastic_net"])
def test_a_column_that_is_constant_but_for_rounding_hides_no_other(name):
    x, y = _smooth_curves()
    more = {"ols": {}, "elastic_net": {"penalty": 1e-11, "l1_ratio": 0.99}}

    def fit(x):
        return getattr(duckreg, name)(x, y, **more.get(name, {"penalty": 1e-11}))

    with_it = np.c_[np.where(np.arange(len(y)) % 2, 0.1 + 0.2, 0.3), x]
    _check_fit(fit(with_it), with_it, y, fit(x)["r2"][0], 1e-4 if name == "ols" else 1e-8)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_an_exact_offset_changes_no_penalised_fit(name):
    x, y = _smooth_curves()
    moved, fit = x + 2**29, lambda x: getattr(duckreg, name)(x, y, 1e-11)
    assert (moved - 2**29 == x).all()
    _check_fit(fit(moved), moved, y, fit(x)["r2"][0], 1e-8)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_an_exact_offset_changes_no_fit_with_free_terms(name):
    x, y = _smooth_curves()
    free = {"penalty_factors": dict.fromkeys(("x0", "x1", "x2", "x3"), 0)}
    moved = x + np.r_[np.zeros(4), np.full(20, 2**29)]
    fit, plain = (getattr(duckreg, name)(own, y, 1e-11, **free) for own in (moved, x))
    _check_fit(fit, moved, y, plain["r2"][0], 1e-8)
