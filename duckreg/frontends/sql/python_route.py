"""A plan's functions in Python, for a database that was opened before duckreg was imported.

All are module-level: DuckDB drops its reference to a function when the connection that registered
it closes, though other connections to that database may still call it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from duckreg.frontends.sql import callbacks, running
from duckreg.frontends.sql.signatures import PREFIX, SIGNATURES, SqlType

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckreg.jobs.apply import PredictJob
    from duckreg.models.predict import Predictor


# Python has no aggregates. DuckDB calls a scalar function with one row for a vector of equal ones,
# unless an argument has passed through a `coalesce` that it cannot see through.
_FEED = f"""
CREATE OR REPLACE TEMP MACRO {PREFIX}feed({PREFIX}number, {PREFIX}row) AS max({PREFIX}feed_rows(
    coalesce(nullif(hash({PREFIX}row) & 0, 0)::BIGINT, {PREFIX}number), {PREFIX}row))"""


def _as_batch(rows: pa.ChunkedArray) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(
        rows.chunk(0) if rows.num_chunks == 1 else rows.combine_chunks()
    )


def feed(numbers: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.ChunkedArray:
    from duckreg.frontends.sql.feeding import ArrowLane

    with running.using(numbers[0].as_py()) as call:
        thread = threading.get_ident()
        if thread not in call.readers:
            call.readers[thread] = ArrowLane(call)
        call.readers[thread].add(_as_batch(rows))
    return numbers


@contextlib.contextmanager
def _predictor(numbers: pa.ChunkedArray) -> "Iterator[Predictor]":
    with running.using(numbers[0].as_py()) as call, call.lock:
        call.look_for_interrupt()
        yield cast("PredictJob", call.job).predictor


def predict(numbers: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.Array:
    with _predictor(numbers) as predictor:
        return pa.array(predictor.predict(_as_batch(rows))[0], from_pandas=True)


def predict_several(numbers: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.Array:
    with _predictor(numbers) as predictor:
        return predictor.as_lists(_as_batch(rows))


def _of_first_column(table: Callable[[list[int | None]], pa.Array]) -> Callable[..., pa.Array]:
    return lambda first, second: table(first.to_pylist())


_BY_VECTOR: dict[str, Callable[..., Any]] = {
    "feed": feed,
    "predict": predict,
    "predict_several": predict_several,
    **{name: _of_first_column(table) for name, table in callbacks.TABLES.items()},
}


def _spelt(kind: SqlType) -> str:
    if isinstance(kind, str):
        return kind
    return "STRUCT(" + ", ".join(f'"{name}" {field}' for name, field in kind.items()) + ")[]"


def _define(connection: "DuckDBPyConnection", name: str, present: set[str]) -> None:
    import duckdb

    signature = SIGNATURES[name]
    own_name = PREFIX + ("feed_rows" if name == "feed" else name)
    if own_name in present:
        return
    function = _BY_VECTOR.get(name) or callbacks.BY_ROW[name]
    parameters = None if "ANY" in signature.parameters else list(signature.parameters)
    arguments: tuple[Any, ...] = (own_name, function, parameters, _spelt(signature.result))
    settings: dict[str, Any] = {
        "type": "arrow" if name in _BY_VECTOR else "native",
        "null_handling": "special",
    }
    try:
        connection.create_function(*arguments, **settings)
    except duckdb.NotImplementedException:
        # A rollback undid the function, yet this connection will not take its name again.
        with connection.cursor() as other:
            other.create_function(*arguments, **settings)


def install(connection: "DuckDBPyConnection", present: set[str]) -> None:
    """Functions belong to the database, so another connection may have made some `present`."""
    for name in SIGNATURES:
        _define(connection, name, present)
    connection.execute(_FEED)
