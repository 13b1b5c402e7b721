"""The columns of an Arrow schema, at little cost whether they are five or fifty thousand."""

import ctypes
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from duckreg.columns.types import CODES, Column, Kind, column_of
from duckreg.kernels import arrow
from duckreg.kernels.formats import plain_formats

capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# What is planned for up to this many columns is kept for the next call.
FEW_COLUMNS = 1000

_FORMATS = {
    "n": arrow.NULL, "b": arrow.BIT, "g": arrow.FLOAT64, "f": arrow.FLOAT32,
    "c": arrow.INT8, "s": arrow.INT16, "i": arrow.INT32, "l": arrow.INT64,
    "C": arrow.UINT8, "S": arrow.UINT16, "I": arrow.UINT32, "L": arrow.UINT64,
}  # fmt: skip
_CODE_OF_FORMAT = np.array([_FORMATS.get(chr(letter), arrow.ABSENT) for letter in range(128)])
_TYPE_NAMES = {code: str(kind) for kind, code in CODES.items()}


class ArrowColumns(Mapping[str, Column]):
    """A plain number gets its `Column` on demand: very many would set off Python's collector."""

    # By identity, which makes it a cheap key for what was planned.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, names = schema, schema.names
        self.places = dict(zip(names, range(len(names)), strict=True))
        formats, capsule = np.empty(len(names), np.uint8), schema.__arrow_c_schema__()
        plain_formats(capsule_address(capsule, b"arrow_schema"), formats)
        self.codes = _CODE_OF_FORMAT[formats]  # how each is stored; ABSENT if it is not plain
        self.others = {
            names[k]: column_of(names[k], schema.field(k).type)
            for k in np.flatnonzero(self.codes == arrow.ABSENT).tolist()
        }

    def __getitem__(self, name: str) -> Column:
        if name in self.others:
            return self.others[name]
        return Column(name, Kind.NUMBER, _TYPE_NAMES[self.codes.item(self.places[name])])

    def __contains__(self, name: object) -> bool:
        return name in self.places

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


_recent: deque[ArrowColumns] = deque(maxlen=8)


def arrow_columns(schema: pa.Schema) -> ArrowColumns:
    """The same object for a small schema that comes again, so that plans made for it are found."""
    for known in tuple(_recent):
        if known.schema.equals(schema):
            return known
    columns = ArrowColumns(schema)
    if len(columns) <= FEW_COLUMNS:
        _recent.appendleft(columns)
    return columns


def other_than_numbers(columns: Mapping[str, Column]) -> set[str]:
    suspects = columns.others if isinstance(columns, ArrowColumns) else columns
    return {name for name, column in suspects.items() if column.kind is not Kind.NUMBER}
