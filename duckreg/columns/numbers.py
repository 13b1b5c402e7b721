"""Hand a batch's numeric columns to the kernels, if possible without copying them."""

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.schemas import (
    FEW_COLUMNS,
    ArrowColumns,
    arrow_columns,
    capsule_address,
    other_than_numbers,
)
from duckreg.columns.types import Column, Kind, Storage, arrow_kind, storage, value_type
from duckreg.columns.values import decoded, takeable, ticks
from duckreg.columns.widening import clash
from duckreg.errors import DuckregError
from duckreg.kernels import arrow, scores
from duckreg.runtime import Runtime

ONE_MODEL = np.empty(0, np.int32)
_BLOCK_ROWS = 2**15

# Multiples of a double's rounding. Doubles are allowed eight roundings each. Narrower floats are
# allowed one, an eighth of their true ratio, because real differences come close to that size.
_DOUBLE, _SINGLE, _HALF = 1.0, 2.0**26, 2.0**39
TYPE_ROUNDING = np.zeros(arrow.UINT128 + 1)
TYPE_ROUNDING[[arrow.FLOAT64, arrow.FLOAT32]] = _DOUBLE, _SINGLE


class Buffers(NamedTuple):
    """Addresses of column data, valid while `owner` lives."""

    columns: np.ndarray
    owner: object

    def replaced(self, column: int, doubles: np.ndarray) -> "Buffers":
        """With other values in one block column; 0 is the weights'."""
        columns = self.columns.copy()
        columns[column] = arrow.View(arrow.FLOAT64, doubles.ctypes.data, validity=0, first=0)
        return Buffers(columns, (self.owner, doubles))


class _Stored(NamedTuple):
    """Where some numbers lie in a schema, and how."""

    positions: np.ndarray
    codes: np.ndarray
    divisors: np.ndarray
    rounding: np.ndarray
    odd: list[int]  # those that the kernels cannot read as they are
    plain: bool  # none is odd, and none has a divisor


def _stored(
    found: ArrowColumns, names: Sequence[str | None], columns: Mapping[str, Column]
) -> _Stored:
    """`columns` says what they mean, which holds for every schema."""
    places = found.places | {None: 0}
    positions = np.fromiter(map(places.__getitem__, names), np.int64, len(names))
    codes, divisors, odd = found.codes[positions], np.ones(len(names)), {}
    doubtful = {None, *found.others, *other_than_numbers(columns)}
    for j, name in itertools.compress(enumerate(names), map(doubtful.__contains__, names)):
        way: Storage | None = Storage(arrow.ABSENT)
        if name is not None:
            column, kind = columns[name], found.schema.field(places[name]).type
            way = storage(kind, column.type_name)
            if way is None or not _holds(column, kind):
                odd[j] = value_type(kind) if _holds(column, kind) else pa.null()
                way = storage(odd[j])
        codes[j], divisors[j] = way or Storage(arrow.FLOAT64)
    rounding = TYPE_ROUNDING[codes]
    rounding[[j for j, kind in odd.items() if kind == pa.float16()]] = _HALF
    plain = not odd and bool((divisors == 1).all())
    return _Stored(positions, codes, divisors, rounding, list(odd), plain)


_recalled = functools.lru_cache(32)(_stored)


class Numbers:
    """Reads the named columns of batches in common units. A name of None stays absent.

    A stored number over its divisor is the real one. The units are the first batch's until one
    needs finer ones, or holds floats; `divisors` is then replaced, and sums must follow it.
    """

    def __init__(
        self, names: Sequence[str | None], columns: Mapping[str, Column], weighted: bool = False
    ) -> None:
        """If `weighted`, the first is the weights, which kernels take with a divisor of 1."""
        self.names, self._columns, self._weighted = tuple(names), columns, weighted
        self._schema: pa.Schema | None = None
        self._fresh = True
        self.divisors = np.ones(len(names))
        self.rounding = np.zeros(len(names))  # in multiples of a double's

    def widen(self, divisors: np.ndarray, rounding: np.ndarray) -> None:
        """Take units that also serve numbers stored in these."""
        self.rounding = np.maximum(self.rounding, rounding)
        if self._fresh:
            common = divisors.copy()
        else:
            common = np.where(self.rounding > 0, 1.0, np.maximum(self.divisors, divisors))
        if self._weighted:
            common[0] = 1.0
        self._fresh = False
        if (common != self.divisors).any():
            self.divisors, self._schema = common, None

    def bind(self, schema: pa.Schema) -> None:
        """Take the units of batches with this schema."""
        columns = self._columns
        if isinstance(columns, ArrowColumns) and columns.schema.equals(schema):
            find = _recalled if len(columns) <= FEW_COLUMNS else _stored
            stored = find(columns, self.names, columns)
        else:
            stored = _stored(arrow_columns(schema), self.names, columns)
        self._positions, self._codes, self._converted = stored.positions, stored.codes, []
        if self._fresh and stored.plain:
            self.rounding, self._fresh = np.maximum(self.rounding, stored.rounding), False
        else:
            self.widen(stored.divisors, stored.rounding)
            rescaled = np.flatnonzero(stored.divisors != self.divisors).tolist()
            self._converted, self._positions = (
                sorted({*stored.odd, *rescaled}),
                stored.positions.copy(),
            )
            self._positions[self._converted] = len(schema) + np.arange(len(self._converted))
        self._schema = schema

    def _convert(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
        """The batch with converted columns after its own, and how to read them all."""
        arrays, codes = batch.columns, self._codes.copy()
        for j in self._converted:
            column = self._columns[str(self.names[j])]
            array = _in_units(_readable(batch.column(column.name), column), self.divisors[j])
            arrays.append(array)
            codes[j] = _storage_of(array).code
        return pa.record_batch(arrays, names=[""] * len(arrays)), codes

    def read_in_microseconds(self, batch: pa.RecordBatch) -> tuple[Buffers, np.ndarray]:
        """Buffers and divisors in which a time is the same double, whatever its unit."""
        for name in filter(None, self.names):
            if (column := self._columns[name]).kind == Kind.TIMESTAMP:
                times = _readable(batch.column(name), column).cast(pa.timestamp("us"), safe=False)
                batch = batch.set_column(batch.schema.get_field_index(name), name, times)
        own = Numbers(self.names, self._columns, self._weighted)
        return own.read(batch), own.divisors

    def read(self, batch: pa.RecordBatch) -> Buffers:
        if self._schema is None or not self._schema.equals(batch.schema):
            self.bind(batch.schema)
        batch, codes = self._convert(batch) if self._converted else (batch, self._codes)
        _, capsule = batch.__arrow_c_array__()
        columns = arrow.new_views(len(self.names))
        address = capsule_address(capsule, b"arrow_array")
        arrow.describe(address, self._positions, codes, columns)
        return Buffers(columns, capsule)


def infinity_error(name: str) -> DuckregError:
    return DuckregError(f"Column {name!r} holds infinity. Filter those rows out, or make it NULL.")


class Slopes(NamedTuple):
    """What multiplies each number, and what stands in for a gap; both [models, numbers]."""

    slopes: np.ndarray
    fills: np.ndarray
    models: np.ndarray = ONE_MODEL  # each row's


def add_numbers(
    numbers: Numbers, batch: pa.RecordBatch, by: Slopes, base: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """`base` plus slope times number."""
    buffers, out = numbers.read(batch), np.empty(len(base))

    def add(rows: tuple[int, int]) -> int:
        out[slice(*rows)] = base[slice(*rows)]
        terms, block = (by.models, by.slopes, by.fills), np.empty(_BLOCK_ROWS)
        return scores.add_numbers(buffers.columns, *rows, numbers.divisors, *terms, block, out)

    infinite = max(runtime.map(add, runtime.split(len(out), 100_000 // len(numbers.names))))
    if infinite >= 0:
        raise infinity_error(str(numbers.names[infinite]))
    return out


class Doubles:
    """Reads one numeric column as its real values, with NaN for a gap."""

    def __init__(self, column: Column, runtime: Runtime) -> None:
        self._numbers, self._runtime = Numbers([column.name], {column.name: column}), runtime

    @property
    def rounding(self) -> float:
        return float(self._numbers.rounding[0])

    def read(self, batch: pa.RecordBatch) -> np.ndarray:
        itself = Slopes(np.ones((1, 1)), np.full((1, 1), np.nan))
        zeros = np.broadcast_to(0.0, len(batch))
        return add_numbers(self._numbers, batch, itself, zeros, self._runtime)


def _holds(column: Column, kind: pa.DataType) -> bool:
    """Whether this type's numbers mean what the column's do: days are not seconds."""
    return arrow_kind(kind) == column.kind or (
        column.kind == Kind.NUMBER and column.type_name in ("HUGEINT", "UHUGEINT")
    )


def _storage_of(array: pa.Array) -> Storage:
    way = storage(array.type)
    assert way is not None
    return way


def _readable(array: pa.Array, column: Column) -> pa.Array:
    """Without its encoding, and in doubles if the kernels cannot read its type."""
    if not _holds(column, array.type):
        if array.null_count < len(array):
            raise clash(column.name, column.type_name, array.type)
        return pa.nulls(len(array))
    while array.type != value_type(array.type):
        array = decoded(takeable(array))
    if isinstance(array.type, pa.OpaqueType):
        return array.storage.view(pa.decimal128(38, 0))
    return array if storage(array.type) else array.cast(pa.float64())


def _stored_integers(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.Bool8Type):
        return array.storage
    if pa.types.is_boolean(kind):
        return array.cast(pa.int8())
    if pa.types.is_decimal128(kind):
        return array.view(pa.decimal128(kind.precision, 0))
    return array if pa.types.is_integer(kind) else ticks(array)


def _in_units(array: pa.Array, divisor: float) -> pa.Array:
    """The numbers as they would be stored with this divisor: exactly, if 38 digits can."""
    way = _storage_of(array)
    if way.divisor == divisor or way.code == arrow.NULL:
        return array
    stored, digits = _stored_integers(array), math.log10(divisor / way.divisor)
    infinite = None
    if way.code in (arrow.DAYS, arrow.TICKS):
        infinite = pc.equal(pc.abs(stored), 2 ** (stored.type.bit_width - 1) - 1)
    finite = infinite is None or not infinite.true_count
    if finite and 0 < digits < 38 and math.isclose(digits, round(digits)):
        with contextlib.suppress(pa.ArrowInvalid):
            return stored.cast(pa.decimal128(38, 0)).cast(pa.decimal128(38, round(digits)))
    doubles = pc.divide(pc.multiply(stored.cast(pa.float64(), safe=False), divisor), way.divisor)
    return doubles if infinite is None else pc.if_else(infinite, np.inf, doubles)
