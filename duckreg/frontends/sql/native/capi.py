"""DuckDB's stable C API, version 1, from the library that the `duckdb` package has loaded.

Every argument and handle is passed as one 64-bit word.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

Word = ctypes.c_int64

# The most rows that DuckDB passes to one call of a scalar function.
VECTOR = 2048

# Every other function that we call returns a word, or nothing.
_NARROW_RESULTS = {
    "connect": ctypes.c_int,
    "decimal_internal_type": ctypes.c_int,
    "get_type_id": ctypes.c_int,
    "open_ext": ctypes.c_int,
    "register_static_extension": ctypes.c_int,
}


class TypeId(IntEnum):
    BOOLEAN, TINYINT, SMALLINT, INTEGER, BIGINT = 1, 2, 3, 4, 5
    UTINYINT, USMALLINT, UINTEGER, UBIGINT, FLOAT, DOUBLE = 6, 7, 8, 9, 10, 11
    TIMESTAMP, DATE, HUGEINT, VARCHAR, DECIMAL = 12, 13, 16, 17, 19
    TIMESTAMP_S, TIMESTAMP_MS, TIMESTAMP_NS, ENUM = 20, 21, 22, 23
    LIST, TIMESTAMP_TZ, UHUGEINT, ARRAY, ANY, NULL = 24, 31, 32, 33, 34, 36


@functools.cache
def _library() -> ctypes.PyDLL:
    import _duckdb

    # These calls are short. Giving up Python's lock for each would mean queueing for it again.
    return ctypes.PyDLL(_duckdb.__file__)


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Functions:
    """`duckdb.name(…)` calls `duckdb_name`. Pointers may be integers, bytes or `byref`."""

    def __getattr__(self, name: str) -> Any:
        function = getattr(_library(), f"duckdb_{name}")
        function.restype = _NARROW_RESULTS.get(name, Word)

        def first_call(*arguments: Any) -> int:
            function.argtypes = [ctypes.c_void_p] * len(arguments)
            setattr(self, name, function)
            return function(*arguments)

        function.address = first_call.address = address(function)  # type: ignore[attr-defined]
        return first_call


duckdb = _Functions()


def words(values: list[int]) -> Any:
    return (Word * len(values))(*values)


def destroy(kind: str, handle: int) -> None:
    getattr(duckdb, f"destroy_{kind}")(ctypes.byref(Word(handle)))


@contextlib.contextmanager
def owned(kind: str, handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        destroy(kind, handle)


def take_text(text: int) -> str:
    """Text that DuckDB has allocated for us."""
    try:
        return ctypes.string_at(text).decode()
    finally:
        duckdb.free(text)
