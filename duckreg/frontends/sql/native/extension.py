"""Give the native functions to every database that this process opens from now on."""

import contextlib
import ctypes
import functools
from collections.abc import Callable

from duckreg.frontends.sql.aggregates import AGGREGATES, Aggregate
from duckreg.frontends.sql.native import stubs
from duckreg.frontends.sql.native.capi import TypeId, Word, duckdb, words
from duckreg.frontends.sql.native.shared import Shared, keep_for_good, shared
from duckreg.frontends.sql.signatures import PREFIX, SIGNATURES, SqlType


def _dispatch(info: int, function: int, chunk: int, out: int, kernel_ran: int) -> bool:
    from duckreg.frontends.sql.native.dispatch import dispatch

    return dispatch(info, function, chunk, out, bool(kernel_ran))


def _dispatch_aggregate(*arguments: int) -> bool:
    from duckreg.frontends.sql.native.dispatch import dispatch_aggregate

    return dispatch_aggregate(*arguments)


def _struct_type(fields: dict[str, str]) -> int:
    names = (ctypes.c_char_p * len(fields))(*(name.encode() for name in fields))
    types = words([_logical_type(kind) for kind in fields.values()])
    return duckdb.create_struct_type(types, names, len(fields))


def _logical_type(kind: SqlType) -> int:
    if isinstance(kind, dict):
        return duckdb.create_list_type(_struct_type(kind))
    if kind.endswith("[]"):
        return duckdb.create_list_type(_logical_type(kind[:-2]))
    return duckdb.create_logical_type(TypeId[kind])


class _Function:
    """A function that any number of databases can register. Its callbacks can ask for `number`."""

    def __init__(
        self, kind: str, name: str, number: int, parameters: tuple[str, ...], result: int
    ) -> None:
        self._kind, self.handle = kind, getattr(duckdb, f"create_{kind}_function")()
        self.register: int = getattr(duckdb, f"register_{kind}_function").address
        self.configure("set_name", name.encode())
        for parameter in parameters:
            self.configure("add_parameter", _logical_type(parameter))
        self.configure("set_return_type", result)
        self.configure("set_special_handling")
        self.configure("set_extra_info", number, 0)

    def configure(self, action: str, *arguments: int | bytes) -> None:
        getattr(duckdb, f"{self._kind}_function_{action}")(self.handle, *arguments)


def _define(number: int, name: str, stub: Callable[[str], int]) -> _Function:
    kind, (parameters, result) = "aggregate" if name == "feed" else "scalar", SIGNATURES[name]
    function = _Function(kind, PREFIX + name, number, parameters, _logical_type(result))
    if name == "feed":
        steps = ("state_size", "start_state", "update", "combine", "finalize")
        function.configure("set_functions", *map(stub, steps))
    else:
        body = "predict" if name.startswith("predict") else "scalar"
        function.configure("set_function", stub(body))
    return function


def _define_aggregate(number: int, aggregate: Aggregate, stub: Callable[[str], int]) -> _Function:
    # A cast to DOUBLE would round long integers and decimals, and hide how coarse a FLOAT is.
    parameters = ("ANY", "ANY", *["DOUBLE"] * len(aggregate.settings))
    result = _struct_type(aggregate.fields)
    function = _Function("aggregate", aggregate.name, number, parameters, result)
    steps = ("model_size", "model_start", "model_update", "model_combine", "model_finalize")
    function.configure("set_functions", *map(stub, steps))
    function.configure("set_destructor", stub("model_destroy"))
    return function


def _new_thread_key() -> int:
    key = ctypes.PYFUNCTYPE(Word)(("PyThread_tss_alloc", ctypes.pythonapi))()
    if ctypes.pythonapi.PyThread_tss_create(Word(key)):
        raise OSError("no thread-local key is left")
    return key


def _build() -> int:
    """The address of the function that describes the extension."""
    functions = (Word * (2 * (len(SIGNATURES) + len(AGGREGATES)) + 1))()
    texts = {
        # If two copies of duckreg shared a name, no database would open.
        "name": f"duckreg_{id(shared):x}",
        "five_words": "nnnnn",
        "stopped": "Interrupted: Python has stopped this duckreg call.",
    }
    buffers = {name: ctypes.create_string_buffer(text.encode()) for name, text in texts.items()}
    shared.tickets_key = _new_thread_key()
    variables = ("skip_new_databases", "exiting", "update", "combine", "types")
    engine = stubs.assemble(
        {
            **{name: ctypes.addressof(buffer) for name, buffer in buffers.items()},
            "functions": ctypes.addressof(functions),
            **{name: ctypes.addressof(shared) + getattr(Shared, name).offset for name in variables},
            "tickets_key": shared.tickets_key,
            "dispatch": id(_dispatch),
            "dispatch_aggregate": id(_dispatch_aggregate),
            "True": id(True),
            "KeyboardInterrupt": id(KeyboardInterrupt),
        }
    )
    stub = engine.get_function_address
    defined = [_define(number, name, stub) for number, name in enumerate(SIGNATURES)]
    defined += [_define_aggregate(number, own, stub) for number, own in enumerate(AGGREGATES)]
    functions[:-1] = [word for own in defined for word in (own.handle, own.register)]
    keep_for_good((engine, functions, buffers, shared, _dispatch, _dispatch_aggregate))
    shared.revoke = engine.get_function_address("revoke")
    return engine.get_function_address("describe")


@functools.cache
def install() -> None:
    # Where this build of DuckDB or this system forbids it, `register` adds Python functions.
    with contextlib.suppress(AttributeError, ImportError, OSError):
        duckdb.register_static_extension(_build())
