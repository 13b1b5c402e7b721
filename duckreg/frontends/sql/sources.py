"""The text of a source or a model, as something that a plan can select from."""

import re

from duckreg.errors import DuckregError
from duckreg.quoting import literal

_QUERY = re.compile(
    r"(?is)(\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
    r"(select|from|with|values|table|pivot|unpivot)[\s(*\"'].*\S.*"
)
_CALL = re.compile(r"(?s)\s*\w+\(.*\)\s*")


def relation_of(text: object, role: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise DuckregError(f"{role} must name a table or a file, or be a query, but got {text!r}.")
    if _CALL.fullmatch(text) and not _QUERY.fullmatch(text):
        text = f"FROM {text}"
    # `query` takes one statement that only reads.
    return f"{'query' if _QUERY.fullmatch(text) else 'query_table'}({literal(text)})"
