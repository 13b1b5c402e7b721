"""Install the functions on a connection. Nothing is written to its database."""

import itertools
import threading
import weakref
from typing import TYPE_CHECKING

from duckreg.frontends.sql import python_route, running
from duckreg.frontends.sql.aggregates import AGGREGATES, stand_in
from duckreg.frontends.sql.norms import NORMS
from duckreg.frontends.sql.orders import SETTINGS, instead, parameters_of, slips_of
from duckreg.frontends.sql.signatures import PREFIX
from duckreg.quoting import identifier
from duckreg.request.functions import FUNCTIONS, Function

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_numbers = itertools.count()
_registered: "weakref.WeakKeyDictionary[DuckDBPyConnection, int]" = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def _macro(function: Function, connection: int) -> str:
    required = ("source", *function.required)
    parameters = [
        *map(identifier, required),
        *(f"{identifier(name)} := NULL" for name in function.optional),
    ]
    parameters += (f"{identifier(slip)} := '{instead(slip)}'" for slip in slips_of(function))
    # As JSON any option passes through one function, and an INTERVAL keeps its months.
    values = (*map(identifier, parameters_of(function.name)), *SETTINGS.values(), str(connection))
    return (
        f"CREATE OR REPLACE TEMP MACRO {function.sql_name}({', '.join(parameters)}) AS TABLE "
        f"FROM query({PREFIX}plan('{function.name}', json_array({', '.join(values)})))"
    )


def register(connection: "DuckDBPyConnection | None" = None) -> "DuckDBPyConnection":
    """Add duckreg's SQL functions to a connection, or to DuckDB's default one, and return it.

    Each cursor is a connection of its own and needs its own call.

    Example:
        >>> con = duckreg.register(duckdb.connect())
        >>> model = con.sql("FROM ridge_fit(df, 'y', 10)").pl()
    """
    import duckdb

    connection = duckdb.default_connection() if connection is None else connection
    with _lock:
        if connection not in _registered:
            _registered[connection] = next(_numbers)
            weakref.finalize(connection, running.forget_connection, _registered[connection])
        found = """
            SELECT function_name FROM duckdb_functions()
            WHERE starts_with(function_name, ?) AND function_type <> 'macro'"""
        present = {name for (name,) in connection.execute(found, [PREFIX]).fetchall()}
        if f"{PREFIX}feed" not in present:  # the database is older than our import
            python_route.install(connection, present)
            connection.execute(";\n".join(map(stand_in, AGGREGATES)))
    macros = [_macro(f, _registered[connection]) for f in FUNCTIONS.values() if f.sql_name]
    devices = f"SELECT unnest({PREFIX}devices(0, 0), recursive := true)"
    macros.append(f"CREATE OR REPLACE TEMP MACRO duckreg_devices() AS TABLE {devices}")
    connection.execute(";\n".join([*macros, *NORMS]))
    return connection
