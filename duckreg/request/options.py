"""Every option, declared once: its type, default, check and meaning."""

import dataclasses
from typing import Any, NamedTuple

from duckreg.limits import MAX_FOLDS, MAX_LAGS, MAX_PENALTIES
from duckreg.request import values
from duckreg.request.values import Check, Span


class Declaration(NamedTuple):
    shown: Any  # the default in signatures. Passing it is the same as passing nothing
    check: Check
    meaning: str


def _option(default: Any, check: Check, meaning: str, differs_if_given: bool = False) -> Any:
    shown = (default[0] if default else None) if isinstance(default, tuple) else default
    declaration = Declaration(None if differs_if_given else shown, check, meaning)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


@dataclasses.dataclass
class Options:
    target: str | None = _option(
        None, values.targets, "The column to predict, a list of them, or a formula."
    )
    penalty: float | None = _option(None, values.non_negative, "The strength λ. 0 is OLS.")
    features: tuple[str, ...] | None = _option(
        None, values.columns, "Columns to use, in this order. Default: all that have no other role."
    )
    exclude: tuple[str, ...] = _option((), values.columns, "Columns to leave out.")
    intercept: bool = _option(True, values.flag, "Fit an intercept. It is never penalised.")
    standardize: bool = _option(
        False, values.flag, "Penalise terms scaled to unit variance. Estimates keep their units."
    )
    loss: str | None = _option(
        None,
        values.choice("mean", "sum"),
        "'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.",
    )
    l1_ratio: tuple[float, ...] = _option(
        (0.5,),
        values.list_of(values.share, 100),
        "The lasso's share of the penalty, from 0 to 1. Cross-validation also takes a list.",
    )
    l1: float | None = _option(
        None, values.non_negative, "In place of penalty: the weight of ‖w‖₁."
    )
    l2: float | None = _option(
        None, values.non_negative, "In place of penalty: the weight of ‖w‖₂²."
    )
    bound: float | None = _option(
        None, values.positive, "In place of penalty: a cap on ‖w‖₂² (ridge) or ‖w‖₁ (lasso)."
    )
    groups: tuple[tuple[str, ...], ...] = _option(
        (),
        values.name_groups,
        "Lists of features that the group lasso keeps or drops together. Others stand alone.",
    )
    group_weights: str = _option(
        "equal",
        values.choice("equal", "sqrt_size"),
        "The multiplier of each group's penalty: 'equal' or 'sqrt_size'.",
    )
    weights: str | None = _option(
        None, values.column_or_vector, "A column of precision weights. A row of weight 0 is absent."
    )
    by: tuple[str, ...] = _option((), values.names, "Key columns: one result per distinct key.")
    categorical: tuple[str, ...] = _option(
        (), values.columns, "Further columns to treat as categories. They join the features."
    )
    missing: str = _option(
        "drop",
        values.choice("drop", "impute", "error"),
        "What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. "
        "Default: drop, but refuse to lose over half the rows.",
        differs_if_given=True,
    )
    penalty_factors: dict[str, float] | None = _option(
        None, values.factors, "A map from feature to a multiplier of its penalty; 0 frees it."
    )
    positive: bool | tuple[str, ...] = _option(
        False,
        values.flag_or_names,
        "Keep coefficients at or above 0: all, or those of some features.",
    )
    negative: bool | tuple[str, ...] = _option(
        False,
        values.flag_or_names,
        "Keep coefficients at or below 0: all, or those of some features.",
    )
    absorb: tuple[str, ...] = _option(
        (), values.names, "Columns that get an unpenalised, unlisted fixed effect for each level."
    )
    effects: bool = _option(
        False, values.flag, "List the absorbed effects, so that the model can predict."
    )
    family: str = _option(
        "gaussian",
        values.choice("gaussian", "binomial", "poisson"),
        "The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.",
    )
    offset: str | None = _option(
        None, values.column_or_vector, "A column that enters with a coefficient of 1."
    )
    penalties: tuple[float, ...] | None = _option(
        None, values.list_of(values.non_negative, MAX_PENALTIES), "The penalties to try."
    )
    n_penalties: int = _option(
        100, values.whole(1, MAX_PENALTIES), "How many log-spaced penalties to try."
    )
    min_ratio: float | None = _option(
        None,
        values.proper_share,
        "Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.",
    )
    folds: int | None = _option(
        None, values.whole(2, MAX_FOLDS), "How many random folds. Cross-validation uses 10."
    )
    seed: int = _option(0, values.whole(0, 2**53), "Picks the random folds.")
    fold_column: str | None = _option(None, values.name, "A column whose values are the folds.")
    split: str = _option(
        "kfold",
        values.choice("kfold", "forward"),
        "'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.",
    )
    rule: str = _option(
        "min",
        values.choice("min", "1se"),
        "'min' takes the least error, '1se' the largest penalty within one standard error of it.",
    )
    errors: str = _option(
        "classical",
        values.choice("classical", "hc0", "hc1", "hc2", "hc3", "hac"),
        "Standard errors: 'classical', robust 'hc0' to 'hc3', or Newey–West's 'hac'.",
    )
    cluster: tuple[str, ...] = _option(
        (), values.names, "One or two columns to cluster the standard errors by."
    )
    lags: int | None = _option(
        None,
        values.whole(0, MAX_LAGS),
        "How many earlier times 'hac' allows for. Default: 4 (T / 100)^(2/9) for T times.",
    )
    covariance: bool = _option(
        False,
        values.flag,
        "Also store the covariance, which predict's intervals and wald_test need.",
    )
    interval: str | None = _option(
        None,
        values.choice("confidence", "prediction"),
        "Add a 'confidence' interval for the mean, or a 'prediction' one for a new row.",
    )
    hypotheses: tuple[str, ...] = _option(
        (), values.equations, "Linear equations in the model's terms, such as 'a = 2 * b'."
    )
    targets: tuple[str, ...] = _option(
        (), values.names, "Which of a model's several targets to predict. SQL needs this list."
    )
    confidence: float = _option(0.95, values.proper_share, "The level of the intervals.")
    order_by: str | None = _option(
        None, values.name, "The column that orders the rows, for 'hac' errors or a rolling fit."
    )
    size: int | Span | None = _option(
        None, values.window, "The window: a row count, a time span, or 'all' earlier rows."
    )
    min_rows: int | None = _option(
        None, values.whole(1, 2**31), "The fewest complete rows that a window is fitted on."
    )
    forecast: bool = _option(
        False, values.flag, "Add each row's prediction by the last window that ends before it."
    )
    half_life: float | Span | None = _option(
        None, values.span_or(values.positive), "The rows or time over which a weight halves."
    )
    output: str = _option("prediction", values.name, "The name of the new column.")
    device: str = _option("auto", values.device, "'auto', 'cpu', 'cuda' or 'cuda:N'.")


DECLARED: dict[str, Declaration] = {
    field.name: field.metadata["declaration"] for field in dataclasses.fields(Options)
}
