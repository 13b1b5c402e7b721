"""The `regreg` namespace of expressions: fitted values and residuals as columns."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from duckreg.errors import DuckregError
from duckreg.frontends.python.signatures import public_function
from duckreg.request import values
from duckreg.request.functions import FUNCTIONS, PATH
from duckreg.request.parse import parse

Input = str | pl.Expr
Inputs = Input | Sequence[Input]

_MODELS = ("ols", *(name for name, f in FUNCTIONS.items() if f.penalty and f.form != PATH))
_TARGET, _WEIGHTS, _KEY, _FITTED = (
    f"__regreg_{name}" for name in ("y", "weights", "key", "fitted")
)
_predict = public_function("predict")


def _column(value: Input) -> pl.Expr:
    return pl.col(value) if isinstance(value, str) else value


def _columns(option: str, *given: Any) -> list[pl.Expr]:
    items = [item for value in given for item in values.listed(value)]
    for item in items:
        if item is not None and not isinstance(item, str | pl.Expr):
            values.refuse(option, "names, expressions or selectors", item)
    return [_column(item) for item in items if item is not None]


def _source_name(column: pl.Expr) -> str | None:
    """The column that an expression is, or is chiefly made from."""
    return column.meta.undo_aliases().meta.output_name(raise_if_undetermined=False)


def _gather(
    features: Sequence[pl.Expr], parts: Sequence[pl.Series], taken: Collection[str | None]
) -> list[pl.Series]:
    """The columns that the features produced, each feature's in a struct."""
    found: dict[str, pl.Series] = {}
    selected = set()
    for k, (feature, part) in enumerate(zip(features, parts, strict=True)):
        many, plain = feature.meta.has_multiple_outputs(), feature.meta.is_column_selection()
        for column in part.struct.unnest():
            name = column.name
            if many and not plain and name in taken:
                raise DuckregError(
                    f"An expression over several columns takes in {name!r}, which is in use. "
                    "Exclude that column, or rename the results with .name.suffix()."
                )
            if plain and (name in selected or (many and name in taken)):
                continue
            selected |= {name} if plain else set()
            name = f"{name}_{k}" if name in found else name  # Polars names x and x ** 2 alike
            found[name] = column.alias(name)
    return list(found.values())


class ExpressionNamespace:
    """This expression is the target. A group that cannot be fitted gives nulls."""

    def __init__(self, target: pl.Expr) -> None:
        self._target = target

    def fitted(
        self,
        *inputs: Inputs,
        features: Inputs | None = None,
        penalty: float | None = None,
        model: str | None = None,
        by: Inputs = (),
        weights: Input | None = None,
        **options: Any,
    ) -> pl.Expr:
        """In-sample predictions.

        Args:
            inputs: Names, expressions or selectors, singly or in lists. A selector skips the
                target, the weights and the keys.
            features: The same, by name.
            penalty: The strength λ.
            model: A fit such as "lasso" or "lasso_cv". Default: OLS, or ridge given a penalty.
            by: Keys. Gives what `.over` gives, but solves all groups in one batch.
            weights: Precision weights.
            options: The model's other options.

        Example:
            >>> result = df.with_columns(fit=pl.col("y").regreg.fitted("x1", "x2", penalty=1))
        """
        name = values.choice(*_MODELS)("model", model or ("ols" if penalty is None else "ridge"))
        options |= {} if penalty is None else {"penalty": penalty}
        parse(FUNCTIONS[name], options | {"target": _TARGET})
        terms, keys = _columns("features", *inputs, features), _columns("by", by)
        if not terms:
            raise DuckregError("fitted and residuals need at least one feature.")
        if any(term.meta.eq(self._target) for term in terms):
            raise DuckregError(
                f"{_source_name(self._target)!r} is the target, so it cannot be a feature too."
            )
        terms += _columns("categorical", options.get("categorical"))
        roles = {_TARGET: self._target} | ({} if weights is None else {_WEIGHTS: _column(weights)})
        plain_keys = (key for key in keys if key.meta.is_column_selection())
        taken = set(map(_source_name, (*roles.values(), *plain_keys)))
        # The result shows each dropped row as a null, so dropping most of them misleads nobody.
        options["missing"] = options.get("missing") or "drop"
        # With a key, even a constant one, a failed fit is a status and does not end the query.
        keyed = {f"{_KEY}{k}": key for k, key in enumerate(keys or [pl.lit(0)])}
        options |= {"by": list(keyed), "weights": None if weights is None else _WEIGHTS}
        fit = public_function(name)

        def fit_and_predict(rows: pl.Series) -> pl.Series:
            if rows.is_empty():
                return pl.Series(dtype=pl.Float64)
            parts = rows.struct.unnest().get_columns()
            frame = pl.DataFrame(_gather(terms, parts[: len(terms)], taken) + parts[len(terms) :])
            return _predict(frame, fit(frame, _TARGET, **options), output=_FITTED)[_FITTED]

        packed = (pl.struct(term).alias(str(k)) for k, term in enumerate(terms))
        rows = pl.struct(*packed, *(e.alias(n) for n, e in (roles | keyed).items()))
        result = rows.map_batches(fit_and_predict, return_dtype=pl.Float64)
        return result.alias(self._target.meta.output_name())

    def residuals(self, *inputs: Inputs, **options: Any) -> pl.Expr:
        """The target less `fitted`, whose arguments it takes.

        Example:
            >>> error = pl.col("y").regreg.residuals("x1", "x2", penalty=1).over(pl.col("x2") > 0)
            >>> result = df.with_columns(error=error)
        """
        return (self._target.cast(pl.Float64) - self.fitted(*inputs, **options)).fill_nan(None)
