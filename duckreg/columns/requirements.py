"""What a column's type must be for its role."""

import pyarrow as pa

from duckreg.columns.guards import looks_numeric, not_numbers, stored_as_text
from duckreg.columns.types import Column, Kind
from duckreg.columns.values import unusable
from duckreg.errors import DuckregError, listing


def require_number(column: Column, role: str, text: pa.Array | None = None) -> None:
    if column.kind.numeric:
        return
    text = pa.array([], pa.string()) if text is None else text
    examples = not_numbers(text)
    if examples and not looks_numeric(text):
        raise DuckregError(
            f"{role} must be a number, but {column.name!r} holds words, such as "
            f"{listing(examples)}. For a yes/no outcome, use logistic_fit (in Python, logistic) "
            "or family 'binomial'."
        )
    message = (
        f"{role} must be a number, but {column.name!r} has type {column.type_name}"
        f"{f', with values such as {listing(examples)}' if examples else ''}. Cast it"
    )
    if column.kind == Kind.TEXT:
        message += "; if it comes from a file, check the decimal separator and the NULL markers."
        raise stored_as_text(message, column.name, text, "numbers")
    raise DuckregError(f"{message}.")


def require_distinct_values(column: Column) -> None:
    """A time of day reaches Arrow without its zone, which would join values that differ."""
    if column.type_name == "TIME WITH TIME ZONE":
        raise unusable(column.name, column.type_name)
