"""The `read_csv(…)` source that would avoid a refusal, written so that it can be pasted."""

import contextlib
import difflib
import itertools
import re
from datetime import datetime

from duckreg.errors import DuckregError, NoSuchColumn, PaddedLevels, StoredAsText, listing
from duckreg.quoting import literal

# The sniffer would take a row that starts with #N/A for a comment.
NO_COMMENTS = "comment = ''"

_NUMBER_STYLES = {
    "": r"\d*(\.\d*)?",
    "decimal_separator = ','": r"\d*(,\d*)?",
    "thousands = ','": r"(\d+|[1-9]\d?\d?(,\d{3})+)(\.\d*)?",
    "thousands = '.', decimal_separator = ','": r"(\d+|[1-9]\d?\d?(\.\d{3})+)(,\d*)?",
}
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d, %Y", "%B/%d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# The reader takes no marker that holds a separator or a quote, and a figure such as <5 is no gap.
_NO_GAP = re.compile(r'[,;|\t"]|(?<!#DIV/)\d')


def _source(path: str, *options: str, comment: str = NO_COMMENTS) -> str:
    return literal(f"read_csv({', '.join(filter(None, (literal(path), *options, comment)))})")


def for_unreadable(path: str) -> dict[str, str]:
    """By the words in the sniffer's error."""
    latin, utf16 = (_source(path, f"encoding = '{name}'") for name in ("latin-1", "utf-16"))
    return {
        "not utf-8": "The file is not UTF-8. Save it as UTF-8 or, if it is Latin-1 or Windows-1252 "
        f"without euro signs, long dashes or curly quotes, use the source {latin}; if it is "
        f"UTF-16, {utf16}.",
        "when sniffing": "The file cannot be split into rows. If it mixes line ends or has stray "
        f"quotes, use the source {_source(path, 'strict_mode = false')}; if it is UTF-16, {utf16}.",
    }


def for_fraction(path: str) -> str:
    source = _source(path, "sample_size = -1", "union_by_name = true")
    return f"unlike its first 20,480 rows. To take types from every row, use the source {source}."


def for_no_name(path: str) -> str:
    return f"but the header gives it no name. {_for_title(path)} To keep it, use {_source(path)}."


def for_date_order(path: str) -> str:
    """SQL that gives a source in the format of the date `cell`."""
    before, between, after = map(literal, _source(path, "| = '|'").rsplit("|", 2))
    return rf"""concat(''' holds dates whose order is ambiguous, such as ', cell,
        '. If the day comes first, use the source ', {before},
        if(':' IN cell, 'timestampformat', 'dateformat'), {between},
        regexp_replace(cell, '^\s*\d+(\D)\d+\D.*', '%d\1%m\1'),
        if(cell ~ '.*\d{{4}}.*', '%Y', '%y'),
        CASE WHEN cell ILIKE '%:%:%m' THEN ' %I:%M:%S %p' WHEN cell LIKE '%:%:%' THEN ' %H:%M:%S'
        WHEN ':' IN cell THEN ' %H:%M' END, {after}, '. Otherwise reorder that format.')"""


def advice(path: str, error: DuckregError) -> str:
    """A sentence, or nothing if no option of the reader would help."""
    if isinstance(error, NoSuchColumn):
        return _for_header(path, error.column, error.columns)
    if isinstance(error, PaddedLevels):
        spaced = _source(path, "delim = ', '")
        return f"If a space follows each comma, use the source {spaced}."
    if not isinstance(error, StoredAsText) or not error.values:
        return ""
    if len(error.others) > 8 or _NO_GAP.search("".join(error.others)):
        return ""
    gaps = f"nullstr = [{', '.join(map(literal, ['', *error.others]))}]" if error.others else ""
    values = [value.strip() for value in error.values]
    options = _date_options(values) if error.what == "dates" else _number_options(values)
    sources = [_source(path, option, gaps) for option in options if option or gaps]
    aim = f"To take {listing(error.others)} for a gap" if gaps else "To read this file"
    doubt = ", whichever is meant: the values are ambiguous" if len(sources) > 1 else ""
    return f"{aim}, use the source {' or '.join(sources)}{doubt}." if sources else ""


def _for_title(path: str) -> str:
    one, two = (_source(path, f"skip = {lines}") for lines in (1, 2))
    return f"If a title comes before the header, use the source {one}; after two lines, {two}."


def _for_header(path: str, wanted: str, columns: list[str]) -> str:
    if columns[0].startswith("#"):
        commented = _source(path, comment="comment = '#'")
        return f"If lines that start with # are comments, use the source {commented}."
    if len(columns) == 1 and (separator := re.search(r"[\t;|,]", columns[0])):
        split = f"delim = {literal(separator[0])}".replace("\t", "\\t")
        return (
            "Its lines differ in their number of cells. To read absent last cells as gaps, use the "
            f"source {_source(path, split, 'null_padding = true')}; to leave out lines of spaces "
            f"and all others that do not fit, {_source(path, split, 'ignore_errors = true')}."
        )
    if re.fullmatch("column0+", columns[0]):
        commas = _source(path, "delim = ';'", "decimal_separator = ','")
        return f"{_for_title(path)} If it has semicolons and decimal commas, use {commas}."
    misspelt = difflib.get_close_matches(wanted.casefold(), [name.casefold() for name in columns])
    return "" if misspelt and len(columns) > 1 else _for_title(path)


def _date_options(values: list[str]) -> list[str]:
    """An option for each different reading of the values."""
    readings: dict[tuple[datetime, ...], str] = {}
    for order, separator, year, clock in itertools.product(_ORDERS, "/-. ", "Yy", _CLOCKS):
        shape = order.replace("/", separator).replace("Y", year) + clock
        with contextlib.suppress(ValueError):
            dates = tuple(datetime.strptime(value, shape) for value in values)
            readings.setdefault(dates, f"{'timestamp' if clock else 'date'}format = '{shape}'")
    return list(readings.values())


def _number_options(values: list[str]) -> list[str]:
    fitting = [
        option
        for option, digits in _NUMBER_STYLES.items()
        if all(re.fullmatch(rf"[-+]?{digits}([eE][-+]?\d+)?", value, re.ASCII) for value in values)
    ]
    # Only 1,234 has two readings: a path takes 1.234 for a fraction in any case.
    return fitting[:1] if "" in fitting else fitting[:2]
