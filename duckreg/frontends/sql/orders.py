"""What a macro tells the planner, and what a plan then tells the function that opens its call."""

import functools
import itertools
import json
from typing import Any, NamedTuple

from duckreg.errors import DuckregError
from duckreg.frontends.sql import interrupts
from duckreg.request.functions import FUNCTIONS, Function
from duckreg.request.parse import SLIPS, Request, parse

SETTINGS = {
    "query": "current_query_id()",
    "threads": "current_setting('threads')",
    "time_zone": "current_setting('TimeZone')",
    "optimizer": "current_setting('enable_optimizer')",
    "disabled": "current_setting('disabled_optimizers')",
}

_serials = itertools.count()


class Order(NamedTuple):
    serial: int  # tells two like calls in one query apart
    name: str
    arguments: dict[str, Any]
    connection: int
    query: int
    threads: int
    time_zone: str
    folds_constants: bool
    listens: bool  # for Ctrl-C

    @property
    def options(self) -> str:
        """As JSON."""
        return json.dumps({name: own for name, own in self.arguments.items() if name != "source"})

    def request(self) -> Request:
        return read_request(self.name, self.options)


@functools.lru_cache(32)
def read_request(name: str, options: str) -> Request:
    """DuckDB may bind a call several times, and a loop makes the same call again."""
    try:
        return parse(FUNCTIONS[name], json.loads(options))
    except DuckregError as error:
        if "but got False" in str(error):  # which is what `weights = 'w'` comes to
            error.args = (f"{error} Name an option with :=, not with =.",)
        raise


def slips_of(function: Function) -> list[str]:
    """A macro cannot name an option that it lacks, so it takes likely slips and we refuse them."""
    return [slip for slip, meant in SLIPS.items() if meant in function.optional]


@functools.cache
def parameters_of(name: str) -> tuple[str, ...]:
    """A macro passes these in a JSON array, then `SETTINGS` and its connection's number."""
    return ("source", *FUNCTIONS[name].parameters, *slips_of(FUNCTIONS[name]))


def instead(slip: str) -> str:
    """A slip's default, which DuckDB shows when it lists a macro's options."""
    return f"(write {SLIPS[slip]})"


def read_order(name: str, text: str) -> Order:
    keys = (*parameters_of(name), *SETTINGS, "connection")
    given = {
        key: value
        for key, value in zip(keys, json.loads(text), strict=True)
        if value is not None and (key not in SLIPS or value != instead(key))
    }
    optimizer, disabled = given.pop("optimizer"), given.pop("disabled")
    return Order(
        serial=next(_serials),
        name=name,
        connection=given.pop("connection"),
        query=given.pop("query"),
        threads=given.pop("threads"),
        time_zone=given.pop("time_zone"),
        folds_constants=optimizer and not disabled,
        listens=interrupts.listen(),
        arguments=given,
    )
