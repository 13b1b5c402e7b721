"""Read the table that a plot was given, and refuse one that it cannot show."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import polars as pl

from duckreg.errors import DuckregError, listing
from duckreg.request.results import sql_type
from duckreg.terms.expressions import quoted

_MOST_ROWS = 1000

_OPTIONAL = (
    "std_error", "conf_low", "conf_high", "status", "feature", "level", "step", "definition",
)  # fmt: skip
_FOR_PREDICTING = ("fill", "penalty", "response")


def require_count(name: str, value: Any, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        shown = value if isinstance(value, Real) else type(value).__name__
        raise DuckregError(f"{name} must be a whole number from 1 to {most:,}, but got {shown}.")


def row_count(top: Any, available: int) -> int:
    """How many named rows to draw. None asks for all."""
    if top is not None:
        require_count("top", top, _MOST_ROWS)
    elif available > _MOST_ROWS:
        raise DuckregError(
            f"{available:,} rows are too many to name. Set top to {_MOST_ROWS:,} or less."
        )
    return available if top is None else int(top)


def require_columns(names: Sequence[str], needed: Sequence[str], made_by: str) -> None:
    if absent := [name for name in needed if name not in names]:
        raise DuckregError(
            f"This plot takes the result of {made_by}, but this table lacks {listing(absent)}."
        )


def open_table(table: Any, role: str = "result") -> Any:
    from duckreg.frontends.python.run import as_source

    return as_source(table, role)


def collect(source: Any, names: Sequence[str]) -> pl.DataFrame:
    """Only these columns of an `open_table`, which may be long and wide."""
    import pyarrow as pa

    from duckreg.columns.batches import concatenate
    from duckreg.frontends.python.sources import as_polars

    batches = [batch for batch in source.open(list(dict.fromkeys(names)))[1] if batch.num_rows]
    if not batches:
        raise DuckregError("There are no rows to plot.")
    alike = all(batch.schema.equals(batches[0].schema) for batch in batches)
    return as_polars(pa.Table.from_batches(batches if alike else [concatenate(batches)]))


def read(result: Any, needed: Sequence[str], made_by: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The keys, which are the columns before the first that is `needed`, and what plots use."""
    table = open_table(result).collect()
    require_columns(table.columns, needed, made_by)
    if table.is_empty():
        raise DuckregError("There are no rows to plot.")
    columns, first = table.get_columns(), table.get_column_index(needed[0])
    keys = [column for column in columns[:first] if column.name not in needed]
    used = {*needed, *_OPTIONAL, *_FOR_PREDICTING} - {key.name for key in keys}
    return pl.DataFrame(keys), pl.DataFrame([_typed(c) for c in columns if c.name in used])


def _typed(column: pl.Series) -> pl.Series:
    """As duckreg wrote it, wherever it has been stored since. What is not finite is NULL."""
    is_text = sql_type(column.name) == "VARCHAR"
    try:
        if is_text:
            return column.cast(pl.String)
        values = column.cast(pl.Float64)
    except pl.exceptions.PolarsError:
        raise DuckregError(
            f"The column {column.name!r} must hold {'text' if is_text else 'numbers'}, "
            f"but has type {column.dtype}."
        ) from None
    return values.set(~values.is_finite().fill_null(False), None)


def group_of_row(keys: pl.DataFrame) -> pl.Series:
    """The place of the first row with the same keys."""
    # By position, since Polars reads a name like ^a.*$ as a pattern.
    numbered = pl.DataFrame({str(k): key for k, key in enumerate(keys)})
    first = pl.col("group").first().over(numbered.columns)
    return numbered.with_row_index("group").select(first).to_series()


def require_one_group(keys: pl.DataFrame, hint: str = "") -> None:
    if several := [key.name for key in keys if key.n_unique() > 1]:
        raise DuckregError(
            f"The result has several groups. Filter it to one value of {listing(several)}{hint}."
        )


def require_one_step(table: pl.DataFrame) -> None:
    if "step" in table.columns and table["step"].n_unique() > 1:
        raise DuckregError("This is a whole path. Keep one step, or use duckreg.plot.path.")


def require_distinct(table: pl.DataFrame, name: str, *within: str) -> None:
    """Repeats are what is left of several results once their keys have been dropped."""
    identity = [own for own in (name, "feature", "level", *within) if own in table.columns]
    twice = table.filter(table.select(list(dict.fromkeys(identity))).is_duplicated())
    if len(twice):
        raise DuckregError(
            f"The result has the {name} {twice[name][0]!r} more than once. Plot one model's rows, "
            f"and keep its keys as the columns before {name}."
        )


def with_defaults(table: pl.DataFrame) -> pl.DataFrame:
    """A model's rows, with NULL in the optional columns that it lacks."""
    absent = [name for name in _OPTIONAL if name not in table.columns]
    return table.with_columns(_typed(pl.Series(name, [None] * len(table))) for name in absent)


def estimated_terms(table: pl.DataFrame) -> pl.DataFrame:
    """Without the intercept, absorbed effects, reference levels and terms with no estimate."""
    terms = table.drop_nulls("estimate").filter(
        pl.col("term") != "(intercept)",
        ~pl.col("status").is_in(["absorbed", "reference"]).fill_null(False),
    )
    if terms.is_empty():
        raise DuckregError("The result has no estimates to plot. See its status column.")
    return terms


def is_target(key: pl.Series, table: pl.DataFrame) -> bool:
    """Whether the key is the one that a list of targets adds, and not a column of `by`."""
    if key.name != "target" or key.dtype != pl.String or "response" not in table.columns:
        return False
    return key[0] is not None and table["response"][0] in (key[0], quoted(key[0]))
