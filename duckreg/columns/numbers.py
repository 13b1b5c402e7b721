"""Hand a batch's numeric columns to the kernels without copying them."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.types import Column, Storage, storage
from duckreg.kernels import arrow

_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Buffers(NamedTuple):
    """Addresses of column data, valid while `owner` lives."""

    columns: np.ndarray
    owner: object

    def with_weights(self, weights: np.ndarray) -> "Buffers":
        """The same numbers under other weights, given as doubles."""
        columns = self.columns.copy()
        columns[0] = arrow.View(arrow.FLOAT64, weights.ctypes.data, validity=0, first=0)
        return Buffers(columns, (self.owner, weights))


class Numbers:
    """Reads the named columns of batches that share a schema. A name of None stays absent."""

    def __init__(self, names: Sequence[str | None], columns: Mapping[str, Column]) -> None:
        self._names, self._columns = names, columns
        self._schema: pa.Schema | None = None
        self.divisors = np.ones(len(names))
        self.floating = np.ones(len(names), bool)

    def _bind(self, schema: pa.Schema) -> None:
        types, places = schema.types, {name: k for k, name in enumerate(schema.names)}
        positions = [0 if name is None else places[name] for name in self._names]
        self._converted = {}
        found = []
        for name, position in zip(self._names, positions, strict=True):
            kind = types[position]
            way = storage(kind, self._columns[name].type_name) if name is not None else Storage(0)
            if way is None:  # dictionary-encoded, half precision, or a 256-bit decimal
                inner = kind.value_type if pa.types.is_dictionary(kind) else kind
                self._converted[position] = inner if storage(inner) else pa.float64()
                way = storage(self._converted[position])
            found.append(way)
        codes, divisors = zip(*found, strict=True)
        self._positions, self._codes = np.array(positions), np.array(codes)
        self.divisors = np.array(divisors)
        self.floating = (self._codes == arrow.FLOAT64) | (self._codes == arrow.FLOAT32)
        self._schema = schema

    def read(self, batch: pa.RecordBatch) -> Buffers:
        if self._schema is None or not self._schema.equals(batch.schema):
            self._bind(batch.schema)
        for position, kind in self._converted.items():
            name = batch.schema.field(position).name
            batch = batch.set_column(position, name, batch.column(position).cast(kind))
        _, capsule = batch.__arrow_c_array__()
        columns = arrow.new_views(len(self._names))
        address = _capsule_address(capsule, b"arrow_array")
        arrow.describe(address, self._positions, self._codes, columns)
        return Buffers(columns, capsule)
