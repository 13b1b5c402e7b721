"""Columns that are computed from a batch's own: transforms, products and offsets."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from duckreg.columns.numbers import Doubles
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.runtime import Runtime
from duckreg.terms.expressions import OPERATORS, Expression, columns_of, fold, raised_columns


class Deriver:
    def __init__(
        self,
        expressions: Mapping[str, Expression],
        columns: Mapping[str, Column],
        runtime: Runtime,
        weights: str | None = None,
    ) -> None:
        self._expressions, self._exact = expressions, raised_columns(expressions.values())
        self._weights = Doubles(columns[weights], runtime) if weights and expressions else None
        inputs = (name for expression in expressions.values() for name in columns_of(expression))
        self._inputs = {name: Doubles(columns[name], runtime) for name in dict.fromkeys(inputs)}
        own = {name: Column(name, Kind.NUMBER, "double") for name in expressions}
        self.columns = {**columns, **own} if own else columns

    def rounding(self) -> dict[str | None, float]:
        """Each column's, over a double's: that of its coarsest input so far."""

        def coarsest(expression: Expression) -> float:
            inexact = set(columns_of(expression)) - self._exact
            return max((self._inputs[name].rounding for name in inexact), default=0.0)

        return {name: coarsest(expression) for name, expression in self._expressions.items()}

    def extend(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with each expression as doubles: NaN where one of its inputs is missing."""
        if not self._expressions:
            return batch
        inputs = {name: reader.read(batch) for name, reader in self._inputs.items()}
        absent = slice(0) if self._weights is None else self._weights.read(batch) == 0
        for values in inputs.values():  # a row of weight 0 may hold anything, and has no gaps
            values[absent] = np.nan
        made = [_evaluate(name, own, inputs, len(batch)) for name, own in self._expressions.items()]
        for values in made:
            values[absent] = 0.0
        return pa.record_batch([*batch.columns, *made], [*batch.schema.names, *self._expressions])


def _evaluate(
    name: str, expression: Expression, inputs: Mapping[str, np.ndarray], rows: int
) -> np.ndarray:
    used = {column: inputs[column] for column in columns_of(expression)}

    def apply(operator: str, operands: list[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = OPERATORS[operator].numpy(*operands)
        if operator == "**":  # NaN to the power of 0 would be 1
            result = np.where(np.isnan(operands[0] + operands[1]), np.nan, result)
        if not np.isfinite(result).all():
            _require_gaps(name, np.broadcast_to(result, rows), used)
        return result

    result = fold(expression, used.__getitem__, np.array, apply)
    return result if result.ndim else np.full(rows, result)


def _require_gaps(name: str, result: np.ndarray, used: Mapping[str, np.ndarray]) -> None:
    faulty = ~np.isfinite(result)
    for values in used.values():
        faulty &= ~np.isnan(values)
    if faulty.any():
        row = faulty.argmax()
        where = " and ".join(f"{column!r} is {values[row]:.15g}" for column, values in used.items())
        raise DuckregError(
            f"The term {name} is not a finite number where {where}. "
            "Filter those rows out, or change the formula."
        )
