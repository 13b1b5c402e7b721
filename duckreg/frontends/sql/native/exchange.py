"""Between DuckDB's vectors and Arrow, by DuckDB's own converters.

They ask for a connection. Keeping the caller's would hold its file's lock, so we open an empty one.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.errors import DuckregError
from duckreg.frontends.sql.native.capi import Word, destroy, duckdb, owned, words

# The sizes of Arrow's C structs.
_SCHEMA_WORDS, ARRAY_WORDS = 9, 10


class Converter(NamedTuple):
    connection: int
    options: int


@functools.cache
def converter() -> Converter:
    config, database, connection, options = Word(), Word(), Word(), Word()
    duckdb.create_config(ctypes.byref(config))
    for setting in (b"threads", b"async_threads"):
        duckdb.set_config(config.value, setting, b"1" if setting == b"threads" else b"0")
    with owned("config", config.value):
        failed = duckdb.open_ext(0, ctypes.byref(database), config.value, 0)
    if failed or duckdb.connect(database.value, ctypes.byref(connection)):
        raise DuckregError("DuckDB could not open the in-memory database that converts to Arrow.")
    duckdb.connection_get_arrow_options(connection.value, ctypes.byref(options))
    return Converter(connection.value, options.value)


def check(error: int) -> None:
    if error:
        with owned("error_data", error):
            message = ctypes.string_at(duckdb.error_data_message(error)).decode(errors="replace")
        raise DuckregError(f"A column has no Arrow form ({message}). Cast it, or leave it out.")


def arrow_schema(types: list[int], names: Sequence[str]) -> pa.Schema:
    out, spelt = (Word * _SCHEMA_WORDS)(), [name.encode() for name in names]
    texts = (ctypes.c_char_p * len(names))(*spelt)
    check(duckdb.to_arrow_schema(converter().options, words(types), texts, len(types), out))
    return pa.Schema._import_from_c(ctypes.addressof(out))


def take_batch(array: np.ndarray, schema: pa.Schema) -> pa.RecordBatch:
    """`array` has the words of an Arrow C struct, whose buffers the batch now owns."""
    return pa.RecordBatch._import_from_c(array.ctypes.data, schema)


def enum_values(enum: int) -> pa.Array:
    array = np.zeros(ARRAY_WORDS, np.int64)
    with owned("data_chunk", duckdb.create_data_chunk(words([enum]), 1)) as chunk:
        check(duckdb.data_chunk_to_arrow(converter().options, chunk, array.ctypes.data))
    return take_batch(array, arrow_schema([enum], ["enum"])).column(0).dictionary


@functools.cache
def _duckdb_schema(schema: pa.Schema) -> int:
    exported, converted = (Word * _SCHEMA_WORDS)(), Word()
    schema._export_to_c(ctypes.addressof(exported))
    check(duckdb.schema_from_arrow(converter().connection, exported, ctypes.byref(converted)))
    pa.Schema._import_from_c(ctypes.addressof(exported))  # which releases it
    return converted.value


def write(values: pa.Array, out: int, offset: int = 0) -> None:
    """Copy to a vector, so that DuckDB is left with no memory that Python has to free."""
    batch, count = pa.record_batch([values], ["values"]), len(values)
    exported, chunk = (Word * ARRAY_WORDS)(), Word()
    schema = _duckdb_schema(batch.schema)
    batch._export_to_c(ctypes.addressof(exported))
    check(
        duckdb.data_chunk_from_arrow(converter().connection, exported, schema, ctypes.byref(chunk))
    )
    rows = duckdb.create_selection_vector(count)
    try:
        in_order = np.arange(count, dtype=np.uint32)
        ctypes.memmove(duckdb.selection_vector_get_data_ptr(rows), in_order.ctypes.data, 4 * count)
        vector = duckdb.data_chunk_get_vector(chunk.value, 0)
        duckdb.vector_copy_sel(vector, out, rows, count, 0, offset)
    finally:
        duckdb.destroy_selection_vector(rows)
        destroy("data_chunk", chunk.value)
