"""The calls that are running, by the number that a plan passes from function to function."""

import atexit
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from duckreg.errors import DuckregError
from duckreg.frontends.sql.native.shared import shared
from duckreg.frontends.sql.sources import with_advice
from duckreg.limits import refusing_when_out_of_memory
from duckreg.threads import wait_until_idle

if TYPE_CHECKING:
    from duckreg.frontends.sql.feeding import Feeding

REPEATED = (
    "DuckDB would run this call more than once. Its source or model cannot refer to the outer row "
    "of a lateral join or subquery: use by instead. Otherwise put the call in a MATERIALIZED CTE."
)


class Abandoned(Exception):
    """Stops work whose call has ended, or that no query waits for."""


@dataclass
class Entry:
    """A call starts when it is first used, and anew if a recursive query comes round again."""

    start: "Callable[[], Feeding]"
    call: "Feeding | None" = None
    source: object = None  # as the caller wrote it
    failure: str | None = None  # for the query's other threads
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class Query:
    """A query that DuckDB stops, and any prediction, ends without telling us.

    A connection runs one query at a time, so its next one, or its end, frees the last one's calls.
    """

    id: int
    numbers: list[int] = field(default_factory=list)
    opened: dict[int, int] = field(default_factory=dict)  # the latest call of each order
    schemas: dict[int, str] = field(default_factory=dict)  # of each order that applies a model

    def add(self, start: "Callable[[], Feeding]", source: object = None) -> int:
        self.numbers.append(number := add(start, source))
        return number


_numbers = itertools.count(1)
entries: dict[int, Entry] = {}
_latest: dict[int, Query] = {}


def add(start: "Callable[[], Feeding]", source: object = None) -> int:
    if shared.exiting:
        raise DuckregError("Python is exiting.")
    number = next(_numbers)
    entries[number] = Entry(start, source=source)
    return number


def end(number: int, failure: str | None = None) -> None:
    if (entry := entries.get(number)) is not None:
        call, entry.call, entry.failure = entry.call, None, entry.failure or failure
        if call is not None:
            call.close()


def forget(number: int) -> None:
    end(number, "This duckreg call has ended.")
    entries.pop(number, None)


def forget_connection(connection: int) -> None:
    for number in _latest.pop(connection, Query(0)).numbers:
        forget(number)


def query_of(connection: int, query: int) -> Query:
    if connection in _latest and _latest[connection].id != query:
        forget_connection(connection)
    return _latest.setdefault(connection, Query(query))


@contextlib.contextmanager
def using(number: int) -> "Iterator[Feeding]":
    """Gives a call, and frees it at once if it fails."""
    entry, call = entries.get(number), None
    if entry is None:
        raise DuckregError("This duckreg call has ended.")
    try:
        with refusing_when_out_of_memory():
            with entry.lock:
                if entry.failure is not None:
                    raise DuckregError(entry.failure)
                call = entry.call = entry.call or entry.start()
            yield call
    except BaseException as error:
        # With no failure to explain it, another copy of the plan has ended the call.
        first = entry.failure or (REPEATED if isinstance(error, Abandoned) else None)
        if first is None and isinstance(error, DuckregError):
            error.args = (with_advice(entry.source, error),)
        if call is not None and first is None:
            call.failure = error
        end(number, first or str(error) or "Interrupted.")
        if first is not None and isinstance(error, Exception):
            raise DuckregError(first) from None
        raise


@atexit.register
def _end_queries() -> None:
    """Fail the queries of daemon threads. Python would kill those inside DuckDB, which aborts."""
    shared.exiting = True
    for number in list(entries):
        end(number, "Python is exiting.")
    others = (t for t in threading.enumerate() if t.daemon and t.name != "duckreg")
    if (entries or shared.has_aggregated) and any(others):
        wait_until_idle(20 if shared.has_aggregated else 0)  # the kernels may be compiling
        time.sleep(0.3)
    wait_until_idle(5)
