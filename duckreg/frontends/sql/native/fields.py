"""The columns that a job reads, found among the fields of the struct that a plan feeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.frontends.sql.native import exchange
from duckreg.frontends.sql.native.capi import TypeId, destroy, duckdb, take_text
from duckreg.kernels import arrow

_TIMESTAMPS = (
    TypeId.TIMESTAMP, TypeId.TIMESTAMP_S, TypeId.TIMESTAMP_MS, TypeId.TIMESTAMP_NS,
    TypeId.TIMESTAMP_TZ,
)  # fmt: skip

# These lie in a vector as they do in an Arrow array.
_AS_IN_ARROW: dict[int, int] = {
    TypeId.TINYINT: arrow.INT8, TypeId.UTINYINT: arrow.UINT8,
    TypeId.SMALLINT: arrow.INT16, TypeId.USMALLINT: arrow.UINT16,
    TypeId.INTEGER: arrow.INT32, TypeId.UINTEGER: arrow.UINT32,
    TypeId.BIGINT: arrow.INT64, TypeId.UBIGINT: arrow.UINT64,
    TypeId.HUGEINT: arrow.INT128, TypeId.UHUGEINT: arrow.UINT128,
    TypeId.FLOAT: arrow.FLOAT32, TypeId.DOUBLE: arrow.FLOAT64,
    TypeId.DATE: arrow.DAYS, **dict.fromkeys(_TIMESTAMPS, arrow.TICKS),
}  # fmt: skip
_STORAGE: dict[int, int] = {**_AS_IN_ARROW, TypeId.BOOLEAN: arrow.UINT8}
NUMBER_STORAGE = {
    kind: storage for kind, storage in _STORAGE.items() if storage not in (arrow.DAYS, arrow.TICKS)
}


class LogicalType:
    """A DuckDB type that lives as long as this object."""

    def __init__(self, handle: int) -> None:
        self.handle, self.id = handle, duckdb.get_type_id(handle)

    def __del__(self) -> None:
        destroy("logical_type", self.handle)


class Field(NamedTuple):
    position: int
    type: LogicalType
    arrow_type: pa.DataType

    @property
    def storage(self) -> int | None:
        """How the row kernels read it in place, if they can."""
        decimal = self.type.id == TypeId.DECIMAL
        return _STORAGE.get(
            duckdb.decimal_internal_type(self.type.handle) if decimal else self.type.id
        )

    @property
    def bytes_to_copy(self) -> int:
        """Per value; 0 if a plain copy would not be an Arrow array."""
        plain = self.type.id in _AS_IN_ARROW or self.type.id == TypeId.ENUM
        return self.arrow_type.bit_width // 8 if plain else 0


def find_fields(chunk: int, names: Sequence[str], time_zone: str) -> dict[str, Field]:
    struct = LogicalType(duckdb.vector_get_column_type(duckdb.data_chunk_get_vector(chunk, 1)))
    count = duckdb.struct_type_child_count(struct.handle)
    positions = {
        take_text(duckdb.struct_type_child_name(struct.handle, k)): k for k in range(count)
    }
    types = [LogicalType(duckdb.struct_type_child_type(struct.handle, positions[n])) for n in names]
    fields, schema = {}, exchange.arrow_schema([own.handle for own in types], names)
    for name, own, kind in zip(names, types, schema.types, strict=True):
        if getattr(kind, "tz", None):
            kind = pa.timestamp(kind.unit, time_zone)
        fields[name] = Field(positions[name], own, kind)
    return fields


def schema_of(fields: dict[str, Field]) -> pa.Schema:
    return pa.schema([(name, field.arrow_type) for name, field in fields.items()])


def in_place(fields: dict[str, Field], names: Sequence[str | None]) -> np.ndarray | None:
    """[position, storage] of each named column, or None if a kernel cannot read them all."""
    found = [
        (0, arrow.ABSENT) if n is None else (fields[n].position, fields[n].storage) for n in names
    ]
    return (
        None
        if any(storage is None for _, storage in found)
        else np.array(found, np.int64).reshape(-1, 2)
    )
