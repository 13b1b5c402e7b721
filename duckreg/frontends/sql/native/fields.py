"""The columns that a job reads, found among the fields of the struct that a plan feeds."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.frontends.sql.native import exchange
from duckreg.frontends.sql.native.capi import TypeId, destroy, duckdb, owned, take_text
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


class Field(NamedTuple):
    position: int
    handle: int  # its DuckDB type, valid inside `find_fields`
    type_id: int
    arrow_type: pa.DataType

    @property
    def storage(self) -> int | None:
        """How the row kernels read it in place, if they can."""
        decimal = self.type_id == TypeId.DECIMAL
        return _STORAGE.get(duckdb.decimal_internal_type(self.handle) if decimal else self.type_id)

    @property
    def bytes_to_copy(self) -> int:
        """Per value; 0 if a plain copy would not be an Arrow array."""
        plain = self.type_id in _AS_IN_ARROW or self.type_id == TypeId.ENUM
        return self.arrow_type.bit_width // 8 if plain else 0


@contextlib.contextmanager
def find_fields(chunk: int, names: Sequence[str], time_zone: str) -> Iterator[dict[str, Field]]:
    with owned(
        "logical_type", duckdb.vector_get_column_type(duckdb.data_chunk_get_vector(chunk, 1))
    ) as struct:
        count = duckdb.struct_type_child_count(struct)
        known = {take_text(duckdb.struct_type_child_name(struct, k)): k for k in range(count)}
        positions = [known[name] for name in names]
        handles = [duckdb.struct_type_child_type(struct, position) for position in positions]
    try:
        fields, arrow_types = {}, exchange.arrow_schema(handles, names).types
        for name, position, handle, kind in zip(
            names, positions, handles, arrow_types, strict=True
        ):
            if getattr(kind, "tz", None):
                kind = pa.timestamp(kind.unit, time_zone)
            fields[name] = Field(position, handle, duckdb.get_type_id(handle), kind)
        yield fields
    finally:
        for handle in handles:
            destroy("logical_type", handle)


def no_rows(fields: dict[str, Field]) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, f.arrow_type) for f in fields.values()], list(fields))


def in_place(fields: dict[str, Field], names: Sequence[str | None]) -> np.ndarray | None:
    """[position, storage] of each named column, or None if a kernel cannot read them all."""
    found = [
        (0, arrow.ABSENT) if n is None else (fields[n].position, fields[n].storage) for n in names
    ]
    return None if any(storage is None for _, storage in found) else np.array(found, np.int64)
