"""What each function of a plan does, on either route. Those that read rows differ by route."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import polars as pl
import pyarrow as pa

from duckreg.errors import DuckregError
from duckreg.frontends.python.api import devices
from duckreg.frontends.sql import running
from duckreg.frontends.sql.orders import Order
from duckreg.frontends.sql.plans import plan
from duckreg.frontends.sql.schema import read_schema
from duckreg.frontends.sql.signatures import DEVICES, RESULTS, result_table
from duckreg.quoting import fold_case
from duckreg.request import results

if TYPE_CHECKING:
    from duckreg.frontends.sql.calls import Call, ModelCall

_ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string_view(),
    "DOUBLE[]": pa.large_list(pa.float64()),
}


def open_call(order_text: str, schema: str) -> int:
    """DuckDB's optimiser calls this once for each copy that it makes of a plan.

    Without the optimiser there are no copies, but it is called for every vector.
    """
    order = Order(*json.loads(order_text))
    query = running.query_of(order.connection, order.query)

    def start() -> "Call":
        from duckreg.frontends.sql import calls

        return calls.start_call(order, schema)

    if not order.folds_constants and order.serial in query.opened:
        return query.opened[order.serial]
    number = query.add(start, None if "model" in order.arguments else order.arguments["source"])
    return number if order.folds_constants else query.opened.setdefault(order.serial, number)


def describe(order_text: str, schema: str) -> int:
    order = Order(*json.loads(order_text))
    running.query_of(order.connection, order.query).schemas[order.serial] = schema
    return 0


def _has_rows(number: int | None, fed: int) -> TypeGuard[int]:
    """An aggregate over no rows does not know its call."""
    if fed and not number:
        raise DuckregError(running.REPEATED)
    return bool(number)


def load(number: int | None, fed: int) -> int:
    """The number of the call that applies the model."""
    if not _has_rows(number, fed):
        raise DuckregError("model has no rows. Check its filters.")
    with running.using(number) as call:
        model = cast("ModelCall", call)
        model.load(fed)
    running.end(number)
    order = model.order
    query = running.query_of(order.connection, order.query)
    return query.add(
        lambda: model.apply(read_schema(query.schemas.get(order.serial, ""))),
        order.arguments["source"],
    )


def keys_of(by: str, schema: str) -> str:
    """The struct of a model's columns that name it in a result, beside the slices `by`."""
    from duckreg.models.table import key_columns

    types, sliced = read_schema(schema), json.loads(by)
    taken = set(map(fold_case, sliced))
    names = [name for name in key_columns(list(types)) if fold_case(name) not in taken]
    names += ["step"] * ("step" in sliced and "step" in types)
    return json.dumps({name: types[name] for name in names})


def scores_of(schema: str) -> str:
    """The struct of a model's scores. Its columns show that it has a family, but not which."""
    from duckreg.models.table import key_columns

    names = list(read_schema(schema))
    has_family = {"family", *results.DEFINED} <= set(names[len(key_columns(names)) :])
    scores = results.SCORE + results.FAMILY_SCORES * has_family
    return json.dumps({name: results.sql_type(name) for name in scores})


def wait(number: int | None, fed: int) -> int:
    """How many more turns the query should wait."""
    from duckreg.frontends.sql.calls import TURNS

    if not _has_rows(number, fed):
        return 0
    with running.using(number) as call:
        return 0 if cast("Call", call).wait(fed) else TURNS


def _as_one_list(table: pl.DataFrame, fields: dict[str, str]) -> pa.Array:
    """Fields that the table lacks are NULL."""
    rows = table.to_arrow(compat_level=pl.CompatLevel.newest())
    present, columns = set(rows.column_names), []
    for name, sql_type in fields.items():
        kind = _ARROW_TYPES[sql_type]
        column = rows[name].combine_chunks() if name in present else pa.nulls(len(rows), kind)
        columns.append(column if column.type == kind else column.cast(kind))
    structs = pa.StructArray.from_arrays(columns, list(fields))
    return pa.LargeListArray.from_arrays([0, len(structs)], structs)


def result(numbers: list[int | None]) -> pa.Array:
    from duckreg.problems.design import no_rows

    number, *others = numbers
    if others or not number:
        raise DuckregError(running.REPEATED) if others else no_rows()
    with running.using(number) as call:
        table = cast("Call", call).result()
    running.end(number)
    return _as_one_list(table, RESULTS[result_table(call.job.task.request)])


def list_devices(rows: list[int | None]) -> pa.Array:
    return pa.concat_arrays([_as_one_list(devices(), DEVICES)] * len(rows))


# These take one row's arguments.
BY_ROW: dict[str, Callable[..., Any]] = {
    "plan": plan,
    "open": open_call,
    "load": load,
    "describe": describe,
    "keys_of": keys_of,
    "scores_of": scores_of,
    "wait": wait,
}

# These take each row's first argument, and give each a list of structs.
TABLES = {"devices": list_devices, **dict.fromkeys(RESULTS, result)}
