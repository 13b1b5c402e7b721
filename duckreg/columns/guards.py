"""Signs that data was misread: numbers, dates and identifiers as text, and stray levels."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.types import Kind, arrow_kind
from duckreg.columns.values import decoded, takeable
from duckreg.errors import DuckregError, NoSuchColumn, PaddedLevels, StoredAsText, listing

MISSING_MARKER = (
    r"(?i)^\s*(|na|n/a|n\.a\.|#n/a|<na>|\\n|nan|null|none|nil|missing|unknown|-+|–|—|\.|\?"
    r"|#[a-z/0]+[!?])\s*$"
)
_NUMBER = (
    r"(?i)^[\s\p{Z}'(]*[-+−]?\s*(\p{Sc}|usd|eur|gbp|chf)?\s*[-+−]?"
    r"(\p{Nd}[\p{Nd}\s\p{Z}.,'’_]*|[.,]\d+|inf|infinity)"
    r"(e[-+]?\d+)?\p{Z}*(%|\p{Sc}|usd|eur|gbp|chf)?[-)\s\p{Z}]*$"
)
# Any word may be a unit after a space. Without one, labels such as 2Story and 4G are commoner.
_QUANTITY = (
    r"^\s*[-+−]?\d[\d.,]*(\p{Z}+[\pL°][\pL°/²³.]*[23]?"
    r"|[kmµ]?g|[kcm]?m[²³]?|ml|lbs?|oz|ft|mi|mph|km/h|ms|min|h|hrs?|°[CF]?|[kMGT]B|kWh?|[kKM])\s*$"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^\s*([a-z]{3,9},\s*)?(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    rf"|\d{{1,2}}[-. ]+{_MONTH}[-., ]+\d{{2,4}}|{_MONTH}\.? \d{{1,2}},? \d{{4}})"
    r"([ t,]+\d{1,2}:\d\d.*)?\s*$"
)
_ANY_DATE = rf"{_DATE}|^\s*({_MONTH}[-. ]*\d*|\d+[-/.]\d+)\s*$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d[\d:.]*Z?)?$"
# With its digits as 0: one number, or a year and then more, or a time of day.
_SORTABLE = r"^([^0-]*0+(\.0+)?[^0]*|[^0]*0000[^0].*|00:00[0:.]*)$"
LEAST_ROWS_FOR_IDENTIFIER = 20

_TOTAL = re.compile(r"(?i)(grand )?totals?:?")

# Enough to tell a date's order or a number's separators, and few enough to try every format on.
_EVIDENCE = 1000


def no_such_column(message: str, column: str, columns: Sequence[str]) -> NoSuchColumn:
    error = NoSuchColumn(message)
    error.column, error.columns = column, list(columns)
    return error


def stored_as_text(message: str, column: str, values: pa.Array, what: str) -> StoredAsText:
    """`values` are any of the column's, whether or not they are `what`."""
    text = _distinct(values).cast(pa.large_string())
    alike = look_alike(text, what)
    error = StoredAsText(message)
    error.column, error.what = column, what
    error.values = text.filter(alike)[:_EVIDENCE].to_pylist()
    error.others = text.filter(~alike)[:_EVIDENCE].to_pylist()
    return error


def _distinct(text: pa.Array) -> pa.Array:
    return takeable(decoded(text)).unique().drop_null()


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text.fill_null(""), pattern).to_numpy(False)


def look_alike(text: pa.Array, what: str) -> np.ndarray:
    if what == "dates":
        return matches(text, _DATE)
    return matches(text, _NUMBER) | matches(text, _QUANTITY)


def guard_order(name: str, values: pa.Array, labels_allowed: bool) -> None:
    """Refuse times as text that the alphabet may put in another order than the calendar."""
    if arrow_kind(values.type) != Kind.TEXT:
        return
    text = _distinct(values).cast(pa.large_string())
    if labels_allowed and not (look_alike(text, "numbers") | matches(text, _ANY_DATE)).any():
        return
    shapes = pc.replace_substring_regex(text, "[0-9]", "0").unique()
    if matches(text, _ISO_DATE).all() or (len(shapes) == 1 and matches(shapes, _SORTABLE).all()):
        return
    raise DuckregError(
        f"order_by {name!r} is text, such as {listing(text[:3].to_pylist())}, which would be put "
        "in alphabetical order. Cast it to a date, a number or an enum."
    )


def looks_numeric(text: pa.Array) -> bool:
    """Whether any value could be a number or a gap, had it been read otherwise."""
    distinct = _distinct(text)
    digits = matches(distinct, r"\p{Nd}")
    return bool(digits.any() or matches(distinct, MISSING_MARKER).all())


def not_numbers(text: pa.Array) -> list[str]:
    """A few values that a cast to DOUBLE would not take."""
    distinct = _distinct(text)
    plain = pc.match_substring_regex(
        distinct, r"^\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*$"
    )
    return distinct.filter(pc.invert(plain))[:3].to_pylist()


def guard_text(name: str, values: pa.Array, rows: np.ndarray) -> None:
    """Refuse a text column that holds numbers, dates, identifiers, or a level spelt twice."""
    text = values.cast(pa.large_string())
    _refuse_numbers_and_dates(name, text, rows)
    distinct, total = len(text) - text.null_count, rows.sum()
    if total >= LEAST_ROWS_FOR_IDENTIFIER and 2 * distinct > total:
        raise DuckregError(
            f"Column {name!r} looks like an identifier: {distinct:,} distinct values in {total:,} "
            "rows. Add it to exclude or, to give each value a coefficient, to categorical."
        )
    counts = zip(text.to_pylist(), rows.tolist(), strict=True)
    refuse_stray_levels(name, {level: count for level, count in counts if level is not None})


def _refuse_numbers_and_dates(name: str, text: pa.Array, rows: np.ndarray) -> None:
    real = ~matches(text, MISSING_MARKER) & (rows > 0)
    for what in ("dates", "numbers"):
        alike = look_alike(text, what) & real
        # Most of the distinct values will do, since one word for a gap may fill most of the rows.
        if 2 * rows[alike].sum() > rows[real].sum() or 2 * alike.sum() > real.sum():
            odd = text.filter(~alike).drop_null()[:3].to_pylist()
            message = (
                f"Column {name!r} holds {what} stored as text, such as "
                f"{listing(text.filter(alike)[:3].to_pylist())}"
                f"{f' beside {listing(odd)}' if odd else ''}. "
                "Cast it, or read the file with its decimal separator, date format and NULL "
                "markers; if the values really are labels, list the column in categorical."
            )
            raise stored_as_text(message, name, text, what)


def refuse_twin_outcomes(name: str, event: str, other: str) -> None:
    if event.strip().casefold() == other.strip().casefold():
        raise DuckregError(
            f"The event is {event!r}, and {name!r} holds {other!r}, which looks the same but "
            "would count as the other outcome. Spell them alike."
        )


def refuse_stray_levels(name: str, counts: dict[str, int]) -> None:
    if len(counts) > 1 and all(level.startswith(" ") for level in counts):
        raise PaddedLevels(
            f"Every level of column {name!r} starts with a space, as in {listing(counts, 3)}, so "
            "none would match the same word in other data. Trim the column, or list it in "
            "categorical."
        )
    spellings: dict[str, str] = {}
    for level, count in counts.items():
        plain = unicodedata.normalize("NFKC", level).strip()
        if count == 1 and _TOTAL.fullmatch(plain):
            raise DuckregError(
                f"Column {name!r} holds {level!r} once, which looks like a row of totals. Filter "
                "that row out or, if it is an observation, list the column in categorical."
            )
        # In a word, case and a final period are slips of typing. Short codes may differ by them.
        word = plain.rstrip(".").casefold()
        is_word = len(word) > 2 and word.replace(" ", "").isalpha()
        twin = spellings.setdefault(word if is_word else plain, level)
        if twin != level:
            raise DuckregError(
                f"Column {name!r} has the levels {twin!a} and {level!a}, which look the same. "
                "Trim them and spell them alike or, if they really differ, list the column in "
                "categorical."
            )
