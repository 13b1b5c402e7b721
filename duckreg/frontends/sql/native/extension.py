"""Give the native functions to every database that this process opens from now on."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any

from duckreg.frontends.sql.native import stubs
from duckreg.frontends.sql.native.capi import TypeId, Word, duckdb, words
from duckreg.frontends.sql.native.shared import Shared, keep_for_good, shared
from duckreg.frontends.sql.signatures import PREFIX, SIGNATURES, SqlType


def _dispatch(info: int, function: int, chunk: int, out: int, kernel_ran: int) -> bool:
    from duckreg.frontends.sql.native.dispatch import dispatch

    return dispatch(info, function, chunk, out, bool(kernel_ran))


def _logical_type(kind: SqlType) -> int:
    if isinstance(kind, dict):
        names = (ctypes.c_char_p * len(kind))(*(name.encode() for name in kind))
        fields = words([_logical_type(field) for field in kind.values()])
        return duckdb.create_list_type(duckdb.create_struct_type(fields, names, len(kind)))
    if kind.endswith("[]"):
        return duckdb.create_list_type(_logical_type(kind[:-2]))
    return duckdb.create_logical_type(TypeId[kind])


def _define(number: int, name: str, stub: Callable[[str], int]) -> list[Any]:
    """A function that any number of databases can register, and what registers it."""
    kind = "aggregate_function" if name == "feed" else "scalar_function"
    function = getattr(duckdb, f"create_{kind}")()

    def configure(action: str, *arguments: int | bytes) -> None:
        getattr(duckdb, f"{kind}_{action}")(function, *arguments)

    configure("set_name", (PREFIX + name).encode())
    for parameter in SIGNATURES[name].parameters:
        configure("add_parameter", _logical_type(parameter))
    configure("set_return_type", _logical_type(SIGNATURES[name].result))
    configure("set_special_handling")
    configure("set_extra_info", number, 0)
    if name == "feed":
        steps = ("state_size", "start_state", "update", "combine", "finalize")
        configure("set_functions", *map(stub, steps))
    else:
        configure("set_function", stub("predict" if name.startswith("predict") else "scalar"))
    return [function, getattr(duckdb, f"register_{kind}").address]


def _new_thread_key() -> int:
    key = ctypes.PYFUNCTYPE(Word)(("PyThread_tss_alloc", ctypes.pythonapi))()
    if ctypes.pythonapi.PyThread_tss_create(Word(key)):
        raise OSError("no thread-local key is left")
    return key


def _build() -> int:
    """The address of the function that describes the extension."""
    functions = (Word * (2 * len(SIGNATURES) + 1))()
    texts = {
        # If two copies of duckreg shared a name, no database would open.
        "name": f"duckreg_{id(shared):x}",
        "five_words": "nnnnn",
        "stopped": "Interrupted: Python has stopped this duckreg call.",
    }
    buffers = {name: ctypes.create_string_buffer(text.encode()) for name, text in texts.items()}
    shared.tickets_key = _new_thread_key()
    engine = stubs.assemble(
        {
            **{name: ctypes.addressof(buffer) for name, buffer in buffers.items()},
            "functions": ctypes.addressof(functions),
            "skip_new_databases": ctypes.addressof(shared) + Shared.skip_new_databases.offset,
            "exiting": ctypes.addressof(shared) + Shared.exiting.offset,
            "tickets_key": shared.tickets_key,
            "dispatch": id(_dispatch),
            "True": id(True),
            "KeyboardInterrupt": id(KeyboardInterrupt),
        }
    )
    for number, name in enumerate(SIGNATURES):
        functions[2 * number : 2 * number + 2] = _define(number, name, engine.get_function_address)
    keep_for_good((engine, functions, buffers, shared, _dispatch))
    shared.revoke = engine.get_function_address("revoke")
    return engine.get_function_address("describe")


@functools.cache
def install() -> None:
    # Where this build of DuckDB or this system forbids it, `register` adds Python functions.
    with contextlib.suppress(AttributeError, ImportError, OSError):
        duckdb.register_static_extension(_build())
