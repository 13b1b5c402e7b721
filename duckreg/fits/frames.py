"""Arrays as the columns of a result."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.values import as_frame
from duckreg.problems.design import Design
from duckreg.request.results import sql_type

_TYPES = {"VARCHAR": pa.string_view(), "BIGINT": pa.int64(), "DOUBLE": pa.float64()}

# A column that repeats itself is stored once, as a chunk of about this many rows.
_CHUNK_ROWS = 2**15


def column(name: str, values: np.ndarray) -> pa.Array:
    """NaN becomes NULL. The rows of a matrix become lists."""
    if values.ndim == 2:
        ends = np.arange(len(values) + 1) * values.shape[1]
        unknown = pa.array(np.isnan(values).any(1))
        return pa.LargeListArray.from_arrays(ends, values.ravel(), mask=unknown)
    # Arrow's own search for NaN is the slower one for long columns.
    gaps = len(values) < _CHUNK_ROWS or bool(np.isnan(values.min()))
    return pa.array(values, pa.int64() if sql_type(name) == "BIGINT" else None, from_pandas=gaps)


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
    keys: pa.RecordBatch | None,
    groups: np.ndarray,
    columns: Mapping[str, pa.Array | pa.ChunkedArray],
) -> pl.DataFrame:
    """`groups` has each row's group number."""
    arrays = list(columns.values())
    if pa.ChunkedArray in map(type, arrays):  # Polars keeps the chunks of a stream
        table = pl.DataFrame(pa.Table.from_arrays(arrays, list(columns)).to_reader())
    else:
        table = pl.DataFrame(pa.RecordBatch.from_arrays(arrays, list(columns)))
    if keys is None:
        return table
    shown = as_frame(keys.take(groups))
    if table.n_chunks() > 1:  # Polars would copy a frame whose columns are cut differently
        step = table.to_series().chunk_lengths()[0]
        shown = stack(list(shown.iter_slices(step)))
    return shown.hstack(table)


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Extends the first, since `concat` needs Polars' threads, which a forked child lacks."""
    whole, *rest = tables
    for table in rest:
        whole.vstack(table, in_place=True)
    return whole


@functools.lru_cache(32)
def _constant(name: str, value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, _TYPES[sql_type(name)])
    return text([value], np.zeros(rows, np.int8))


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

    def model_column(self, name: str, values: np.ndarray) -> pa.Array | pa.ChunkedArray:
        if self._chunk < self._length and (values == values.flat[0]).all():
            return self._repeated(column(name, np.full(self._chunk, values.flat[0])))
        return column(name, self.per_model(values))

    def term_column(self, name: str) -> pa.Array | pa.ChunkedArray:
        """One of those that name or define a term."""
        labels = self._terms.labels(name)
        if self._shown is not None:
            return _take_text(labels, self._mask.nonzero()[2])
        if self._chunk == self._width and not self._first:
            return self._repeated(labels)
        return self._repeated(_take_text(labels, np.arange(self._chunk) % self._size + self._first))

    def constant(self, name: str, value: str | None) -> pa.Array | pa.ChunkedArray:
        make = _constant if self._chunk <= _CHUNK_ROWS else _constant.__wrapped__
        return self._repeated(make(name, value, self._chunk))

    def _repeated(self, chunk: pa.Array) -> pa.Array | pa.ChunkedArray:
        if self._chunk == self._length:
            return chunk
        whole, rest = divmod(self._length, self._chunk)
        return pa.chunked_array([chunk] * whole + [chunk[:rest]] * bool(rest))
