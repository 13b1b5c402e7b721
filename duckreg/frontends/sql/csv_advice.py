"""The `read_csv(…)` source that would avoid a refusal, written so that it can be pasted."""

import difflib
import itertools
import re
from datetime import datetime

from duckreg.columns.guards import NoSuchColumn, PaddedLevels, StoredAsText
from duckreg.errors import DuckregError, listing
from duckreg.quoting import identifier, literal

# The sniffer would take a row that starts with #N/A for a comment.
NO_COMMENTS = "comment = ''"

# How numbers are written: (thousands, decimal separator).
_NUMBER_STYLES = [
    (thousands, decimal)
    for thousands in ("", *",.'’ \xa0\u202f")
    for decimal in ".,"
    if thousands != decimal
]
_AROUND_A_NUMBER = re.compile(r"\s*([^\d\s.,+(<>-]*\s*)[-+]?\d[\d.,]*(\s*[^\d\s.,)-]*)\s*")

# The reader takes no marker that holds a separator or a quote, and a figure such as <5 is no gap.
_NO_GAP = re.compile(r'[,;|\t"]|(?<!#DIV/)\d')

_DAYS = (
    *(
        order.replace("/", separator).replace("Y", year)
        for order in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%b/%Y")
        for separator in "/-. "
        for year in "Yy"
    ),
    "%d %B %Y", "%d. %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y",
    "%a, %d %b %Y", "%A, %d %B %Y", "%A, %B %d, %Y",
)  # fmt: skip
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def reader(path: str, *options: str) -> str:
    return f"read_csv({', '.join((literal(path), *options))})"


def source_with(path: str, *options: str) -> str:
    return literal(reader(path, *options, NO_COMMENTS))


def for_title(path: str) -> str:
    one, two = (source_with(path, f"skip = {lines}") for lines in (1, 2))
    return (
        f"If a title comes before the header, use the source {one}; after two such lines, {two}, "
        "and so on."
    )


def advice(path: str, error: DuckregError) -> str:
    """A sentence, or nothing if the way that the file was read is not to blame."""
    if isinstance(error, NoSuchColumn):
        return _for_header(path, error.column, error.columns)
    if isinstance(error, PaddedLevels):
        spaced = source_with(path, "delim = ', '")
        return f"If a space follows each comma, use the source {spaced}."
    if not isinstance(error, StoredAsText):
        return ""
    if not error.values and not error.others:
        example = source_with(path, "decimal_separator = ','", "nullstr = ['', 'NA']")
        return f"Give them in a source such as {example}."
    if not error.values or len(error.others) > 8 or _NO_GAP.search("".join(error.others)):
        return ""
    gaps = [f"nullstr = [{', '.join(map(literal, ['', *error.others]))}]"] if error.others else []
    if error.what == "dates":
        sources = [source_with(path, option, *gaps) for option in _date_options(error.values)]
    else:
        sources = _number_sources(path, error, gaps)
    if not sources:
        return ""
    aim = f"To take {listing(error.others)} for a gap" if gaps else "To read this file"
    doubt = ", whichever is meant: the values are ambiguous" if len(sources) > 1 else ""
    return f"{aim}, use the source {' or '.join(sources)}{doubt}."


def _for_header(path: str, wanted: str, columns: list[str]) -> str:
    if columns[0].startswith("#"):
        commented = literal(reader(path, "comment = '#'"))
        return f"If lines that start with # are comments, use the source {commented}."
    if len(columns) == 1 and (separator := re.search(r"[\t;|,]", columns[0])):
        split = f"delim = {literal(separator[0])}".replace("\t", "\\t")
        return (
            "Its lines differ in their number of cells. To read absent last cells as gaps, use the "
            f"source {source_with(path, split, 'null_padding = true')}; to leave out lines of "
            "spaces and all others that do not fit, "
            f"{source_with(path, split, 'ignore_errors = true')}."
        )
    misspelt = difflib.get_close_matches(wanted.casefold(), [name.casefold() for name in columns])
    return "" if misspelt and len(columns) > 1 else for_title(path)


def _date_options(values: list[str]) -> list[str]:
    """An option for each different reading of the values."""
    readings: dict[tuple[datetime, ...], str] = {}
    for day, clock in itertools.product(_DAYS, _CLOCKS):
        try:
            dates = tuple(datetime.strptime(value.strip(), day + clock) for value in values)
        except ValueError:
            continue
        option = "timestampformat" if clock else "dateformat"
        readings.setdefault(dates, f"{option} = {literal(day + clock)}")
    return list(readings.values())


def _number_styles(values: list[str]) -> list[tuple[str, str]]:
    def fits(thousands: str, decimal: str) -> bool:
        grouped = rf"|[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+" if thousands else ""
        number = rf"[-+]?(\d*{grouped})({re.escape(decimal)}\d*)?([eE][-+]?\d+)?"
        return all(re.fullmatch(number, value.strip(), re.ASCII) for value in values)

    used = "".join(value.strip() for value in values)
    styles = [style for style in _NUMBER_STYLES if style[0] in used and fits(*style)]
    # With no decimal separator in sight, either one reads the values alike.
    readings = {(style[0], style[1] in used): style for style in reversed(styles)}
    return list(reversed(readings.values()))


def _number_sources(path: str, error: StoredAsText, gaps: list[str]) -> list[str]:
    """A unit or currency is taken off only if all values share it: 5 kg is not 5 g."""
    parts = [_AROUND_A_NUMBER.fullmatch(value) for value in error.values]
    marks = {mark.strip() for part in parts if part for mark in part.groups()} - {""}
    if len(marks) > 1:
        return []
    bare = [value.replace("".join(marks), "") for value in error.values]
    sources = []
    for thousands, decimal in _number_styles(bare):
        if marks or not thousands.isascii():  # the reader's option takes a single byte
            sources.append(_rewritten(path, error.column, [*marks, thousands], decimal, gaps))
            continue
        options = [f"decimal_separator = {literal(decimal)}"] if decimal != "." else []
        options += [f"thousands = {literal(thousands)}"] if thousands else []
        if options or gaps:
            sources.append(source_with(path, *options, *gaps))
    return sources


def _rewritten(path: str, column: str, removed: list[str], decimal: str, gaps: list[str]) -> str:
    name = number = identifier(column)
    for text in filter(None, removed):
        number = f"replace({number}, {literal(text)}, '')"
    if decimal != ".":
        number = f"replace({number}, {literal(decimal)}, '.')"
        gaps = [f"decimal_separator = {literal(decimal)}", *gaps]
    rows = reader(path, *gaps, NO_COMMENTS)
    return literal(f"SELECT * REPLACE ({number}::DOUBLE AS {name}) FROM {rows}")
