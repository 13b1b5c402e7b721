"""The columns that a model reads, and their types."""

from duckreg.columns.names import Names
from duckreg.columns.requirements import require_number
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.models.stored import StoredModel
from duckreg.terms.expressions import columns_of

SECONDS_PER_DAY = 86_400.0


def model_inputs(model: StoredModel, names: Names) -> dict[str, str]:
    """The source's column for each one that the model reads."""
    model.require_effects()
    inputs = {name: names.find(name, "model") for name in model.inputs}
    if len(set(inputs.values())) < len(inputs):
        model.require_sql_names()
    return inputs


def require_same_kind(model: StoredModel, name: str, column: Column) -> None:
    """A number has no unit of time, so neither can stand for the other."""
    unit = model.time_units.get(name)
    if unit is None and column.kind == Kind.NUMBER:
        return
    if unit is None:
        require_number(column, "A feature that the model multiplies")
    if unit is None and model.offset is not None and name in columns_of(model.offset):
        raise DuckregError(
            f"The offset's column {column.name!r} has type {column.type_name}, whose unit a model "
            "does not record. Cast it to a number, here and in the fit."
        )
    if column.kind.temporal == (unit is None) and column.type_name not in ("null", '"NULL"'):
        raise DuckregError(
            f"Column {column.name!r} has type {column.type_name}, but the model was fitted on "
            f"{'a number' if unit is None else 'a date or timestamp'}. Cast it to that."
        )


def conversion(unit: str | None, kind: Kind) -> str | None:
    """The operator that, with `SECONDS_PER_DAY`, takes a column to the model's unit.

    A date may come back as a timestamp, as it does from pandas.
    """
    if not kind.temporal or kind == unit:
        return None
    return "*" if kind == Kind.DATE else "/"
