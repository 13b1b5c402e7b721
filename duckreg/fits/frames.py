"""Arrays as the columns of a result."""

import functools
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.values import as_frame
from duckreg.problems.design import Design
from duckreg.request.results import sql_type

_NUMPY_TYPES = {"BIGINT": np.dtype(np.int64), "DOUBLE": np.dtype(np.float64)}

# A column that repeats itself is stored once, as a chunk of about this many rows.
_CHUNK_ROWS = 2**15


def column(name: str, values: np.ndarray) -> pa.Array:
    """NaN becomes NULL. The rows of a matrix become lists."""
    if values.ndim == 2:
        ends = np.arange(len(values) + 1) * values.shape[1]
        unknown = pa.array(np.isnan(values).any(1))
        return pa.LargeListArray.from_arrays(ends, values.ravel(), mask=unknown)
    return pa.array(values, pa.int64() if sql_type(name) == "BIGINT" else None, from_pandas=True)


def series(name: str, values: np.ndarray) -> pl.Series:
    """As `column`. Polars takes an array of the right type more quickly than through Arrow."""
    if values.dtype == _NUMPY_TYPES.get(sql_type(name), object):
        return pl.Series(name, values, nan_to_null=True)
    return pl.Series(name, column(name, values))


def text(values: Sequence[str | None], index: np.ndarray) -> pa.Array:
    """values[index], without copying the text of a long column."""
    return _take_text(pa.array(values, pa.string_view()), index)


def _take_text(distinct: pa.Array, index: np.ndarray) -> pa.Array:
    _, views, *data = distinct.buffers()
    validity = None
    if distinct.null_count:
        valid = distinct.is_valid().to_numpy(False)[index]
        validity = pa.py_buffer(np.packbits(valid, bitorder="little"))
    chosen = pa.py_buffer(np.frombuffer(views, "V16", len(distinct)).take(index))
    return pa.Array.from_buffers(pa.string_view(), len(index), [validity, chosen, *data])


def keyed(
    keys: pa.RecordBatch | None, groups: np.ndarray, columns: list[pl.Series]
) -> pl.DataFrame:
    """`groups` has each row's group number. Short columns repeat, without being copied."""
    if keys is not None:
        columns = as_frame(keys.take(groups)).get_columns() + columns
    lengths = list(map(pl.Series.len, columns))
    step, length = min(lengths), max(lengths)
    if step == length:
        return columns[0].to_frame().hstack(columns[1:])

    def chunk(start: int) -> pl.DataFrame:
        rows = min(step, length - start)
        return pl.DataFrame([own.slice(start % len(own), rows) for own in columns])

    return stack(list(map(chunk, range(0, length, step))))


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Extends the first, since `concat` needs Polars' threads, which a forked child lacks."""
    whole, *rest = tables
    for table in rest:
        whole.vstack(table, in_place=True)
    return whole


@functools.lru_cache(32)
def _constant(name: str, value: str | None, rows: int) -> pl.Series:
    kind = pl.String if sql_type(name) == "VARCHAR" else pl.Float64
    return pl.Series(name, [value], kind).new_from_index(0, rows)


class ModelRows:
    """The rows of a model table: for each problem and step, one for each term that it shows."""

    def __init__(self, design: Design, steps: int) -> None:
        self._terms, self._steps = design.terms, steps
        self._count, self._width = len(design.present), len(design.terms) + 1
        self._shown: np.ndarray | None = None  # [B, 1 + P], unless all show the same terms
        self._first = int(not design.shows_intercept)
        if design.present.all():
            self._size = self._width - self._first
            self._length = self._count * steps * self._size
            self._chunk = min(self._length, -(-_CHUNK_ROWS // self._size) * self._size)
        else:
            shown = np.c_[np.full(self._count, design.shows_intercept), design.present]
            shown[:, -1] |= ~shown.any(1)  # a group without rows still gets its status
            self._shown, self._mask = shown, shown[:, None].repeat(steps, 1)
            self._length = self._chunk = int(shown.sum()) * steps

    def sizes(self) -> np.ndarray:
        """[B × K]: how many rows each model has."""
        if self._shown is None:
            return np.full(self._count * self._steps, self._size)
        return self._shown.sum(1).repeat(self._steps)

    def per_term(self, values: np.ndarray) -> np.ndarray:
        """From [B, K or 1, 1 + P, …]."""
        values = values if values.shape[1] == self._steps else values.repeat(self._steps, 1)
        if self._shown is None:
            return values[:, :, self._first :].reshape(-1, *values.shape[3:])
        return values[self._mask]

    def per_model(self, values: np.ndarray) -> np.ndarray:
        """From [B, K] or [B]."""
        values = values if values.size == self._count * self._steps else values.repeat(self._steps)
        return values.repeat(self._size if self._shown is None else self.sizes())

    def model_column(self, name: str, values: np.ndarray) -> pl.Series:
        if self._chunk < self._length and (values == values.flat[0]).all():
            return series(name, np.full(self._chunk, values.flat[0]))
        return series(name, self.per_model(values))

    def term_column(self, name: str) -> pl.Series:
        """One of those that name or define a term."""
        labels = self._terms.labels(name)
        if self._shown is not None:
            index = self._mask.nonzero()[2]
        elif self._chunk == self._width and not self._first:
            return labels
        else:
            index = np.arange(self._chunk) % self._size + self._first
        # Polars' own gather needs its threads, which a forked child lacks.
        views = labels.to_arrow(compat_level=pl.CompatLevel.newest())
        return pl.Series(name, _take_text(views, index))

    def constant(self, name: str, value: str | None) -> pl.Series:
        make = _constant if self._chunk <= _CHUNK_ROWS else _constant.__wrapped__
        return make(name, value, self._chunk)
