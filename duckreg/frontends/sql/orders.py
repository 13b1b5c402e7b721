"""What a macro tells the planner, and what a plan then tells the function that opens its call."""

import itertools
import json
from typing import Any, NamedTuple

from duckreg.errors import DuckregError
from duckreg.frontends.sql import interrupts
from duckreg.request.functions import FUNCTIONS
from duckreg.request.parse import SLIPS, Request, parse

# What a macro adds to its arguments, beside the connection's number.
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

    def request(self) -> Request:
        given = {name: value for name, value in self.arguments.items() if name != "source"}
        try:
            return parse(FUNCTIONS[self.name], given)
        except DuckregError as error:
            if "but got False" in str(error):  # which is what `weights = 'w'` comes to
                error.args = (f"{error} Name an option with :=, not with =.",)
            raise


def instead(slip: str) -> str:
    """A slip's default, which DuckDB shows when it lists a macro's options."""
    return f"(write {SLIPS[slip]})"


def read_order(name: str, text: str) -> Order:
    given = {
        key: value
        for key, value in json.loads(text).items()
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
