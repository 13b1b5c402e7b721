"""What Python does when one of DuckDB's threads calls a native function and no kernel suffices."""

import ctypes
import functools
import threading
from typing import TYPE_CHECKING, Any, cast

from duckreg.errors import DuckregError
from duckreg.frontends.sql import callbacks, running
from duckreg.frontends.sql.native import exchange, tickets
from duckreg.frontends.sql.native.capi import Word, duckdb
from duckreg.frontends.sql.native.shared import shared
from duckreg.frontends.sql.signatures import SIGNATURES
from duckreg.threads import submit

if TYPE_CHECKING:
    from duckreg.frontends.sql.native.readers import Reader

_NAMES = list(SIGNATURES)

# Threads that came together would each compile the kernels, or get a half-imported torch.
_loading = threading.Lock()

# Text of up to this many bytes lies in its view; longer text is at the view's second word.
_INLINE_BYTES = 12


def _text(view: int) -> str:
    size = ctypes.c_uint32.from_address(view).value
    start = view + 4 if size <= _INLINE_BYTES else Word.from_address(view + 8).value
    return ctypes.string_at(start, size).decode()


def _argument(chunk: int, place: int, kind: str, row: int) -> Any:
    vector = duckdb.data_chunk_get_vector(chunk, place)
    validity, data = duckdb.vector_get_validity(vector), duckdb.vector_get_data(vector)
    if validity and not Word.from_address(validity + row // 64 * 8).value >> row % 64 & 1:
        return None
    return _text(data + 16 * row) if kind == "VARCHAR" else Word.from_address(data + 8 * row).value


def _by_row(name: str, chunk: int, out: int) -> None:
    for row in range(duckdb.data_chunk_get_size(chunk)):
        kinds = enumerate(SIGNATURES[name].parameters)
        value = callbacks.BY_ROW[name](*(_argument(chunk, k, kind, row) for k, kind in kinds))
        if isinstance(value, str):
            text = value.encode()
            duckdb.vector_assign_string_element_len(out, row, text, len(text))
        else:
            Word.from_address(duckdb.vector_get_data(out) + 8 * row).value = value


def _read_rows(name: str, chunk: int, out: int, kernel_ran: bool) -> None:
    from duckreg.frontends.sql.native import fields, predictors, readers

    number, thread = _argument(chunk, 0, "BIGINT", 0), threading.get_ident()
    with running.using(number) as call:
        reader = cast("Reader | None", call.readers.get(thread))
        if reader is None and kernel_ran:
            raise DuckregError(running.REPEATED)
        if reader is None:
            start = readers.start_lane if name == "feed" else predictors.start_predictor
            call.fields = call.fields or fields.find_fields(
                chunk, call.job.task.reads, call.time_zone
            )
            reader = call.readers[thread] = start(call, call.fields)
        if kernel_ran:
            reader.visit(chunk, out)
        else:
            tickets.issue(number, reader)
            call.when_scan_ends(functools.partial(tickets.revoke, number))


def _fail(info: int, kind: str, error: Exception) -> None:
    message = str(error) if isinstance(error, DuckregError) else f"duckreg failed: {error!r}"
    getattr(duckdb, f"{kind}_function_set_error")(info, message.encode(errors="backslashreplace"))


def dispatch(info: int, function: int, chunk: int, out: int, kernel_ran: bool) -> bool:
    """False if the query has to fail."""
    name = _NAMES[function]
    try:
        if name in callbacks.BY_ROW:
            _by_row(name, chunk, out)
        elif name in callbacks.TABLES:
            rows = range(duckdb.data_chunk_get_size(chunk))
            firsts = [_argument(chunk, 0, "BIGINT", row) for row in rows]
            exchange.write(callbacks.TABLES[name](firsts), out)
        else:
            _read_rows(name, chunk, out, kernel_ran)
    except Exception as error:
        _fail(info, "aggregate" if name == "feed" else "scalar", error)
        return False
    return True


def _load_aggregates() -> None:
    with _loading:
        from duckreg.frontends.sql.native import aggregates

        aggregates.link()


def dispatch_aggregate(info: int, wanted: int, call: int, state_list: int, out: int) -> bool:
    """Likewise, for the aggregates that users call."""
    try:
        if not shared.combine:
            # On a thread of ours, Ctrl-C cannot break an import off, and Python's exit waits.
            shared.has_aggregated = True
            submit(_load_aggregates).result()
        from duckreg.frontends.sql.native import aggregates

        function = duckdb.aggregate_function_get_extra_info(info)
        aggregates.serve(function, wanted, call, state_list, out)
    except Exception as error:
        _fail(info, "aggregate", error)
        return False
    return True
