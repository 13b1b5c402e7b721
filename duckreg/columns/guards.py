"""When text is not a category: numbers, dates and identifiers that were read as text."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.values import decoded, takeable
from duckreg.errors import DuckregError, listing

_MISSING_MARKER = (
    r"(?i)^\s*(|na|n/a|n\.a\.|#n/a|nan|null|none|nil|missing|-+|–|—|\.|\?|#[a-z/0]+[!?])\s*$"
)
_NUMBER = (
    r"(?i)^[\s\p{Z}'(]*[-+−]?\s*(\p{Sc}|usd|eur|gbp|chf)?\s*[-+−]?(\d[\d\s\p{Z}.,'’_]*|[.,]\d+|inf|infinity)"
    r"(e[-+]?\d+)?\p{Z}*(%|\p{Sc}|usd|eur|gbp|chf)?[-)\s\p{Z}]*$"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^\s*([a-z]{3,9},\s*)?(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    rf"|\d{{1,2}}[-. ]+{_MONTH}[-., ]+\d{{2,4}}|{_MONTH}\.? \d{{1,2}},? \d{{4}})"
    r"([ t,]+\d{1,2}:\d\d.*)?\s*$"
)
_LEAST_ROWS_FOR_IDENTIFIER = 20


def not_numbers(text: pa.Array) -> list[str]:
    """A few values that a cast to DOUBLE would not take."""
    distinct = takeable(decoded(text)).unique().drop_null()
    plain = pc.match_substring_regex(
        distinct, r"^\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*$"
    )
    return distinct.filter(pc.invert(plain))[:3].to_pylist()


def guard_text(name: str, values: pa.Array, rows: np.ndarray) -> None:
    """Refuse a text column that holds numbers, dates, identifiers, or a level spelt twice."""
    text = values.cast(pa.large_string())

    def matches(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(text.fill_null(""), pattern).to_numpy(False)

    real = ~matches(_MISSING_MARKER)
    for what, pattern in (("dates", _DATE), ("numbers", _NUMBER)):
        alike = matches(pattern) & real
        if 2 * rows[alike].sum() > rows[real].sum():
            odd = text.filter(~alike).drop_null()[:3].to_pylist()
            raise DuckregError(
                f"Column {name!r} holds {what} stored as text, such as "
                f"{listing(text.filter(alike)[:3].to_pylist())}"
                f"{f' beside {listing(odd)}' if odd else ''}. "
                "Cast it, or read the file with its decimal separator, date format and NULL "
                "markers; if the values really are labels, list the column in categorical."
            )
    distinct, total = len(text) - text.null_count, rows.sum()
    if total >= _LEAST_ROWS_FOR_IDENTIFIER and 2 * distinct > total:
        raise DuckregError(
            f"Column {name!r} looks like an identifier: {distinct:,} distinct values in {total:,} "
            "rows. Add it to exclude or, to give each value a coefficient, to categorical."
        )
    spellings: dict[str, str] = {}
    for level in text.drop_null().to_pylist():
        twin = spellings.setdefault(unicodedata.normalize("NFC", level).strip(), level)
        if twin != level:
            raise DuckregError(
                f"Column {name!r} has the levels {twin!a} and {level!a}, which look the same. "
                "Trim and normalise it or, if they really differ, list it in categorical."
            )
