"""Keys and levels as text, spelt alike whichever engine they came from."""

import polars as pl
import pyarrow as pa

from duckreg.columns.types import arrow_kind
from duckreg.columns.values import as_series, decoded, plain, unusable, within_years

# Polars has no text form for these, or one that drops digits.
_SPELT_BY_DUCKDB = (
    pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view,
    pa.types.is_fixed_size_binary, pa.types.is_duration, pa.types.is_interval, pa.types.is_time,
)  # fmt: skip


def labels(array: pa.Array, name: str) -> list[str | None]:
    array = decoded(plain(array, name))
    if any(is_odd(array.type) for is_odd in _SPELT_BY_DUCKDB):
        return _by_duckdb(array, name)
    if arrow_kind(array.type).temporal and not within_years(array, 1, 9999):
        near = [within_years(array[k : k + 1], 1, 9999) for k in range(len(array))]
        ours = iter(labels(array.filter(near), name))
        theirs = _by_duckdb(array, name)
        return [next(ours) if is_near else far for is_near, far in zip(near, theirs, strict=True)]
    series = as_series(array, name)
    if isinstance(series.dtype, pl.Datetime):
        if series.dtype.time_zone is None:
            return series.dt.to_string("%Y-%m-%d %H:%M:%S%.f").to_list()
        return series.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%d %H:%M:%S%.f+00").to_list()
    if series.dtype.is_float():
        series = series + 0.0  # no negative zeros
    text = series.cast(pl.String)
    if series.dtype == pl.Float32:  # its shortest form of 123456792 is another whole number
        whole = series.abs().is_between(2**24, 2**53)
        text = series.cast(pl.Float64).cast(pl.String).zip_with(whole.fill_null(False), text)
    return text.to_list()


def _by_duckdb(array: pa.Array, name: str) -> list[str | None]:
    import duckdb

    with duckdb.connect() as connection:
        try:
            if getattr(array.type, "tz", None):
                connection.execute("SET TimeZone = 'UTC'")
            spelt = connection.from_arrow(pa.table({"value": array})).project("value::VARCHAR")
            return [text for (text,) in spelt.fetchall()]
        except duckdb.Error:
            raise unusable(name, array.type) from None
