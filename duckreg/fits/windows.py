"""Which rows belong to the window that ends at each row."""

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.types import Column, Kind, value_type
from duckreg.columns.values import as_key, decoded, is_missing, plain, polars_knows, unusable
from duckreg.errors import DuckregError
from duckreg.request.options import Options
from duckreg.request.values import ALL_ROWS, Span


def ordering(values: pa.Array, column: Column, options: Options) -> pl.Series:
    values = plain(values, column.name)
    if is_missing(values, column.name).any():
        raise DuckregError(f"order_by {column.name!r} has missing values. Filter those rows out.")
    if column.kind == Kind.ENUM and pa.types.is_dictionary(values.type):
        values = pa.DictionaryArray.from_arrays(values.indices, values.dictionary, ordered=True)
    else:
        values = decoded(values)
    order = as_key(values, column.name)
    if isinstance(order.dtype, pl.List | pl.Array) or order.dtype.is_object():
        raise unusable(column.name, column.type_name)
    if not isinstance(options.size, Span) and not isinstance(options.half_life, Span):
        return order
    if not column.kind.temporal:
        raise DuckregError(
            f"A time span needs a date or timestamp in order_by, but {column.name!r} has type "
            f"{column.type_name}. Cast it, or give a number of rows."
        )
    zone, size = getattr(value_type(values.type), "tz", None), options.size
    if isinstance(size, Span) and (size.months or size.days) and not polars_knows(zone):
        raise DuckregError(
            f"Days and months depend on the time zone, and that of order_by {column.name!r}, "
            f"{zone!r}, is not known. Use a name such as 'America/Los_Angeles'."
        )
    return (
        order
        if isinstance(order.dtype, pl.Datetime) and order.dtype.time_unit == "ns"
        else (order.cast(pl.Datetime("us", getattr(order.dtype, "time_zone", None))))
    )


class Windows:
    """The rows sorted by group and order, and each one's window among them."""

    def __init__(self, groups: np.ndarray | None, order: pl.Series, options: Options) -> None:
        count = len(order)
        frame = pl.DataFrame(
            {"group": np.zeros(count, np.int32) if groups is None else groups, "at": order}
        )
        self.permutation = None
        if groups is not None or not order.is_sorted():
            frame = frame.with_row_index().sort("group", "at")
            self.permutation = frame["index"].to_numpy()
        group, at, rows = frame["group"].to_numpy(), frame["at"], np.arange(count)
        first = np.r_[True, group[1:] != group[:-1]]
        distinct = first | at.ne_missing(at.shift()).to_numpy()
        size = options.size
        self.expands = size == ALL_ROWS
        counts_rows = (
            isinstance(options.half_life, float) if self.expands else isinstance(size, int)
        )
        if counts_rows and not distinct.all():
            raise DuckregError(
                f"order_by {options.order_by!r} has ties, such as {at[int(distinct.argmin())]}, so "
                "a count of rows is ambiguous. Make it unique within by, or give a time span."
            )
        self._first, self._distinct = first, distinct
        self.eligible = np.ones(count, bool)  # long enough, if it has the complete rows
        if isinstance(size, Span):
            self.starts, self.ends = self._by_time(group, at, size)
        elif self.expands:
            self.starts = np.maximum.accumulate(rows * first)
            self.ends = np.append(np.flatnonzero(distinct), count)[np.cumsum(distinct)]
        else:
            group_start = np.maximum.accumulate(rows * first)
            self.starts, self.ends = np.maximum(rows + 1 - (size or 0), group_start), rows + 1
            if options.min_rows is None:
                self.eligible = self.ends - self.starts == size
        self.times = self._in_half_lives(at, options.half_life)

    def previous(self) -> np.ndarray:
        """For each row, the last one of its group that is earlier and not tied with it, or -1."""
        first_tied = np.maximum.accumulate(np.arange(len(self.ends)) * self._distinct)
        return np.where(self._first[first_tied], -1, first_tied - 1)

    @staticmethod
    def _by_time(group: np.ndarray, at: pl.Series, size: Span) -> tuple[np.ndarray, np.ndarray]:
        """The window is (t − size, t]."""
        ticks = at.to_physical().to_numpy()
        earliest = at.dt.offset_by(f"-{size.months}mo{size.days}d{size.microseconds}us")
        # Ranks in place of times make (group, time) one integer that a binary search can find.
        distinct, base = np.unique(ticks), group.astype(np.int64) << 32
        keys = base + np.searchsorted(distinct, ticks, "right")
        before = base + np.searchsorted(distinct, earliest.to_physical().to_numpy(), "right")
        return np.searchsorted(keys, before, "right"), np.searchsorted(keys, keys, "right")

    @staticmethod
    def _in_half_lives(at: pl.Series, half_life: float | Span | None) -> np.ndarray:
        if not isinstance(half_life, Span):
            return np.empty(0) if half_life is None else np.arange(len(at)) / half_life
        ticks = at.to_physical().to_numpy()
        per_microsecond = 1000 if getattr(at.dtype, "time_unit", None) == "ns" else 1
        length = half_life.days * 86_400e6 + half_life.microseconds
        # Unsigned, since nanoseconds 300 years apart differ by more than a signed integer holds.
        return (ticks - ticks.min()).view(np.uint64) / (length * per_microsecond)
