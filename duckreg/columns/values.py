"""Keys and levels as plain Arrow values: their order, and their way into Polars."""

import functools
import uuid
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.types import PER_SECOND
from duckreg.errors import DuckregError

_DAY = 86_400 * 10**9
_POLARS_YEARS = 200_000
_NOT_IN_POLARS = (
    pa.types.is_interval, pa.types.is_union, pa.types.is_run_end_encoded,
    pa.types.is_list_view, pa.types.is_large_list_view,
)  # fmt: skip


def unusable(name: str, kind: object) -> DuckregError:
    return DuckregError(
        f"Column {name!r} has type {kind}, which cannot be used here. Cast it, such as to text."
    )


def decoded(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return takeable(array.dictionary).take(array.indices)
    return array


def takeable(array: pa.Array) -> pa.Array:
    """One layout for all text, which also frees the batch that a view points into, and no runs."""
    kind = array.type
    if kind in (pa.string(), pa.string_view()):
        return array.cast(pa.large_string())
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(array.run_ends.to_numpy(), rows, "right")
        return takeable(array.values).take(runs)
    return array if (own := _without_views(kind)) == kind else array.cast(own)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot pick rows out of views, also where Polars nests them."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        if (inner := _without_views(kind.value_type)) == kind.value_type:
            return kind
        fixed = pa.types.is_fixed_size_list(kind)
        return pa.list_(inner, kind.list_size) if fixed else pa.large_list(inner)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def plain(array: pa.Array, name: str) -> pa.Array:
    """The same values in a type that Arrow can hash and sort. A dictionary stays one."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(_unwrapped(array, name), name)
    if pa.types.is_dictionary(kind):
        return with_dictionary(array, decoded(plain(array.dictionary, name)))
    if pa.types.is_run_end_encoded(kind):
        return plain(takeable(array), name)
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    if pa.types.is_decimal(kind) and (kind.bit_width != 128 or kind.scale < 0):
        digits = min(38, kind.precision - min(kind.scale, 0))
        try:
            return array.cast(pa.decimal128(digits, min(max(kind.scale, 0), digits)))
        except pa.ArrowException:
            raise unusable(name, kind) from None
    if kind == pa.date64():
        return array.cast(pa.date32(), safe=False)
    if pa.types.is_union(kind):
        raise unusable(name, kind)
    return array


def _unwrapped(array: pa.ExtensionArray, name: str) -> pa.Array:
    kind, stored = array.type, array.storage
    if isinstance(kind, pa.Bool8Type):
        return stored.cast(pa.bool_())
    if isinstance(kind, pa.UuidType):
        return pa.array([v and str(uuid.UUID(bytes=v)) for v in stored.to_pylist()], pa.string())
    if isinstance(kind, pa.OpaqueType) and kind.type_name in ("hugeint", "uhugeint"):
        return stored.view(pa.decimal128(38, 0))
    if kind.extension_name.startswith("pandas."):  # what is stored means nothing without pandas
        raise unusable(name, kind.extension_name)
    return stored


def with_dictionary(array: pa.DictionaryArray, dictionary: pa.Array) -> pa.DictionaryArray:
    ordered = array.type.ordered
    return pa.DictionaryArray.from_arrays(array.indices, dictionary, ordered=ordered, safe=False)


def without_nan(array: pa.Array, name: str) -> pa.Array:
    """Plain values, with NULL for NaN."""
    array = plain(array, name)
    if pa.types.is_dictionary(array.type) and pa.types.is_floating(array.type.value_type):
        return with_dictionary(array, without_nan(array.dictionary, name))
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_nan(array), None, array)
    return array


def is_missing(array: pa.Array, name: str) -> np.ndarray:
    array = plain(array, name)
    if pa.types.is_dictionary(array.type):
        absent = array.dictionary.is_null(nan_is_null=True).take(array.indices)
        return absent.fill_null(True).to_numpy(False)
    if not array.null_count and not pa.types.is_floating(array.type):
        return np.zeros(len(array), np.bool_)
    return array.is_null(nan_is_null=True).to_numpy(False)


def ticks(array: pa.Array) -> pa.Array:
    """The integers that dates, times or durations are stored as."""
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def within_years(array: pa.Array, first: int, last: int) -> bool:
    """Whether all dates or timestamps are in these years. DuckDB's infinities are in none."""
    least, most = (bound.as_py() for bound in pc.min_max(ticks(array)).values())
    if least is None:
        return True
    per_day = 1 if pa.types.is_date(array.type) else 86_400 * int(PER_SECOND[array.type.unit])
    start, stop = (np.array([first, last + 1]) - 1970).astype("M8[Y]").astype("M8[D]").view("i8")
    return start <= least // per_day and most // per_day < stop and max(most, -least) < 2**63 - 1


def as_series(array: pa.Array, name: str = "") -> pl.Series:
    """A column for Polars, which takes fewer types than Arrow has and panics at some."""
    array = plain(array, name)
    values = decoded(array)
    if pa.types.is_interval(values.type):
        values = _as_durations(values, name)
    if pa.types.is_timestamp(values.type) and not polars_knows(values.type.tz):
        values = values.view(pa.timestamp(values.type.unit, "UTC"))
    if not suits_polars(values.type):
        raise unusable(name, values.type)
    series = pl.Series(name, values)
    if series.null_count() > values.null_count:  # as for the time 24:00
        raise unusable(name, values.type)
    if series.dtype == pl.String and pa.types.is_dictionary(array.type):
        if not array.type.ordered:
            return series.cast(pl.Categorical)
        return series.cast(pl.Enum(takeable(array.dictionary).drop_null().unique().to_pylist()))
    return series


def as_frame(keys: pa.RecordBatch) -> pl.DataFrame:
    return pl.DataFrame([as_key(keys.column(name), name) for name in keys.schema.names])


def as_key(array: pa.Array, name: str) -> pl.Series:
    series = as_series(array, name)
    dated = series.dtype in (pl.Date, pl.Datetime)
    if dated and not within_years(decoded(plain(array, name)), -_POLARS_YEARS, _POLARS_YEARS):
        raise DuckregError(
            f"Column {name!r} holds infinity, or a date too far off to compute with. "
            "Filter those rows out, or cast the column to text."
        )
    return series


@functools.cache
def polars_knows(zone: str | None) -> bool:
    try:
        pl.Series(pa.array([0], pa.timestamp("us", zone)))
    except pl.exceptions.PolarsError:
        return False
    return True


def suits_polars(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType) or any(is_odd(kind) for is_odd in _NOT_IN_POLARS):
        return False
    if pa.types.is_decimal(kind):
        return kind.bit_width == 128 and kind.scale >= 0
    inner = (kind.field(k).type for k in range(kind.num_fields))
    return polars_knows(getattr(kind, "tz", None)) and all(map(suits_polars, inner))


def _as_durations(intervals: pa.Array, name: str) -> pa.Array:
    values = intervals.to_pylist()
    if any(value and value.months for value in values):
        raise DuckregError(
            f"Column {name!r} holds intervals of months, for which Polars has no type. "
            "Cast it, such as to text."
        )
    return pa.array([v and interval_length(v) // 1000 for v in values], pa.duration("us"))


def interval_length(interval: pa.MonthDayNano) -> int:
    """In nanoseconds. DuckDB compares intervals as if a month had 30 days."""
    return (30 * interval.months + interval.days) * _DAY + interval.nanoseconds


def _sortable(column: pa.Array) -> pa.Array:
    if pa.types.is_interval(column.type):
        lengths = [v and interval_length(v) for v in column.to_pylist()]
        return pa.array(lengths, pa.decimal128(38, 0))
    if pa.types.is_nested(column.type):  # Arrow cannot sort lists
        values = column.to_pylist()
        spelt = list(map(repr, values))
        distinct = dict(zip(spelt, map(_nulls_last, values), strict=True))
        rank = {text: k for k, text in enumerate(sorted(distinct, key=distinct.__getitem__))}
        return pa.array([rank[text] for text in spelt], pa.int64())
    return column.indices if pa.types.is_dictionary(column.type) else column


def _nulls_last(value: object) -> tuple[object, ...]:
    if isinstance(value, dict | list | tuple):
        return 0, [*map(_nulls_last, value.values() if isinstance(value, dict) else value)]
    return (2,) if value is None else (1,) if value != value else (0, value)


def sort_order(columns: Sequence[pa.Array]) -> np.ndarray:
    """Rows by ascending key: enums in declared order, NULL last."""
    ranks = {f"key{k}": _sortable(column) for k, column in enumerate(columns)}
    order = pc.sort_indices(pa.record_batch(ranks), [(name, "ascending") for name in ranks])
    return order.to_numpy().astype(np.int64)


def group_order(keys: pa.RecordBatch | None) -> np.ndarray:
    """Group numbers by ascending key. Without keys there is one group."""
    if keys is None:
        return np.zeros(1, np.int64)
    first, *others = keys.columns
    if others or first.null_count or not pa.types.is_integer(first.type):
        return sort_order(keys.columns)
    return np.argsort(first.to_numpy())  # several times faster, since no two are equal
