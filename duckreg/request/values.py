"""Checks for single option values. Each returns the value in its one internal form."""

import datetime
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

import numpy as np

from duckreg.errors import DuckregError, listing

Test = Callable[[str, Any], Any]


class Check(NamedTuple):
    accepts: str  # a type annotation, for editors
    test: Test

    def __call__(self, option: str, value: Any) -> Any:
        return self.test(option, value)


def _takes(accepts: str) -> Callable[[Test], Check]:
    return lambda test: Check(accepts, test)


def refuse(option: str, wanted: str, value: object) -> NoReturn:
    raise DuckregError(f"{option} must be {wanted}, but got {repr(value)[:200]}.")


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


@_takes("str")
def name(option: str, value: Any) -> str:
    if not isinstance(value, str):
        refuse(option, "a column name", value)
    return value


@_takes("Names")
def names(option: str, value: Any) -> tuple[str, ...]:
    items = tuple(value) if _is_list(value) else (value,)
    if not all(isinstance(item, str) for item in items):
        refuse(option, "a column name or a list of column names", value)
    return items


@_takes("Names")
def equations(option: str, value: Any) -> tuple[str, ...]:
    items = tuple(value) if _is_list(value) else (value,)
    if not all(isinstance(item, str) for item in items):
        refuse(option, "an equation or a list of equations, as text", value)
    return items


# In Polars these may also be given as expressions, and in Python as arrays, which become names.
columns = names._replace(accepts="Columns")
column_or_vector = name._replace(accepts="str | Vector")


@_takes("Sequence[Names]")
def name_groups(option: str, value: Any) -> tuple[tuple[str, ...], ...]:
    groups = tuple(value) if _is_list(value) else ()
    if not _is_list(value) or (groups and not any(map(_is_list, groups))):
        refuse(option, "a list of lists of features, such as [['a', 'b'], ['c', 'd']]", value)
    return tuple(names(option, group) for group in groups)


@_takes("bool")
def flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(option, "true or false", value)
    return bool(value)


@_takes("bool | Names")
def flag_or_names(option: str, value: Any) -> bool | tuple[str, ...]:
    if not isinstance(value, str) and not _is_list(value):
        return flag(option, value)
    return names(option, value)


@_takes("Names | Vector")
def targets(option: str, value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str):
        return value
    if getattr(value, "shape", ()) and not all(isinstance(item, str) for item in value):
        raise DuckregError(
            f"{option} may hold values only beside an array. Give its column's name, or convert "
            "the frame with .to_numpy()."
        )
    if not (listed := names(option, value)):
        refuse(option, "a column, a list of columns or a formula", value)
    return listed


def choice(*choices: str) -> Check:
    def check(option: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            refuse(option, f"one of {listing(choices, len(choices))}", value)
        return value.lower()

    return Check(f"Literal{list(choices)}", check)


def number(wanted: str, allowed: Callable[[float], bool]) -> Check:
    def check(option: str, value: Any) -> float:
        real = isinstance(value, numbers.Real | Decimal) and not isinstance(
            value, bool | np.timedelta64
        )
        if not real or not math.isfinite(value) or not allowed(float(value)):
            refuse(option, wanted, value)
        return float(value)

    return Check("float", check)


non_negative = number("a finite number of at least 0", lambda x: x >= 0)
positive = number("a finite number above 0", lambda x: x > 0)
share = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
proper_share = number("a number above 0 and below 1", lambda x: 0 < x < 1)


def whole(least: int, most: int) -> Check:
    in_range = number(
        f"a whole number from {least:,} to {most:,}", lambda x: least <= x <= most and x % 1 == 0
    )
    return Check("int", lambda option, value: int(in_range(option, value)))


def list_of(item: Check, most: int) -> Check:
    def check(option: str, value: Any) -> tuple[Any, ...]:
        items = tuple(value) if _is_list(value) else (value,)
        if not 1 <= len(items) <= most:
            raise DuckregError(f"{option} takes 1 to {most:,} values, but got {len(items):,}.")
        return tuple(item(option, each) for each in items)

    return Check(f"{item.accepts} | Iterable[{item.accepts}]", check)


@_takes("Mapping[str, float]")
def factors(option: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        refuse(option, "a map from feature to multiplier, such as {'age': 0}", value)
    return {name(option, key): non_negative(f"{option}[{key!r}]", value[key]) for key in value}


@_takes("str")
def device(option: str, value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(value)):
        refuse(option, "'auto', 'cpu', 'cuda' or 'cuda:N'", value)
    return str(value)


class Span(NamedTuple):
    """A stretch of calendar time."""

    months: int
    days: int
    microseconds: int


_SPAN_UNITS = {
    spelling: span
    for spellings, span in {
        "y year years": Span(12, 0, 0),
        "q quarter quarters": Span(3, 0, 0),
        "mo month months": Span(1, 0, 0),
        "w week weeks": Span(0, 7, 0),
        "d day days": Span(0, 1, 0),
        "h hour hours": Span(0, 0, 3_600_000_000),
        "m min minute minutes": Span(0, 0, 60_000_000),
        "s second seconds": Span(0, 0, 1_000_000),
        "ms millisecond milliseconds": Span(0, 0, 1_000),
        "us microsecond microseconds": Span(0, 0, 1),
    }.items()
    for spelling in spellings.split()
}
_SPAN_PART = r"\s*(?:(\d+):(\d+):(\d+(?:\.\d+)?)|(\d+)\s*([a-z]+))\s*"


def _parse_span(text: str) -> Span | None:
    """DuckDB's '1 month 02:00:00' or Polars' '1mo2h'."""
    if not re.fullmatch(f"(?:{_SPAN_PART})+", text):
        return None
    parts = []
    for hours, minutes, seconds, count, unit in re.findall(_SPAN_PART, text):
        if hours:
            clock = int(hours) * 3600 + int(minutes) * 60 + float(seconds)
            parts.append(Span(0, 0, round(clock * 1e6)))
        elif unit in _SPAN_UNITS:
            parts.append(Span(*(int(count) * size for size in _SPAN_UNITS[unit])))
        else:
            return None
    return Span(*map(sum, zip(*parts, strict=True)))


def span_or(otherwise: Check) -> Check:
    def check(option: str, value: Any) -> Any:
        if isinstance(value, np.timedelta64):  # which passes for an integer
            value = (
                value.astype("m8[us]").item()
                if np.datetime_data(value.dtype)[0] not in "YM"
                else str(value)
            )
        if isinstance(value, datetime.timedelta):
            span: Span | None = Span(0, value.days, value.seconds * 10**6 + value.microseconds)
        elif isinstance(value, str):
            span = _parse_span(value.lower())
        else:
            return otherwise(option, value)
        if span is None or min(span) < 0 or max(span) == 0:
            refuse(option, "a number of rows or a positive time span such as '30 days'", value)
        if span.months / 12 + (span.days + span.microseconds / 86_400e6) / 366 > 200:
            refuse(option, "at most 200 years", value)
        return span

    return Check(f"{otherwise.accepts} | str | timedelta", check)


# The size of a window that only grows.
ALL_ROWS = 2**62
_span_or_rows = span_or(whole(1, 2**31))


@_takes(_span_or_rows.accepts)
def window(option: str, value: Any) -> int | Span:
    is_all = isinstance(value, str) and value.lower() == "all"
    return ALL_ROWS if is_all else _span_or_rows(option, value)
