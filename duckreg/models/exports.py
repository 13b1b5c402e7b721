"""What `to_sql` and `to_polars` share."""

from duckreg.models.stored import StoredModel
from duckreg.request.results import prediction_columns
from duckreg.terms.expressions import Expression, Operation, label

# These can make a finite number of one that is not.
_HIDING = ("/", "**", "exp")


def exported(model: StoredModel, target: str | None) -> int | dict[str, int]:
    """The one variant to export, or else each field of a struct and its variant."""
    model.require_one_step()
    model.require_effects()
    if target is not None:
        return model.variants_of(target)[0]
    if model.targets is None:
        return 0
    names = prediction_columns("prediction", model.targets, interval=False)
    return {name: variant for variant, name in enumerate(names)}


def checked_parts(expression: Expression) -> list[Expression]:
    """If these are finite, so is every step of the arithmetic. The whole comes first."""

    def hidden(node: Expression) -> list[Expression]:
        if not isinstance(node, Operation):
            return []
        inner = [own for own in node.operands if isinstance(own, Operation)]
        return [*inner * (node.name in _HIDING), *(part for own in inner for part in hidden(own))]

    return [expression, *hidden(expression)]


def not_finite(expression: Expression) -> str:
    return (
        f"The term {label(expression)} is not a finite number on some row. "
        "Filter those rows out, or change the formula."
    )
