"""The `regreg` namespace of expressions: models, fitted values, residuals and rolling fits."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import polars as pl

from duckreg.errors import DuckregError
from duckreg.frontends.polars.inputs import Batch, Inputs, Result, unused_name
from duckreg.frontends.python.accepted import Columns, Names
from duckreg.request import values
from duckreg.request.functions import FUNCTIONS, PATH
from duckreg.request.parse import parse

Column: TypeAlias = str | pl.Expr
Model: TypeAlias = Literal[
    "ols", "logistic", "poisson", "ridge", "ridge_cv", "lasso", "lasso_cv", "elastic_net",
    "elastic_net_cv", "group_lasso", "group_lasso_cv",
]  # fmt: skip


class FitOptions(TypedDict, total=False):
    """The options of every model, as in the reference. Columns may be expressions."""

    exclude: Columns
    categorical: Columns
    intercept: bool
    missing: Literal["drop", "impute", "error"]
    device: str
    standardize: bool
    loss: Literal["mean", "sum"]
    penalty_factors: Mapping[str, float]
    positive: bool | Names
    negative: bool | Names
    bound: float
    l1_ratio: float | Iterable[float]
    l1: float
    l2: float
    groups: Sequence[Names]
    group_weights: Literal["equal", "sqrt_size"]
    family: Literal["gaussian", "binomial", "poisson"]
    offset: Column
    absorb: Columns
    penalties: float | Iterable[float]
    n_penalties: int
    min_ratio: float
    folds: int
    seed: int
    fold_column: Column
    split: Literal["kfold", "forward"]
    rule: Literal["min", "1se"]
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"]
    cluster: Columns
    order_by: Column
    lags: int


MODELS = [
    name
    for name, f in FUNCTIONS.items()
    if "term" in f.columns and f.fits_a_model and f.form != PATH
]

# The options that name one column, and those that name any number.
_SINGLE, _SEVERAL = ("weights", "offset", "fold_column", "order_by"), ("cluster", "absorb")
_COLUMNS = (*_SINGLE, *_SEVERAL, "by", "categorical", "exclude")

# These shape columns of the model table that no expression returns.
_TABLE_ONLY = ("confidence", "covariance", "effects")


def _model_type(has_errors: bool) -> pl.Struct:
    number, numbers = pl.Float64(), pl.List(pl.Float64)
    fields = {"intercept": number, "coefficients": numbers, "n_obs": pl.Int64(), "r2": number}
    return pl.Struct(
        fields | {"status": pl.String()} | ({"std_errors": numbers} if has_errors else {})
    )


def _settings(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _COLUMNS}


class ExpressionNamespace:
    """This expression is the target; one of several columns gives a result for each.

    Under `.over` and `group_by().agg` each group is fitted on its own rows, all in one batch.
    """

    def __init__(self, target: pl.Expr) -> None:
        self._target = target

    def _fit(
        self, result: Result, features: Sequence[Any], model: str | None, options: dict[str, Any]
    ) -> pl.Expr:
        options = {name: value for name, value in options.items() if value is not None}
        default = "ridge" if "penalty" in options else "ols"
        function = FUNCTIONS[values.choice(*MODELS)("model", default if model is None else model)]
        for name in filter(options.__contains__, ("target", *_TABLE_ONLY)):
            raise DuckregError(
                f"{result} has no option {name!r}. It belongs to a fit of the frame."
            )
        inputs, settings = (
            Inputs(self._target, features, options, _SINGLE, _SEVERAL),
            _settings(options),
        )
        # Columns are known only when the query runs. All else can be checked now.
        placeholders = {
            name: f"({name})" for name in _COLUMNS if values.listed(options.get(name, ()))
        }
        parse(function, settings | placeholders | {"target": "y"})
        # The result shows the rows that were dropped, so dropping most of them misleads nobody.
        settings.setdefault("missing", "drop")
        per_row = result != "coefficients"
        if per_row and "absorb" in placeholders:
            settings["effects"] = True

        def fit(batch: Batch) -> pl.Series:
            from duckreg.frontends.polars import batches

            return batches.fit(batch, function, settings, result)

        dtype = pl.Float64() if per_row else _model_type(function.penalty is None)
        return inputs.apply(fit, dtype, per_row)

    def coefficients(
        self,
        *inputs: Columns,
        features: Columns | None = None,
        penalty: float | None = None,
        model: Model | None = None,
        by: Columns = (),
        weights: Column | None = None,
        **options: Unpack[FitOptions],
    ) -> pl.Expr:
        """The model, as an aggregate. It takes the arguments of `fitted`, but only numbers.

        Returns:
            A struct of `intercept`, `coefficients` (a list in the order of the features, null for
            an aliased one), `n_obs`, `r2` and `status`; for an unpenalised model also `std_errors`
            (the intercept's first). A group that cannot be fitted has nulls, and a status that
            says why.

        Raises:
            DuckregError: At once for a bad argument; when the query runs for a category among the
                features, or for data that a fit refuses.

        Example:
            >>> fit = pl.col("y").regreg.coefficients("x1", "x2", penalty=10)
            >>> result = df.group_by(pl.col("x3") > 0).agg(fit).unnest("y")
        """
        given = {"penalty": penalty, "by": by, "weights": weights, **options}
        return self._fit("coefficients", (*inputs, features), model, given)

    def fitted(
        self,
        *inputs: Columns,
        features: Columns | None = None,
        penalty: float | None = None,
        model: Model | None = None,
        by: Columns = (),
        weights: Column | None = None,
        **options: Unpack[FitOptions],
    ) -> pl.Expr:
        """In-sample predictions.

        Args:
            inputs: The features: names, expressions or selectors, singly or in lists. A selector
                skips the targets, `by` and the columns of other options.
            features: The same, by name.
            penalty: The strength λ.
            model: A fit such as "lasso" or "lasso_cv". Default: OLS, or ridge given a penalty.
            by: Keys. The same as `.over(by)`.
            weights: Precision weights.
            options: The model's other options.

        Returns:
            A Float64 for each row, under the target's name. It is null for a row that lacks a
            feature, and in a group that cannot be fitted.

        Raises:
            DuckregError: At once for a bad argument; when the query runs for data that a fit
                refuses, such as infinity or numbers stored as text.

        Example:
            >>> result = df.with_columns(fit=pl.col("y").regreg.fitted("x1", "x2", penalty=1))
        """
        given = {"penalty": penalty, "by": by, "weights": weights, **options}
        return self._fit("fitted", (*inputs, features), model, given)

    def residuals(
        self,
        *inputs: Columns,
        features: Columns | None = None,
        penalty: float | None = None,
        model: Model | None = None,
        by: Columns = (),
        weights: Column | None = None,
        **options: Unpack[FitOptions],
    ) -> pl.Expr:
        """The target less `fitted`, whose arguments it takes.

        Returns:
            A Float64 for each row, under the target's name; null where either of those is.

        Raises:
            DuckregError: As `fitted` does.

        Example:
            >>> error = pl.col("y").regreg.residuals("x1", "x2", penalty=1).over(pl.col("x2") > 0)
            >>> result = df.with_columns(error=error)
        """
        given = {"penalty": penalty, "by": by, "weights": weights, **options}
        return self._fit("residuals", (*inputs, features), model, given)

    def rolling(
        self,
        *inputs: Columns,
        features: Columns | None = None,
        order_by: Column,
        size: int | str | timedelta,
        min_rows: int | None = None,
        forecast: bool = False,
        penalty: float | None = None,
        half_life: float | str | timedelta | None = None,
        intercept: bool = True,
        by: Columns = (),
        weights: Column | None = None,
    ) -> pl.Expr:
        """A fit on the window that ends at each row.

        Args:
            inputs: The features, which are numbers, given as to `fitted`.
            features: The same, by name.
            order_by: What orders the rows. `pl.row_index()` takes them as they lie.
            size: The window: a row count, a time span, or "all" earlier rows.
            min_rows: The fewest complete rows that a window is fitted on.
            forecast: Add each row's prediction by the last window that ends before it.
            penalty: The strength λ of ridge.
            half_life: The rows or time over which a weight halves.
            intercept: Fit an intercept. It is never penalised.
            by: Keys. The same as `.over(by)`.
            weights: Precision weights.

        Returns:
            A struct for each row: `intercept`, a field for each feature, `n_obs` and any
            `forecast`. Estimates are null where the window has none.

        Raises:
            DuckregError: At once for a bad argument; when the query runs for a feature that is
                not a number, or an `order_by` with gaps, or with ties where rows are counted.

        Example:
            >>> fit = pl.col("y").regreg.rolling("x1", order_by="x2", size=20, forecast=True)
            >>> result = df.with_columns(next=fit.struct.field("forecast"))
        """
        roles = {"order_by": order_by, "by": by, "weights": weights}
        read = Inputs(self._target, (*inputs, features), roles, ("order_by", "weights"))
        settings = {
            "size": size, "min_rows": min_rows, "forecast": forecast, "penalty": penalty,
            "half_life": half_life, "intercept": intercept,
        }  # fmt: skip

        def fields(names: list[str]) -> pl.Struct:
            order = None if order_by is None else unused_name("order_by", names)
            placeholders = {"target": "y", "features": names, "order_by": order}
            columns = parse(FUNCTIONS["rolling"], settings | placeholders).columns
            return pl.Struct(
                {name: pl.Int64 if name == "n_obs" else pl.Float64 for name in columns}
            )

        def roll(batch: Batch) -> pl.Series:
            from duckreg.frontends.polars import batches

            dtype = fields(batch.arguments["features"])
            return batches.roll(batch, settings, dtype)

        fields([])  # checks the options now
        return read.apply(roll, fields, per_row=True)
