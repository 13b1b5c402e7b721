"""A CSV file that is given by its path alone, as a query.

DuckDB's sniffer finds the separator, the header and the types. Its reader would apply a marker of
a gap to text too, round a late fraction into an integer, and guess the order of a date. So it
reads the cells as text, and the query casts them.

The casts depend on the types, so the query is written by a constant SQL expression. DuckDB
evaluates that while binding, on the caller's connection and under its access settings.
"""

from duckreg.frontends.sql import csv_cells
from duckreg.frontends.sql.csv_advice import NO_COMMENTS, reader, source_with
from duckreg.frontends.sql.csv_cells import CELL, QUICK, SLOTS
from duckreg.quoting import literal

# Left to itself, the sniffer rules out quotes if the first rows have none.
_DIALECT = (NO_COMMENTS, "quote = '\"'", "escape = '\"'")

# What fills each slot of a template. In a table function's argument, `field.name` would be text.
_FIELD = "field['name'], field['type'], '__duckreg_' || field['place']"
_IS_TEXT = "field['type'] = 'VARCHAR'"
_IS_DATE = "(field['type'] = 'DATE' OR field['type'] LIKE 'TIMESTAMP%')"


def _filled(template: str, values: str = _FIELD) -> str:
    """The expression that fills a template's slots."""
    pieces = template.replace("{", "{{").replace("}", "}}").split("\0")
    text = "".join(f"{{{piece}}}" if place % 2 else piece for place, piece in enumerate(pieces))
    return f"format({literal(text)}, {values})"


def _let(name: str, value: str, expression: str) -> str:
    return f"list_transform([{value}], lambda {name}: {expression})[1]"


def _joined(item: str, wanted: str, separator: str = ", ") -> str:
    """An item for each wanted one of `fields`, or NULL if there is none."""
    items = f"list_transform(list_filter(fields, lambda field: {wanted}), lambda field: {item})"
    return f"nullif(array_to_string({items}, '{separator}'), '')"


def _described(relation: str) -> str:
    """A relation's DESCRIBE, or its error, as JSON. Unlike a subquery, it is a constant."""
    return f"json_serialize_plan({literal(f'DESCRIBE FROM {relation}')})::VARCHAR"


def _listed(description: str, what: str) -> str:
    column = ("names", "types").index(what)
    return f"json_extract_string({description}, '$..collection.values[{column}][*].value')"


def _is_made_up(name: str) -> str:
    """Whether this is what DuckDB calls the column at `place` if the header does not name it."""
    return f"regexp_full_match({name}, 'column0*' || (place - 1))"


def _all_made_up(description: str) -> str:
    names = _listed(description, "names")
    return f"list_bool_and(list_transform({names}, lambda name, place: {_is_made_up('name')}))"


def _refusals(path: str) -> str:
    """The branches of a CASE that give the source to use for what the sniffer refused."""
    latin, utf16 = (source_with(path, f"encoding = '{name}'") for name in ("latin-1", "utf-16"))
    messages = {
        "not utf-8": "The file is not UTF-8. Save it as UTF-8 or, if it is Latin-1 or Windows-1252 "
        f"without euro signs, long dashes or curly quotes, use the source {latin}.",
        "when sniffing": "The file cannot be split into rows. If it mixes line ends or has stray "
        f"quotes, use the source {source_with(path, 'strict_mode = false')}; if it is UTF-16, "
        f"{utf16}.",
    }
    return " ".join(
        f"WHEN contains(typed ->> 'error_message', '{cause}') THEN error({literal(message)})"
        for cause, message in messages.items()
    )


def _cells(path: str, header: str) -> str:
    as_text = ("all_varchar = true", "hive_types_autocast = false", "sample_size = 2048")
    return reader(path, *_DIALECT, f"header = {header}", *as_text)


def _select(path: str) -> str:
    """Writes the query, given `fields`, `any_named` and `has_header`."""
    casts = csv_cells.casts(path)

    def by_kind(part: str, name: str) -> str:
        return " ".join(
            f"WHEN field['type'] LIKE '{kind}' THEN {_filled(f'{getattr(cast, part)} AS {name}')}"
            for kind, cast in casts.items()
        )

    quick = _joined(f"CASE {by_kind('quick', QUICK)} END", f"NOT {_IS_TEXT}")
    # A separator at the end of each line makes a column with no name. The first column stays,
    # since R and pandas give no name to their row labels.
    stray = f"(any_named AND field['unnamed'] AND {_IS_TEXT} AND field['place'] > 1)"
    item = f"CASE WHEN {_IS_TEXT} THEN field['name'] {by_kind('checked', CELL)} END"
    empty = _joined(_filled(csv_cells.stays_empty(path)), stray, " AND ")
    dates = _joined("field['name']", _IS_DATE)
    order = csv_cells.date_order(f"SELECT {SLOTS[0]} FROM {_cells(path, SLOTS[1])}")
    return f"""concat(
        'SELECT ', {_joined(item, f"NOT {stray}")}, ' FROM (SELECT *', ', ' || {quick},
        ' FROM ', {_filled(_cells(path, SLOTS[0]), "has_header")}, ' WHERE ' || {empty}, ')',
        ', ' || {_filled(order, f"{dates}, has_header")})"""


def rows_query(path: str) -> str:
    """A constant expression for the query that reads a source's rows."""
    typed = reader(path, *_DIALECT, f"nullstr = {csv_cells.GAPS}")
    # A file that DuckDB wrote may have made-up names for its header.
    has_header = f"any_named OR {_all_made_up('plain')}"
    # The names come from the reader of text, since `typed` takes a column named NA for unnamed.
    names = _listed("if(has_header, plain, typed)", "names")
    fields = f"""list_transform(list_zip({names}, {_listed("typed", "types")}), lambda pair, place:
        {{name: '"' || replace(pair[1], '"', '""') || '"', type: pair[2], place: place,
        unnamed: {_is_made_up("pair[1]")}}})"""
    query = _let("has_header", has_header, _let("fields", fields, _select(path)))
    # Binding this raises the reader's own error, such as that there is no such file.
    failing = f"FROM {typed} WHERE error({literal(f'Use the source {source_with(path)}.')})"
    # Unlike `_let`, this evaluates the descriptions, and so sniffs, only once.
    descriptions = f"[{_described(typed)}, {_described(_cells(path, 'true'))}]"
    return f"""list_reduce({descriptions}, lambda typed, plain: CASE
        {_refusals(path)}
        WHEN (typed ->> 'error')::BOOLEAN THEN {literal(failing)}
        ELSE {_let("any_named", f"NOT {_all_made_up('typed')}", query)} END)"""


def model_query(path: str) -> str:
    """The same for a model, whose levels are text however they are spelt, NA and '' included."""
    as_text = "types = {'term': 'VARCHAR', 'feature': 'VARCHAR', 'level': 'VARCHAR'}"
    exact = (as_text, "allow_quoted_nulls = false", "sample_size = -1")
    return literal(f"FROM {reader(path, *_DIALECT, *exact)}")
