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

Check = Callable[[str, Any], Any]


def refuse(option: str, wanted: str, value: object) -> NoReturn:
    raise DuckregError(f"{option} must be {wanted}, but got {repr(value)[:200]}.")


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def name(option: str, value: Any) -> str:
    if not isinstance(value, str):
        refuse(option, "a column name", value)
    return value


def names(option: str, value: Any) -> tuple[str, ...]:
    items = tuple(value) if _is_list(value) else (value,)
    if not all(isinstance(item, str) for item in items):
        refuse(option, "a column name or a list of column names", value)
    return items


def name_groups(option: str, value: Any) -> tuple[tuple[str, ...], ...]:
    groups = tuple(value) if _is_list(value) else ()
    if not _is_list(value) or (groups and not any(map(_is_list, groups))):
        refuse(option, "a list of lists of features, such as [['a', 'b'], ['c', 'd']]", value)
    return tuple(names(option, group) for group in groups)


def flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(option, "true or false", value)
    return bool(value)


def choice(*choices: str) -> Check:
    def check(option: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            refuse(option, f"one of {listing(choices)}", value)
        return value.lower()

    return check


def number(wanted: str, allowed: Callable[[float], bool]) -> Check:
    def check(option: str, value: Any) -> float:
        real = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
        if not real or not math.isfinite(value) or not allowed(float(value)):
            refuse(option, wanted, value)
        return float(value)

    return check


non_negative = number("a finite number of at least 0", lambda x: x >= 0)
positive = number("a finite number above 0", lambda x: x > 0)
share = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
proper_share = number("a number above 0 and below 1", lambda x: 0 < x < 1)


def whole(least: int, most: int) -> Check:
    in_range = number(
        f"a whole number from {least:,} to {most:,}", lambda x: least <= x <= most and x % 1 == 0
    )
    return lambda option, value: int(in_range(option, value))


def list_of(item: Check, most: int) -> Check:
    def check(option: str, value: Any) -> tuple[Any, ...]:
        items = tuple(value) if _is_list(value) else (value,)
        if not 1 <= len(items) <= most:
            raise DuckregError(f"{option} takes 1 to {most:,} values, but got {len(items):,}.")
        return tuple(item(option, each) for each in items)

    return check


def factors(option: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        refuse(option, "a map from feature to multiplier, such as {'age': 0}", value)
    return {name(option, key): non_negative(f"{option}[{key!r}]", value[key]) for key in value}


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

    return check
