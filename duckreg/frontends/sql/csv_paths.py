"""The `read_csv` call for a CSV file that is given by its path alone.

Some options depend on the columns that DuckDB's sniffer finds, so a constant SQL expression writes
the query. DuckDB evaluates it while binding, on the caller's connection and under its settings.
"""

from duckreg.frontends.sql import csv_advice
from duckreg.quoting import literal

# What R, spreadsheets, databases and Stata write for a gap. A dash or "None" may as well mean 0.
_GAPS = literal(""", nullstr = ['', ' ', '.', 'NA', 'N/A', 'n/a', 'na', '<NA>', 'NULL', 'null',
    '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#REF!', '#NUM!', '#NAME?', '#NULL!']""")
# Unlike the format that the sniffer finds, a given one does not cut off a late time of day.
_ISO = literal(", dateformat = '%Y-%m-%d'")
# Left to itself, the sniffer rules out quotes if the first rows have none. INTEGER tells the whole
# numbers that a DOUBLE can hold from long identifiers.
_OPTIONS = f"""{csv_advice.NO_COMMENTS}, quote = '"', escape = '"', auto_type_candidates =
    ['BOOLEAN', 'INTEGER', 'BIGINT', 'DOUBLE', 'TIME', 'DATE', 'TIMESTAMP', 'TIMESTAMPTZ']"""

# Guards on the column {0}, at place {2} in the reader {3}. They refuse with the advice {1}.
_REFUSE = "error('Column ''' || alias({0}) || ''' holds ''' || {0} || ''', ' || {1})"
_EMPTY = f"if(trim({{0}}) <> '', {_REFUSE}, true)"
# The reader would round a late 1.5 into an integer, so it is asked for a DOUBLE.
_WHOLE = f"if({{0}} <> trunc({{0}}) OR abs({{0}}) > 9e15, {_REFUSE}, {{0}}::BIGINT)"
# The sniffer has guessed the order, unless the year comes first or a day is past the 12th.
_ORDERED = r"""coalesce(error('Column ''' || alias({0}) || (SELECT min({1})
    FROM (SELECT #{2}::VARCHAR AS cell FROM {3}, all_varchar = true) LIMIT 20480)
    WHERE cell ~ '\s*\d.*' HAVING NOT bool_or(regexp_matches(cell,
        '^\s*(\d\d\d|\d+\D(1[3-9]|[23]\d)\D|(1[3-9]|[23]\d)\D\d+\D\d\d\d)')))), {0})"""

# What `_each` knows of a column.
_NAME = """'"' || replace(field[1], '"', '""') || '"'"""
_TYPE = "field[2]"
_UNNAMED = "regexp_full_match({}, 'column0*' || (place - 1))"


def _sniffed(options: str, reader: str = "reader") -> str:
    """The DESCRIBE of a reader, or its error, as JSON. Unlike a subquery, it is a constant."""
    return f"json_serialize_plan('DESCRIBE FROM ' || {reader} || {options} || ')')::VARCHAR"


def _listed(sniffed: str, what: str = "types") -> str:
    column = ("names", "types").index(what)
    return f"json_extract_string({sniffed}, '$..collection.values[{column}][*].value')"


def _each(item: str, wanted: str, names: str = "plain", joint: str = ",") -> str:
    """An item for each wanted column, or NULL if there is none."""
    fields = f"list_zip({_listed(names, 'names')}, {_listed('gaps')})"
    items = f"list_transform({fields}, lambda field, place: if({wanted}, {item}, NULL))"
    return f"nullif(array_to_string({items}, ' {joint} '), '')"


def _guarded(guard: str, advice: str) -> str:
    return f"format({literal(guard)}, 'typed.' || {_NAME}, {literal(advice)}, place, reader)"


def _select(path: str) -> str:
    """Writes the query from the sniffs with markers of a gap (`gaps`) and without (`plain`)."""
    is_text, types = f"{_TYPE} = 'VARCHAR'", _listed("gaps")
    # `nullstr` holds for every column, and `force_not_null` makes NA an empty string. So text comes
    # from a reader without markers: a second one, if the other columns need them.
    marked = f"({_listed('plain')} <> {types} OR 'VARCHAR' NOT IN {types})"
    # A separator at the end of each line makes such a column. R's row labels have no name either.
    stray = f"(header <> '' AND {_UNNAMED.format('field[1]')} AND {is_text} AND place > 1)"
    item = f"""CASE WHEN {is_text} AND twice THEN 'plain.' || {_NAME}
        WHEN {_TYPE} ~ 'DATE|TIMESTAMP.*' THEN {_guarded(_ORDERED, csv_advice.for_date_order(path))}
        WHEN {_TYPE} = 'INTEGER' THEN {_guarded(_WHOLE, literal(csv_advice.for_fraction(path)))}
        ELSE 'typed.' || {_NAME} END || ' AS ' || {_NAME}"""
    empty = _each(_guarded(_EMPTY, literal(csv_advice.for_no_name(path))), stray, joint="AND")
    doubles = _each(f"{_NAME} || ': DOUBLE'", f"{_TYPE} = 'INTEGER'", f"if({marked}, gaps, plain)")
    iso = f"""CASE WHEN 'DATE' NOT IN {types} THEN ''
        WHEN {_listed(_sniffed(f"header || {_GAPS} || {_ISO}"))} = {types} THEN {_ISO} END"""
    return f"""list_transform([{marked} AND 'VARCHAR' IN {types}], lambda twice: concat(
        'SELECT ', {_each(item, f"NOT {stray}")},
        ' FROM ', reader, header, if({marked}, {_GAPS}, ''), {iso},
        ', types = {{' || {doubles} || '}}', ') AS typed(', {_each(_NAME, "true")}, ')',
        if(twice, ' POSITIONAL JOIN ' || reader || header || ') AS plain', ''),
        ' WHERE ' || {empty}))[1]"""


def rows_query(path: str) -> str:
    """A constant expression for the query that reads a source's rows."""
    refusals = " ".join(
        f"WHEN contains(plain ->> 'error_message', '{cause}') THEN error({literal(message)})"
        for cause, message in csv_advice.for_unreadable(path).items()
    )
    # Binding this raises the reader's own error, such as that there is no such file.
    failing = "'FROM ' || reader || ') WHERE error(''Use read_csv for this file.'')'"
    query = f"""CASE {refusals} WHEN (plain ->> 'error')::BOOLEAN THEN {failing}
        ELSE {_select(path)} END"""
    reader = literal(f"read_csv({literal(path)}, {_OPTIONS}")
    # Markers can make the sniffer find a header or lose one. Both readers must start on one row.
    finds_header = " ".join(
        f"""WHEN false IN list_transform({_listed(_sniffed(options, reader), "names")},
            lambda name, place: {_UNNAMED.format("name")}) THEN ', header = true'"""
        for options in ("''", _GAPS)
    )
    # `list_reduce` names two values and evaluates each once. Nesting it doubles the time to bind.
    return f"""list_reduce([{reader}, CASE {finds_header} ELSE '' END], lambda reader, header:
        list_reduce([{_sniffed("header")}, {_sniffed(f"header || {_GAPS}")}],
            lambda plain, gaps: {query}))"""


def model_query(path: str) -> str:
    """The same for a model, whose levels are text however they are spelt, NA and '' included.

    Keys such as yes and no stay text too, which matches booleans as well.
    """
    return literal(f"""FROM read_csv({literal(path)}, {csv_advice.NO_COMMENTS}, sample_size = -1,
        auto_type_candidates = [BIGINT, DOUBLE, TIME, DATE, TIMESTAMP, TIMESTAMPTZ],
        types = {{term: VARCHAR, feature: VARCHAR, level: VARCHAR}}, allow_quoted_nulls = false)""")
