"""SQL that turns a CSV file's cells, read as text, into the type that DuckDB's sniffer found.

These are templates for one column, with the slots below. Each type has a quick cast and a test of
its result; only cells that fail the test meet the markers of a gap, date orders and refusals.
"""

from typing import NamedTuple

from duckreg.frontends.sql.csv_advice import for_title, source_with
from duckreg.quoting import literal

# No user's text can pass for a slot, since `literal` writes a NUL as a function call.
SLOTS = tuple(f"\0{slot}\0" for slot in range(3))
CELL, TYPE, QUICK = SLOTS

# What R, spreadsheets, databases and Stata write for a gap. A dash or "None" may as well mean 0.
_GAPS = (
    "", " ", ".", "NA", "N/A", "n/a", "na", "<NA>", "NULL", "null", "\\N",
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
)  # fmt: skip
GAPS = f"[{', '.join(map(literal, _GAPS))}]"
SNIFFED_ROWS = 20_480

_YEAR_FIRST = r"^\s*(\d{4})[-/. ](\d\d?)[-/. ](\d\d?)"
_YEAR_LAST = r"^\s*(\d\d?)[-/. ](\d\d?)[-/. ](\d{4})"
_OVER_TWELVE = r"(1[3-9]|[23]\d)"


class Cast(NamedTuple):
    quick: str
    checked: str


def _refusal(advice: str) -> str:
    return f"error(concat('Column ''', alias({CELL}), ''' holds ''', {CELL}, ''', ', {advice}))"


def casts(path: str) -> dict[str, Cast]:
    """By LIKE pattern of the type; the first that matches holds."""
    every_row = source_with(
        path, "sample_size = -1", "union_by_name = true", "nullstr = ['', 'NA']"
    )
    unlike = literal(
        f"unlike its first {SNIFFED_ROWS:,} rows. Correct it or, to take the types from every "
        f"row, use the source {every_row}, with the file's own markers of a gap in nullstr."
    )

    def gap_or(advice: str) -> str:
        return f"CASE WHEN NOT list_contains({GAPS}, trim({CELL})) THEN {_refusal(advice)} END"

    plain = f"TRY_CAST({CELL} AS {TYPE})"
    # A cast to an integer would round 1.5. A double shows that, but is neither 0x1F nor 2^53 + 1.
    integer = f"""CASE WHEN {QUICK} = trunc({QUICK})
        THEN CASE WHEN abs({QUICK}) < 9e15 THEN {QUICK}::{TYPE} ELSE {CELL}::{TYPE} END
        ELSE coalesce(CASE WHEN {QUICK} IS NULL THEN {plain} END, {gap_or(unlike)}) END"""
    iso = rf"""CASE WHEN regexp_matches({CELL}, '{_YEAR_FIRST}')
        THEN regexp_replace({CELL}, '{_YEAR_FIRST}', '\1-\2-\3')
        WHEN regexp_matches({CELL}, '{_YEAR_LAST}')
        THEN regexp_replace({CELL}, '{_YEAR_LAST}', __duckreg_date_order) END"""
    unread = rf"""CASE WHEN regexp_matches({CELL}, '^\s*\d\d?\D\d\d?\D\d\d')
        THEN {_date_advice(path)} ELSE {unlike} END"""

    def moment(lossy: str, instead: str) -> str:
        # The quick cast takes 01/03/24 for a day in the year 1.
        return f"""CASE WHEN {lossy} THEN coalesce({instead}, {gap_or(unread)})
            WHEN {QUICK} >= '0100-01-01' THEN {QUICK} WHEN {CELL} = '-infinity' THEN {QUICK}
            ELSE coalesce(TRY_CAST({iso} AS {TYPE}), {gap_or(unread)}) END"""

    # A cast would drop a date's time of day, and take PM for a time zone.
    date = moment(f"strlen({CELL}) > 10 AND contains({CELL}, ':')", "NULL::DATE")
    twelve_hours = f"try_strptime({iso}, ['%Y-%m-%d %I:%M:%S %p', '%Y-%m-%d %I:%M %p'])::{TYPE}"
    timestamp = moment(f"suffix({CELL}, 'M') OR suffix({CELL}, 'm')", twelve_hours)
    other = f"CASE WHEN {QUICK} IS NULL THEN {gap_or(unlike)} ELSE {QUICK} END"
    return {
        "%INT": Cast(f"TRY_CAST({CELL} AS DOUBLE)", integer),
        "DATE": Cast(plain, date),
        "TIMESTAMP%": Cast(plain, timestamp),
        "%": Cast(plain, other),
    }


def _date_advice(path: str) -> str:
    """A source for each order, in the format of the cell at hand."""
    option = f"if(contains({CELL}, ':'), 'timestampformat', 'dateformat')"
    separator = rf"regexp_extract(trim({CELL}), '\D')"
    year = f"if(regexp_matches({CELL}, '{_YEAR_LAST}'), '%Y', '%y')"
    clock = f"""CASE
        WHEN {CELL} ILIKE '%:%:%m' THEN ' %I:%M:%S %p' WHEN {CELL} ILIKE '%:%m' THEN ' %I:%M %p'
        WHEN {CELL} LIKE '%:%:%' THEN ' %H:%M:%S' WHEN {CELL} LIKE '%:%' THEN ' %H:%M' END"""
    before, between, after = map(literal, source_with(path, "| = '|'").rsplit("|", 2))

    def source(*fields: str) -> str:
        shape = f"concat_ws({separator}, {', '.join(fields)})"
        return ", ".join((before, option, between, shape, clock, after))

    day, month = "'%d'", "'%m'"
    return f"""concat(
        'a date whose order is ambiguous. If the day comes first, use the source ',
        {source(day, month, year)}, '; if the month does, ', {source(month, day, year)},
        if({year} = '%y', concat('; if the year does, ', {source(year, month, day)}), ''), '.')"""


def date_order(rows: str) -> str:
    """One row: how to put the year first, if a day past the 12th in the `rows` of dates shows."""
    day_first = rf"bool_or(regexp_matches(cell, '^\s*{_OVER_TWELVE}\D\d\d?\D\d{{4}}'))"
    month_first = rf"bool_or(regexp_matches(cell, '^\s*\d\d?\D{_OVER_TWELVE}\D\d{{4}}'))"
    return rf"""(
        SELECT CASE WHEN {day_first} > {month_first} THEN '\3-\2-\1'
            WHEN {month_first} > {day_first} THEN '\3-\1-\2' END AS __duckreg_date_order
        FROM (SELECT unnest([*COLUMNS(*)]::VARCHAR[]) AS cell
            FROM ({rows} LIMIT {SNIFFED_ROWS})))"""


def stays_empty(path: str) -> str:
    """The condition on which a column with no name may be left out."""
    advice = literal(
        f"but the header gives it no name. {for_title(path)} To keep the column, use "
        f"{source_with(path)}."
    )
    return f"CASE WHEN trim({CELL}) <> '' THEN {_refusal(advice)} ELSE true END"
