"""The text of a source or a model, as something that a plan can select from."""

import re

from duckreg.errors import DuckregError
from duckreg.frontends.sql import csv_advice, csv_paths
from duckreg.quoting import literal

_QUERY = re.compile(
    r"(?is)(\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
    r"(select|from|with|values|table|pivot|unpivot)[\s(*\"'].*\S.*"
)
_CALL = re.compile(r"(?s)\s*\w+\(.*\)\s*")
_PARQUET_FILES = re.compile(r"(?is)(?=.*[*?\[]).*\.parquet")
_CSV = re.compile(r"(?is)[^\0]*\.[ct]sv(\.gz|\.zst)?(\?[^\0]*)?")


def _csv_path(text: str) -> str | None:
    """The path, if DuckDB would read this text as a CSV file when no table has the name."""
    if _QUERY.fullmatch(text) or _CALL.fullmatch(text):
        return None
    path = text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text
    return path if _CSV.fullmatch(path) else None


def relation_of(text: object, role: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise DuckregError(f"{role} must name a table or a file, or be a query, but got {text!r}.")
    if path := _csv_path(text):
        # As in DuckDB, a table comes before a file: 'raw.csv' may be the table csv in schema raw.
        lookup = literal(f"FROM pragma_table_info({literal(text)})")
        table = literal(f"FROM query_table({literal(text)})")
        file = csv_paths.model_query(path) if role == "model" else csv_paths.rows_query(path)
        no_table = f"(json_serialize_plan({lookup}) ->> 'error')::BOOLEAN"
        return f"query(CASE WHEN {no_table} THEN {file} ELSE {table} END)"
    if _PARQUET_FILES.fullmatch(text) and not _QUERY.fullmatch(text):
        # Left to itself, DuckDB casts every file to the first one's types.
        return f"read_parquet({literal(text)}, union_by_name = true)"
    if _CALL.fullmatch(text) and not _QUERY.fullmatch(text):
        text = f"FROM {text}"
    # `query` takes one statement that only reads.
    return f"{'query' if _QUERY.fullmatch(text) else 'query_table'}({literal(text)})"


def with_advice(text: object, error: BaseException) -> str:
    """An error's message and, if the source is a CSV path, the source that would avoid it."""
    path = _csv_path(text) if isinstance(text, str) else None
    if path is None or not isinstance(error, DuckregError):
        return str(error)
    return f"{error} {csv_advice.advice(path, error)}".rstrip()
