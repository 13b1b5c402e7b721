"""Kernels that DuckDB calls with a chunk of (call number, struct of columns).

Each gets its thread's state as the address of a record, the chunk, and for predictions the vector
to fill. It returns whether it wants Python next.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from llvmlite import binding
from numba import carray, types
from numba.extending import intrinsic

from duckreg.kernels.accumulate import Cells, Workspace, accumulate
from duckreg.kernels.arrow import ABSENT, View, set_view
from duckreg.kernels.block import Rows
from duckreg.kernels.jit import ZERO, Pointer, callback, kernel, routine
from duckreg.kernels.simd import pointer, typed

IMPORTS: list[str] = []


def imported(name: str, count: int) -> Any:
    IMPORTS.append(name)
    return types.ExternalFunction(f"duckdb_{name}", types.int64(*[types.int64] * count))


def link(addresses: Mapping[str, int]) -> None:
    """Say where DuckDB's `IMPORTS` are, before any of these kernels is compiled or loaded."""
    for name, address in addresses.items():
        binding.add_symbol(f"duckdb_{name}", address)


size_of = imported("data_chunk_get_size", 1)
vector_of = imported("data_chunk_get_vector", 2)
_set_size = imported("data_chunk_set_size", 2)
_reset = imported("data_chunk_reset", 1)
_to_arrow = imported("data_chunk_to_arrow", 3)
field_of = imported("struct_vector_get_child", 2)
data_of = imported("vector_get_data", 1)
validity_of = imported("vector_get_validity", 1)
_make_nullable = imported("vector_ensure_validity_writable", 1)
_refer_to = imported("vector_reference_vector", 2)
copy_bytes = types.ExternalFunction("memcpy", types.int64(types.int64, types.int64, types.int64))


def record(numbers: str, arrays: str = "") -> np.dtype:
    """An array is three words: its address, and the lengths of its first and last axes."""
    fields: list[Any] = [(name, np.int64) for name in numbers.split()]
    return np.dtype(fields + [(name, np.int64, 3) for name in arrays.split()])


# `sources` has each column's position in the struct and its storage.
SUMMING = record(
    "rows rows_between_visits imputed",
    "sources views space faults starts high low shift counts gaps tiles check",
)
COPYING = record("rows least_rows chunk options error array_count", "copied converted arrays")
COPIED = record("position size validity data has_nulls")


class State:
    """A record for a kernel, which keeps the arrays that it points to alive."""

    def __init__(self, kind: np.dtype, **fields: int | np.ndarray) -> None:
        self._fields: dict[str, int | np.ndarray] = {}
        self._record = np.zeros((), kind)
        self.address: int = self._record.ctypes.data
        self.set(**fields)

    def set(self, **fields: int | np.ndarray) -> None:
        self._fields |= fields
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                assert value.flags.c_contiguous
                self._record[name] = (
                    value.__array_interface__["data"][0],
                    len(value),
                    value.shape[-1],
                )
            else:
                self._record[name] = value

    def take(self, name: str) -> int:
        """Read a number, and set it to 0."""
        value = int(self._record[name])
        self._record[name] = 0
        return value


compiled: Callable[[Callable[[int, int, int], int]], Any] = functools.cache(callback)


@intrinsic
def record_at(_: Any, address: Any, kind: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind.dtype))

    return kind.dtype(address, kind), build


@routine
def vector(field: np.ndarray, scalar: Any) -> np.ndarray:
    return carray(typed(field[0], scalar), (field[1],))


@routine
def matrix(field: np.ndarray, scalar: Any) -> np.ndarray:
    return carray(typed(field[0], scalar), (field[1], field[2]))


@routine
def view_columns(chunk: int, state: Any) -> np.ndarray:
    """A flat vector has the layout of an Arrow column, so the row kernels read it where it lies."""
    sources, views = matrix(state.sources, np.int64), matrix(state.views, np.int64)
    row = vector_of(chunk, 1)
    for j in range(len(sources)):
        position, storage = sources[j, 0], sources[j, 1]
        if storage != ABSENT:
            column = field_of(row, position)
            set_view(pointer(views), j, View(storage, data_of(column), validity_of(column), 0))
    return views


def sum_rows(address: int, chunk: int, out: int) -> int:
    state = record_at(address, SUMMING)
    starts, nowhere = vector(state.starts, np.int64), typed(address, np.int32)
    starts[1] = size_of(chunk)
    rows = Rows(
        columns=view_columns(chunk, state),
        codes=carray(nowhere, (0, 0)),
        scales=carray(typed(nowhere, np.float64), (0, 0)),
        skip=carray(typed(nowhere, np.bool_), (0,)),
        order=carray(nowhere, (0,)),
        imputed=state.imputed,
        space=vector(state.space, np.float64),
    )
    cells = Cells(
        matrix(state.high, np.float64),
        matrix(state.low, np.float64),
        matrix(state.shift, np.float64),
        matrix(state.counts, np.float64),
        matrix(state.gaps, np.float64),
    )
    work = Workspace(vector(state.tiles, np.float64), vector(state.check, np.float64))
    accumulate(rows, starts, ZERO, cells, matrix(state.faults, np.int64), work)
    state.rows += starts[1]
    return state.rows >= state.rows_between_visits


@routine
def _copy_validity(source: Pointer, count: int, column: Any, start: int) -> None:
    bits = typed(column.validity, np.int64)
    if not column.has_nulls:
        column.has_nulls = 1
        for k in range((column.data - column.validity) >> 3):
            bits[k] = -1
    for k in range((count + 63) >> 6):
        for i in range(64 * k, min(64 * k + 64, count) if source[k] != -1 else 0):
            bits[(start + i) >> 6] &= ~((~source[k] >> (i & 63) & 1) << ((start + i) & 63))


def copy_rows(address: int, chunk: int, out: int) -> int:
    state = record_at(address, COPYING)
    row, count = vector_of(chunk, 1), size_of(chunk)
    for j in range(state.copied[1]):
        column = record_at(state.copied[0] + j * _COPIED_BYTES, COPIED)
        source = field_of(row, column.position)
        copy_bytes(column.data + state.rows * column.size, data_of(source), count * column.size)
        if validity_of(source):
            _copy_validity(typed(validity_of(source), np.int64), count, column, state.rows)
    positions, arrays = vector(state.converted, np.int64), matrix(state.arrays, np.int64)
    if len(positions):
        for j in range(len(positions)):
            _refer_to(vector_of(state.chunk, j), field_of(row, positions[j]))
        _set_size(state.chunk, count)
        array = state.arrays[0] + state.array_count * arrays.strides[0]
        state.error = _to_arrow(state.options, state.chunk, array)
        state.array_count += state.error == 0
        _reset(state.chunk)
    state.rows += count
    return state.rows >= state.least_rows or state.array_count == len(arrays) or state.error != 0


_COPIED_BYTES = COPIED.itemsize


@kernel
def nan_to_null(out: int, count: int) -> None:
    values, gaps = typed(data_of(out), np.float64), 0
    for i in range(count):
        gaps += math.isnan(values[i])
    if gaps:
        _make_nullable(out)
        validity = typed(validity_of(out), np.int64)
        for i in range(count):
            validity[i >> 6] &= ~(np.int64(math.isnan(values[i])) << (i & 63))
