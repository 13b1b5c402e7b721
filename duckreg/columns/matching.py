"""When a value is one of a model's levels or keys: the rule of `predict`, `to_sql` and merging.

A model holds labels, which are text. Each is read as a value of the column's family of types, so
the label 2.0 is the integer 2. If no label can be read so, or two read alike, the type is refused.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.types import arrow_kind
from duckreg.errors import listing

# Python and DuckDB both run these patterns.
NUMBER = r" *[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})? *"
_PADDING = r"^(-?)0*([0-9]*)(?:(\.[0-9]*[1-9])0*|\.0*)?$"
_DATE, _CLOCK = r"[0-9]{4,}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}:[0-9]{2}"

_TRUTHS = {"true": "1", "false": "0"}
_BOOLEAN_WORDS = _TRUTHS | {"t": "1", "f": "0", "yes": "1", "no": "0", "y": "1", "n": "0"}
_SPECIAL_FLOATS = ("nan", "inf", "-inf")
_INFINITE_TIMES = ("infinity", "-infinity")
_DAY = 86_400 * 10**6

# What a label reads as if it is of the family's kind but no value equals it, as 1.5 for integers.
_NO_VALUE = "no value"


def _exact(label: str) -> Decimal | None:
    label = _TRUTHS.get(label.lower(), label)
    return Decimal(label.strip()) if re.fullmatch(NUMBER, label) else None


def _read_integer(label: str) -> str | None:
    if label.isascii() and label.isdigit() and label[0] != "0" and len(label) < 39:
        return label
    number = _exact(label)
    if number is None:
        return read_decimal(label)
    return str(int(number)) if number == int(number) and abs(int(number)) < 2**127 else _NO_VALUE


def read_decimal(label: str) -> str | None:
    number = _exact(label)
    if number is None:
        return _NO_VALUE if label.lower() in _SPECIAL_FLOATS else None
    return re.sub(_PADDING, r"\1\2\3", format(number, "f")) if number else ""


def _read_double(label: str) -> str | None:
    number = label if label.lower() in _SPECIAL_FLOATS else _exact(label)
    return None if number is None else repr(float(number) + 0.0)


def _read_float(label: str) -> str | None:
    double = _read_double(label)
    with np.errstate(over="ignore"):
        return None if double is None else repr(float(np.float32(float(double))) + 0.0)


def _read_boolean(label: str) -> str | None:
    number = _BOOLEAN_WORDS.get(label.lower()) or _read_integer(label)
    return number if number in ("0", "1") else None


def _without_zeros(fraction: str | None) -> str:
    return (fraction or "").rstrip("0").rstrip(".")


def _read_timestamp(label: str) -> str | None:
    found = re.fullmatch(rf"({_DATE}(?: \(BC\))?)(?:[ T]({_CLOCK})(\.[0-9]+)?)?", label)
    if found is None:
        return label if label in _INFINITE_TIMES else None
    day, clock, fraction = found.groups()
    return f"{day} {clock or '00:00:00'}{_without_zeros(fraction)}".removesuffix(" 00:00:00")


def _read_instant(label: str) -> str | None:
    found = re.fullmatch(rf"(.*{_CLOCK}[.0-9]*)(Z|\+00|\+00:00)", label)
    if found is None or (time := _read_timestamp(found[1])) is None:
        return label if label in _INFINITE_TIMES else None
    return f"{time}+00" if ":" in time else f"{time} 00:00:00+00"


def _read_time(label: str) -> str | None:
    found = re.fullmatch(rf"({_CLOCK})(\.[0-9]+)?", label)
    return None if found is None else found[1] + _without_zeros(found[2])


def _read_interval(label: str) -> str | None:
    parts = "".join(rf"(?:(-?[0-9]{{1,12}}) {unit}s? ?)?" for unit in ("year", "month", "day"))
    time = r"(-?)([0-9]{1,12}):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)"
    found = re.fullmatch(f"{parts}(?:{time})?", label)
    if found is None or not label:
        return None
    years, months, days, sign, hours, minutes, seconds = found.groups("0")
    clock = (60 * int(hours) + int(minutes)) * 60 + Decimal(seconds)
    length = (360 * int(years) + 30 * int(months) + int(days)) * 86_400
    whole_days, rest = divmod(int((length + (-clock if sign == "-" else clock)) * 10**6), _DAY)
    return f"{whole_days} days {rest} microseconds"


def _read_nested(label: str) -> str | None:
    return label if label.startswith(("[", "{", "(")) else None


class Family(NamedTuple):
    """Types whose values match labels in the same way."""

    has: Callable[[pa.DataType], bool]
    # The one spelling of the value that a label stands for; None if it is of another kind.
    read: Callable[[str], str | None]
    sql_types: str  # a pattern for DuckDB's names of these types
    sql_value: str  # a column {} as a value that equals a reading cast to `sql_type`
    sql_type: str = "VARCHAR"


def _is_instant(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz)


def _is_fine_instant(kind: pa.DataType) -> bool:
    return _is_instant(kind) and kind.unit == "ns"


def _is_interval(kind: pa.DataType) -> bool:
    return bool(pa.types.is_interval(kind) or pa.types.is_duration(kind))


def _cast(sql_type: str) -> tuple[str, str]:
    return f"TRY_CAST({{}} AS {sql_type})", sql_type


# Text compares exactly, whatever its collation.
_AS_TEXT = 'CAST({} AS VARCHAR) COLLATE "binary"'

TEXT = Family(lambda kind: True, str, ".*", _AS_TEXT)
_BOOLEAN = Family(pa.types.is_boolean, _read_boolean, "BOOLEAN", *_cast("TINYINT"))
_DOUBLE = Family(pa.types.is_float64, _read_double, "DOUBLE", *_cast("DOUBLE"))

# A type belongs to the first family that has it.
FAMILIES = (
    Family(pa.types.is_nested, _read_nested, r"(?s:.*\]|(STRUCT|MAP)\(.*)", _AS_TEXT),
    _BOOLEAN,
    Family(
        pa.types.is_integer, _read_integer, "U?((TINY|SMALL|BIG)INT|INTEGER)", *_cast("HUGEINT")
    ),
    Family(
        pa.types.is_decimal,
        read_decimal,
        r"DECIMAL\(.*\)|U?HUGEINT",
        rf"regexp_replace({_AS_TEXT}, '{_PADDING}', '\1\2\3')",
    ),
    Family(pa.types.is_float32, _read_float, "FLOAT", *_cast("DOUBLE")),
    _DOUBLE,
    Family(_is_fine_instant, _read_instant, "TIMESTAMPTZ_NS", *_cast("TIMESTAMPTZ_NS")),
    Family(_is_instant, _read_instant, "TIMESTAMP WITH TIME ZONE", *_cast("TIMESTAMPTZ")),
    Family(
        lambda kind: arrow_kind(kind).temporal,
        _read_timestamp,
        "DATE|TIMESTAMP(_[A-Z]+)?",
        f"regexp_replace({_AS_TEXT}, ' 00:00:00$', '')",
    ),
    Family(pa.types.is_time, _read_time, "TIME(_NS)?", _AS_TEXT),
    Family(_is_interval, _read_interval, "INTERVAL", *_cast("INTERVAL")),
    TEXT,
)

# These reach Arrow as something else, such as bytes, so SQL cannot spell their labels.
UNSPELT_SQL_TYPES = r"(?s:(BIT|BIGNUM|TIME WITH TIME ZONE|GEOMETRY.*|TUPLE\(.*\))(\[[0-9]*\])*)"


def family_of(kind: pa.DataType) -> Family:
    return next(family for family in FAMILIES if family.has(kind))


def common_spelling(label: str | None, kind: pa.DataType) -> str | None:
    """One spelling for a number or a time, in whichever of its types it comes."""
    if label is None or family_of(kind) is TEXT:
        return label
    number = _exact(label)
    return (_read_timestamp(label) or label) if number is None else (read_decimal(label) or "0")


def places(known: Sequence[str], family: Family) -> dict[str, int] | None:
    """Each reading's place among the distinct labels `known`; None if the family is refused."""
    readings = list(map(family.read, known))
    if known and readings.count(None) == len(known):
        return None
    found: dict[str, int] = {}
    for place, reading in enumerate(readings):
        usable = reading is not None and (reading != _NO_VALUE or family is TEXT)
        if usable and found.setdefault(str(reading), place) != place:
            return None
    if family is _DOUBLE:  # the FLOAT 0.1 is still itself when it has been cast to a DOUBLE
        for reading, place in list(found.items()):
            single, fraction = _read_float(reading), math.modf(float(reading))[0]
            if single and fraction and float(str(np.float32(single))) == float(reading):
                found.setdefault(single, place)
    return found


def refuses_strangers(known: Sequence[str], family: Family) -> bool:
    """A file that holds only the level F reads as false, but a true beside F and M is no level."""
    words = (label for label in known if _read_integer(label) is None)
    return family is _BOOLEAN and any(_read_boolean(word) is None for word in words)


def type_refusal(name: str, known: Sequence[str]) -> tuple[str, str]:
    """The message, before and after the name of the column's type."""
    typed = (kind for kind, own, _ in _SPELLINGS if all(re.fullmatch(own, k) for k in known))
    return (
        f"Column {name!r} has type ",
        f", which cannot match or tell apart the model's {next(typed, 'text')} values, such as "
        f"{listing(known[:3])}. Read it with, or cast it to, the type that it had in the fit.",
    )


class Disguise(NamedTuple):
    """Text that may be a label in another spelling, as '007' may be 7, and so is not unseen."""

    own: str  # a pattern for text that is spelt as the labels are
    alike: str  # and one for all text that could be of their type
    numbers: frozenset[float] | None  # if they are numbers, only these are in doubt

    def covers(self, text: str) -> bool:
        if re.fullmatch(self.own, text) or not re.fullmatch(self.alike, text):
            return False
        return self.numbers is None or float(text) in self.numbers


_ANY_DATE = r" *[0-9]+[-/.][0-9]+[-/.][0-9]+.*"
_TIMESTAMP = rf"{_DATE} {_CLOCK}(\.([0-9]{{3}})+)?"

# How `labels` spells a type, and the text that could stand for such a value.
_SPELLINGS = (
    ("boolean", "true|false", f"(?i)[01]|{'|'.join(_BOOLEAN_WORDS)}"),
    ("integer", "0|-?[1-9][0-9]*", NUMBER),
    ("numeric", r"-?((0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?e[-+][0-9]+)|inf)|NaN", NUMBER),
    ("date", _DATE, _ANY_DATE),
    ("timestamp", _TIMESTAMP, _ANY_DATE),
    ("zoned timestamp", rf"{_TIMESTAMP}\+00", _ANY_DATE),
)


def disguise(known: Sequence[str]) -> Disguise | None:
    """None if only text can have made these labels."""
    for kind, own, alike in _SPELLINGS if known else ():
        if all(re.fullmatch(own, label) for label in known):
            numbers = frozenset(map(float, known)) if alike == NUMBER else None
            # 1.5 and 1.50 are both spelt as a decimal may be.
            return Disguise("" if kind == "numeric" else own, alike, numbers)
    return None


def disguise_refusal(name: str, known: Sequence[str]) -> tuple[str, str]:
    """The message, before and after the text."""
    return (
        f"Column {name!r} has type text and holds '",
        f"', which may be another spelling of one of the model's values, such as "
        f"{listing(known[:3])}. Cast it to the type that it had in the fit, or spell it as there.",
    )
