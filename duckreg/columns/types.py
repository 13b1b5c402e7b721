"""Which column types are numbers and which are categories."""

import re
from enum import StrEnum
from typing import NamedTuple

import pyarrow as pa

from duckreg.kernels import arrow


class Kind(StrEnum):
    NUMBER = "number"
    DATE = "days"
    TIMESTAMP = "seconds"
    TEXT = "text"
    ENUM = "enum"
    OTHER = "other"

    @property
    def numeric(self) -> bool:
        return self == Kind.NUMBER or self.temporal

    @property
    def temporal(self) -> bool:
        """If so, the kind's value is its unit."""
        return self in (Kind.DATE, Kind.TIMESTAMP)


class Column(NamedTuple):
    name: str
    kind: Kind
    type_name: str


class Storage(NamedTuple):
    """How the kernels read a type. The stored value over `divisor` is the number it stands for."""

    code: int
    divisor: float = 1.0


CODES = {
        pa.null(): arrow.NULL, pa.bool_(): arrow.BIT,
        pa.float64(): arrow.FLOAT64, pa.float32(): arrow.FLOAT32,
        pa.int8(): arrow.INT8, pa.int16(): arrow.INT16,
        pa.int32(): arrow.INT32, pa.int64(): arrow.INT64,
        pa.uint8(): arrow.UINT8, pa.uint16(): arrow.UINT16,
        pa.uint32(): arrow.UINT32, pa.uint64(): arrow.UINT64,
}  # fmt: skip
_PLAIN = {kind.id: Storage(code) for kind, code in CODES.items()}
_DECIMALS = {32: arrow.INT32, 64: arrow.INT64, 128: arrow.INT128}
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def storage(kind: pa.DataType, type_name: str = "") -> Storage | None:
    """None for a type that the kernels cannot read in place."""
    if kind.id in _PLAIN:
        return _PLAIN[kind.id]
    if type_name in ("HUGEINT", "UHUGEINT"):  # Arrow has neither, and shows both as signed
        return Storage(arrow.INT128 if type_name == "HUGEINT" else arrow.UINT128)
    if pa.types.is_decimal(kind) and kind.bit_width in _DECIMALS:
        return Storage(_DECIMALS[kind.bit_width], 10.0**kind.scale)
    if pa.types.is_timestamp(kind):
        return Storage(arrow.TICKS, PER_SECOND[kind.unit])
    if pa.types.is_date(kind):
        return Storage(arrow.DAYS) if kind == pa.date32() else Storage(arrow.TICKS, 86_400e3)
    return Storage(arrow.INT8) if isinstance(kind, pa.Bool8Type) else None


def is_scaled(kind: pa.DataType) -> bool:
    """Whether what is stored is a multiple of the number, as for most decimals."""
    return (way := storage(kind)) is not None and way.divisor != 1


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type behind any dictionary or run-end encoding."""
    encoded = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return value_type(kind.value_type) if encoded else kind


def arrow_kind(kind: pa.DataType) -> Kind:
    if kind.id in _PLAIN or pa.types.is_decimal(kind) or pa.types.is_floating(kind):
        return Kind.NUMBER
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return Kind.DATE if pa.types.is_date(kind) else Kind.TIMESTAMP
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return Kind.TEXT
    if pa.types.is_dictionary(kind):
        inner = arrow_kind(kind.value_type)
        return Kind.ENUM if kind.ordered and inner == Kind.TEXT else inner
    if pa.types.is_run_end_encoded(kind):
        return arrow_kind(kind.value_type)
    return Kind.NUMBER if isinstance(kind, pa.Bool8Type) else Kind.OTHER


def column_of(name: str, kind: pa.DataType) -> Column:
    return Column(name, arrow_kind(kind), str(kind))


_DUCKDB_KINDS = {
    Kind.NUMBER: r'U?((TINY|SMALL|BIG|HUGE)INT|INTEGER)|FLOAT|DOUBLE|DECIMAL\(.*\)|BOOLEAN|"NULL"',
    Kind.DATE: r"DATE",
    Kind.TIMESTAMP: r"TIMESTAMP[A-Z_ ]*",
    Kind.TEXT: r"VARCHAR( COLLATE .*)?",
    Kind.ENUM: r"(?s)ENUM\(.*\)",
}


def from_duckdb(name: str, type_name: str) -> Column:
    """Through Arrow, UUID and JSON would pass for text; DuckDB's own type name tells them apart."""
    kinds = (kind for kind, pattern in _DUCKDB_KINDS.items() if re.fullmatch(pattern, type_name))
    return Column(name, next(kinds, Kind.OTHER), type_name)
