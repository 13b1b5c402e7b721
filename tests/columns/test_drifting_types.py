"""Batches, partitions and moments whose types differ but whose values agree."""

import datetime
import itertools
import json
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, estimates, messy
from numpy.testing import assert_allclose

import duckreg
from duckreg.columns import batches


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


def spread(parts):
    frames = [
        part.to_pandas(types_mapper=pd.ArrowDtype) if isinstance(part, pa.Table) else part
        for part in parts
    ]
    return dd.from_delayed(list(map(dask.delayed, frames)), meta=frames[0][:0], verify_meta=False)


def added(parts, **options):
    return sum(duckreg.moments(part, "y", **options) for part in parts)


def coded(values, dictionary, index=None, ordered=False):
    indices = pa.array([dictionary.index(value) for value in values], index or pa.int8())
    return pa.DictionaryArray.from_arrays(indices, pa.array(dictionary), ordered=ordered)


CATEGORIES = {
    "enum": lambda c, y: pl.DataFrame({"c": pl.Series(c, dtype=pl.Enum(c)), "x": 0, "y": y}),
    "pandas": lambda c, y: pd.DataFrame({"c": pd.Categorical(c), "x": 0, "y": y}),
    "ordered": lambda c, y: pd.DataFrame({"c": pd.Categorical(c, ordered=True), "x": 0, "y": y}),
    "arrow": lambda c, y: pa.table({"c": coded(c, c, ordered=True), "x": [0] * len(c), "y": y}),
}


@pytest.mark.parametrize("first", CATEGORIES)
@pytest.mark.parametrize("second", CATEGORIES)
def test_dictionaries_that_change(first, second):
    parts = [CATEGORIES[first](["a", "b"], [0, 1]), CATEGORIES[second](["a", "c"], [0, 3])]
    result = duckreg.ols(added(parts, features="c"), "y")
    assert result["term"].to_list() == ["(intercept)", "c=a", "c=b", "c=c"]
    assert_allclose(estimates(result), [0, 0, 1, 3], atol=1e-12)
    keyed = duckreg.ols_summary(added(parts, by="c", features="x"), "y")
    assert keyed.select(pl.col("c").cast(str), "n_obs").rows() == [("a", 2), ("b", 1), ("c", 1)]


@pytest.mark.parametrize("levels", ["abc", (1, 2, 3)])
@pytest.mark.parametrize("options", [{}, {"errors": "hc1"}, {"by": "c"}])
def test_dask_categories_and_arrow_streams(levels, options):
    a, b, c = levels
    frame = pd.DataFrame({"c": [a, c] * 4 + [a, b] * 4, "x": np.arange(16) % 5, "y": range(16)})
    expected = duckreg.ols(frame.astype({"c": "category"}), "y", **options)
    unknown = dd.from_pandas(frame, npartitions=2).astype({"c": "category"})
    assert_same(duckreg.ols(unknown, "y", **options), expected)
    if levels == "abc":
        halves = (half.astype({"c": "category"}) for half in (frame[:8], frame[8:]))
        stream = pa.concat_tables(pa.Table.from_pandas(h, preserve_index=False) for h in halves)
        assert_same(duckreg.ols(stream, "y", **options), expected)


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        (["low", "high"], ["low", "mid", "high"], ["low", "mid", "high"]),
        (["mid", "high"], ["low", "mid"], ["low", "mid", "high"]),
        (["low", "high"], ["high", "low"], ["low", "high"]),
    ],
)
def test_declared_orders_merge(first, second, order):
    parts = [CATEGORIES["enum"](levels, range(len(levels))) for levels in (first, second)]
    assert duckreg.ols(added(parts, features="c"), "y")["level"].to_list()[1:] == order


def test_small_dictionaries_that_unite_past_their_index_and_hold_null():
    names = [[None, *(f"level {k}" for k in range(start, start + 100))] for start in (0, 100)]
    y = np.random.default_rng(0).normal(size=(2, 303))
    stream = pa.concat_tables(
        pa.table({"c": coded(levels * 3, levels), "x": y[k] ** 2, "y": y[k]})
        for k, levels in enumerate(names)
    )
    whole = stream.cast(pa.schema({"c": pa.string(), "x": pa.float64(), "y": pa.float64()}))
    for options in ({}, {"missing": "impute"}, {"cluster": "c"}):
        assert_same(duckreg.ols(stream, "y", **options), duckreg.ols(whole, "y", **options))
    model = duckreg.ridge(whole, "y", 1, missing="impute")
    assert_same(duckreg.predict(stream, model)[:, 1:], duckreg.predict(whole, model)[:, 1:])


@pytest.mark.parametrize(
    "kinds",
    [
        (pa.decimal128(9, 0), pa.decimal128(9, 2)),
        (pa.timestamp("ns"), pa.timestamp("us")),
        (pa.int64(), pa.float64()),
        (pa.decimal128(9, 3), pa.float32()),
    ],
)
@pytest.mark.parametrize("spill", [False, True])
def test_large_partitions_with_robust_errors(kinds, spill, monkeypatch):
    if spill:
        monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 0)
    rng = np.random.default_rng(0)
    x = rng.integers(0, 10, (3, 200_000))
    y = 2 * x + rng.normal(size=x.shape)
    parts = [pa.table({"x": typed(x[k], kinds[(k + spill) % 2]), "y": y[k]}) for k in range(3)]
    found = duckreg.ols(spread(parts), "y", errors="hc1")
    whole = duckreg.ols(pl.DataFrame({"x": x.ravel(), "y": y.ravel()}), "y", errors="hc1")
    assert_same(found, whole, ignore=["level"])
    assert found["estimate"][1] == pytest.approx(2, abs=0.002)


def test_decimal_objects_after_a_partition_of_gaps():
    parts = [
        pd.DataFrame({"x": pd.Series(x, dtype=object), "y": y})
        for x, y in [([None], [0]), ([Decimal(5), Decimal(6)], [10, 12]), ([Decimal("7.50")], [15])]
    ]
    for errors in ("classical", "hc1"):
        assert estimates(duckreg.ols(spread(parts), "y", errors=errors))[1] == pytest.approx(2)


NUMBERS = [
    pa.int8(), pa.uint64(), pa.int64(), pa.float32(), pa.float64(), pa.decimal128(9, 0),
    pa.decimal128(20, 2), pa.decimal64(12, 5), pa.decimal256(50, 1),
]  # fmt: skip
TIMES = [pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")]


def typed(values, kind, mask=None):
    array = pa.array(values, mask=mask)
    if pa.types.is_timestamp(kind):
        return array.cast(pa.timestamp("s")).cast(kind)
    return (array.cast(pa.string()) if pa.types.is_decimal(kind) else array).cast(kind)


def drifting(seed, rows=240):
    """One table, and its rows in parts whose types are drawn at random."""
    rng = np.random.default_rng(seed)
    numbers = {name: rng.integers(0, top, rows) for name, top in zip("xwgfk", (99, 4, 2, 3, 7), strict=True)}  # fmt: skip
    numbers["t"] = 1_700_000_000 + 3600 * rng.permutation(rows)
    numbers["y"] = numbers["x"] // 2 + rng.integers(0, 30, rows)
    gaps, level = (
        {"x": rng.random(rows) < 0.1, "g": rng.random(rows) < 0.3},
        rng.integers(0, 4, rows),
    )

    def table(part, draw):
        columns = {
            name: typed(values[part], draw(TIMES if name == "t" else NUMBERS), gaps.get(name, np.zeros(rows, bool))[part])
            for name, values in numbers.items()
        }  # fmt: skip
        text = np.array(list("nesw"))[level[part]].tolist()
        encodings = [pa.array(text), coded(text, [*rng.permutation(list("nesw"))], pa.int16())]
        return pa.table(columns | {"c": draw(encodings)})

    cuts = [0, *np.sort(rng.integers(0, rows, 3)), rows]
    parts = [
        table(slice(*cut), lambda kinds: kinds[rng.integers(len(kinds))])
        for cut in itertools.pairwise(cuts)
    ]
    return table(slice(None), lambda kinds: kinds[0]), parts


def assert_same_values(found, expected):
    """Keys, and the levels that spell numbers, show their type."""
    loose = [name for name in ("g", "t") if name in found.columns]
    assert_same(
        found.cast({n: expected[n].dtype for n in loose}), expected, 1e-7, ["term", "level"]
    )


@pytest.mark.parametrize("seed", range(8))
def test_parts_of_any_types_equal_the_whole(seed):
    whole, parts = drifting(seed)
    model = duckreg.ridge(whole, "y", 1, by="g", categorical="f")
    for name, values, options in [
        ("ridge", ["y", 30], {"weights": "w", "by": "g", "categorical": "f", "missing": "impute"}),
        ("ols", ["y"], {"weights": "w", "cluster": "k", "by": "g"}),
        ("ridge_cv", ["y"], {"fold_column": "f", "split": "forward", "n_penalties": 3}),
        ("ridge_cv", ["y"], {"folds": 3, "categorical": "f", "n_penalties": 3}),
        ("cov_matrix", [], {"weights": "w"}),
        ("rolling", ["y", ["x"], "t", "2d"], {"by": "g", "half_life": "1d"}),
        ("score", ["y", model], {}),
    ]:
        function = getattr(duckreg, name)
        assert_same_values(
            function(spread(parts), *values, **options), function(whole, *values, **options)
        )
    assert_allclose(
        *(duckreg.predict(rows, model)["prediction"] for rows in (spread(parts), whole))
    )
    options = {"weights": "w", "by": "g", "categorical": "k", "missing": "impute"}
    assert_same_values(
        duckreg.ols(added(parts, **options), "y"), duckreg.ols(whole, "y", **options)
    )


def test_threads_that_meet_different_levels_equal_one_scan(con):
    """A row group has 122,880 rows, so each thread meets its own levels, keys and gaps."""
    con.execute(
        """SET threads = 3; CREATE TABLE t AS SELECT r // 100_000 AS part,
        ['n', 'e', 's', 'w', NULL][part + 1 + r % 2]::ENUM('n', 'e', 's', 'w') AS c,
        if(part = 0, NULL, r % 7 / 4)::DECIMAL(9, 2) AS x, (r % 3 / 2)::DECIMAL(4, 1) AS w,
        (part + r % 5 + r % 7)::FLOAT AS y FROM range(370_000) s(r)"""
    )
    whole = con.table("t").pl().cast({"c": pl.String}).cast({"c": pl.Enum(list("nesw"))})
    for role, name in [("features", "x"), ("categorical", "part"), ("by", "part")]:
        call = f"ridge_fit(t, 'y', 1e4, weights := 'w', missing := 'impute', {role} := '{name}')"
        expected = duckreg.ridge(whole, "y", 1e4, weights="w", missing="impute", **{role: name})
        assert_same(con.sql(f"FROM {call}").pl(), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_a_finer_unit_costs_no_digits(order):
    start, y = 1_700_000_000_123_457, np.arange(10)
    parts = [
        pa.table({"t": pa.array(start + y[:5], pa.timestamp("us")), "y": y[:5]}),
        pa.table({"t": pa.array((start + y[5:]) * 1000, pa.timestamp("ns")), "y": y[5:]}),
    ][::order]
    for source, errors in [(added(parts), "classical"), (spread(parts), "hc1")]:
        assert estimates(duckreg.ols(source, "y", errors=errors))[1] == pytest.approx(
            1e6, rel=1e-12
        )


def test_a_constant_stays_one_from_decimals_to_doubles():
    parts = [
        pl.DataFrame({"k": [k] * 3, "y": [y, 2, 4]}) for k, y in [(Decimal("0.57"), 1), (0.57, 9)]
    ]
    for ordered in (parts, parts[::-1]):
        assert duckreg.ols(added(ordered), "y")["status"][1] == "aliased"


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (pa.array(["007"]), pa.array([7]), "large_string in some rows and int64"),
        (pa.array([0.1], pa.float32()), pa.array([0.1]), "float in some rows and double"),
        (pa.array([2**60 + 1]), pa.array([0.5]), "int64 in some rows and double"),
        (pa.array([0], pa.timestamp("s")), pa.array([0], pa.timestamp("s", "UTC")), "tz=UTC"),
        (pa.array([datetime.date(2024, 1, 1)]), pa.array([1]), "date32.* in some rows and int64"),
    ],
)
@pytest.mark.parametrize("role", ["categorical", "by", "fold_column"])
def test_keys_that_cannot_match_are_refused(first, second, message, role):
    parts = [pa.table({"k": values, "x": [1], "y": [1]}) for values in (first, second)]
    with pytest.raises(duckreg.DuckregError, match=f"'k' has type .*{message}"):
        added(parts, **{role: "k"})


@pytest.mark.parametrize("later", [pa.array(["1"]), pa.array([1], pa.timestamp("s"))])
def test_a_number_that_turns_into_something_else_is_refused(later):
    parts = [pa.table({"x": values, "y": [1]}) for values in (pa.array([1]), later)]
    with pytest.raises(duckreg.DuckregError, match="'x' has type int64 in some rows"):
        duckreg.ols(spread(parts), "y")


def test_keys_match_across_their_types():
    day = datetime.datetime(2024, 1, 1)
    for first, second in [
        (pa.array([True, None]), pa.array([1, None])),
        (pa.array([day.date(), None]), pa.array([day, None])),
        (pa.array([day, None], pa.timestamp("s", "UTC")), pa.array([day, None], pa.timestamp("ns", "Asia/Tokyo"))),
        (pa.array([Decimal("0.10"), None]), pa.array([0.1, None])),
    ]:  # fmt: skip
        parts = [
            pa.table({"k": k, "x": [x, x], "y": [1, 2]}) for x, k in enumerate((first, second))
        ]
        assert duckreg.ols_summary(added(parts, by="k"), "y")["n_obs"].to_list() == [2, 2]


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize("size", ["9d", 20])
def test_the_time_unit_changes_no_window(front, zone, size):
    hours = np.cumsum(np.random.default_rng(0).integers(1, 30, 300))
    at = pl.Series(1_700_000_000_000 + 3_600_000 * hours).cast(pl.Datetime("ms", zone))
    results = [
        front.rolling(
            messy(0).with_columns(at=at.dt.cast_time_unit(unit)), "y", ["a"], "at", size, half_life="1d"
        ).drop("at")
        for unit in ("us", "ms", "ns")
    ]  # fmt: skip
    assert results[0]["a"].count() > 250
    for result in results[1:]:
        assert_same(result, results[0])


def test_the_time_unit_changes_no_random_fold(front):
    microseconds = 1_700_000_000_000_000 + np.random.default_rng(0).integers(0, 10**7, 300)
    frame = messy(0).with_columns(at=pl.Series(microseconds).cast(pl.Datetime("us")))
    finer = frame.with_columns(pl.col("at").dt.cast_time_unit("ns"))
    assert_same(*(front.ridge_path(rows, "y", folds=3, penalties=[1]) for rows in (finer, frame)))


@pytest.mark.parametrize("seed", range(3))
def test_the_names_of_levels_change_no_prediction(front, seed):
    names = np.random.default_rng(seed).permutation(["a", "A", "007", "7", "true", "no value"])
    frame = messy(seed)
    renamed = frame.with_columns(pl.col("c").replace(list("nesw"), names[:4]))
    for penalty in (0, 1):
        before, after = (
            front.predict(rows, front.ridge(rows, "y", penalty, categorical="c"))["prediction"]
            for rows in (frame, renamed)
        )
        assert_allclose(after, before)


def test_saved_sums_of_unscaled_decimal_weights_are_migrated(tmp_path):
    frame, path = messy(0), tmp_path / "m.npz"
    duckreg.moments(frame.with_columns(pl.col("w") * 25), "y", weights="w").save(path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    header["divisors"][0] = 100.0
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    expected = frame.with_columns(pl.col("w") / 4).regreg.ols_summary("y", weights="w")
    assert_same(duckreg.ols_summary(duckreg.Moments.load(path), "y"), expected)
