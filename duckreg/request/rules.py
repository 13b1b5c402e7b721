"""Which options go together, and the defaults that follow from others."""

from collections.abc import Collection

from duckreg.errors import DuckregError
from duckreg.request import results
from duckreg.request.functions import Function
from duckreg.request.options import Options
from duckreg.request.values import Span, refuse
from duckreg.terms.formula import read_target

_RIVALS = [
    ("penalty", "bound"), ("penalty", "l1"), ("penalty", "l2"), ("l1_ratio", "l1"),
    ("l1_ratio", "l2"), ("penalties", "n_penalties"), ("penalties", "min_ratio"),
    ("folds", "fold_column"), ("seed", "fold_column"), ("errors", "cluster"),
    ("absorb", "folds"), ("absorb", "fold_column"), ("absorb", "family"), ("absorb", "intercept"),
]  # fmt: skip


def settle(function: Function, options: Options, given: Collection[str]) -> None:
    for first, second in _RIVALS:
        if first in given and second in given:
            raise DuckregError(f"{first} and {second} cannot be combined. Give one of them.")
    _settle_penalty(function, options)
    _settle_folds(function, options, given)
    _check_inference(function, options, given)
    _check_window(options)
    if function.reads_a_model and not options.hypotheses:
        raise DuckregError(f"{function.name} needs at least one hypothesis.")
    if options.effects and not options.absorb:
        raise DuckregError("effects lists the absorbed effects, so it needs absorb as well.")
    if function.adds_a_column and "confidence" in given and options.interval is None:
        raise DuckregError("confidence is the level of an interval, so it needs interval as well.")


def several_targets(function: Function, listed: tuple[str, ...]) -> tuple[str, ...]:
    if not function.columns or not (function.fits_a_model or "model" in function.required):
        raise DuckregError(f"{function.name} takes one target. Call it for each.")
    targets = tuple(map(read_target, listed))
    if len(set(listed)) < len(listed) or not all(isinstance(target, str) for target in targets):
        refuse("target", "one formula, or a list of different columns", list(listed))
    return tuple(map(str, targets))


def _settle_penalty(function: Function, options: Options) -> None:
    if options.l1 is not None or options.l2 is not None:
        l1, l2 = options.l1 or 0.0, options.l2 or 0.0
        options.penalty = l1 + 2 * l2
        options.l1_ratio = (l1 / options.penalty if options.penalty else 1.0,)
    if len(options.l1_ratio) > 1 and not function.form.chooses:
        refuse("l1_ratio", "one number (only elastic_net_cv takes a list)", list(options.l1_ratio))
    if function.needs_penalty and options.penalty is None and options.bound is None:
        raise DuckregError(
            f"{function.name} needs a penalty. Give one, or let {function.name}_cv choose it."
        )
    if options.positive is True and options.negative is True:
        raise DuckregError("positive and negative cannot both be true. Give one of them a list.")


def _settle_folds(function: Function, options: Options, given: Collection[str]) -> None:
    if options.split == "forward" and options.fold_column is None:
        raise DuckregError("split 'forward' needs a fold_column, such as the year, to order by.")
    if function.form.chooses and options.folds is None and options.fold_column is None:
        options.folds = 10
    if "seed" in given and options.folds is None:
        raise DuckregError("seed picks the random folds, so it needs folds as well.")


def _check_inference(function: Function, options: Options, given: Collection[str]) -> None:
    if len(options.cluster) > 2 or len(set(options.cluster)) < len(options.cluster):
        refuse("cluster", "one column or two different ones", list(options.cluster))
    asked = [name for name in ("errors", "cluster", "confidence", "covariance") if name in given]
    if asked and (options.positive or options.negative):
        raise DuckregError(
            f"A fit with positive or negative has no standard errors. Leave out {asked[0]}."
        )
    if options.errors == "hac" and options.order_by is None:
        raise DuckregError("errors 'hac' needs order_by, the column of times.")
    if options.errors != "hac" and not function.has_windows:
        for name in {"order_by", "lags"}.intersection(given):
            raise DuckregError(f"{name} is for Newey–West errors, so it needs errors 'hac'.")


def _check_window(options: Options) -> None:
    if isinstance(options.half_life, Span) and options.half_life.months:
        raise DuckregError("half_life cannot be in months, whose length varies. Give it in days.")
    if isinstance(options.size, Span) and isinstance(options.half_life, float):
        refuse("half_life", "a time span when size is one", options.half_life)
    if isinstance(options.size, int) and (options.min_rows or 0) > options.size:
        refuse("min_rows", f"at most the size, {options.size:,}", options.min_rows)


def check_result_names(function: Function, options: Options, columns: tuple[str, ...]) -> None:
    names, taken = options.by, columns
    if function.has_windows:
        names = (*names, str(options.order_by), *(options.features or ()))
        taken = ("intercept",) * options.intercept + ("n_obs",) + ("forecast",) * options.forecast
    elif "model" in function.required:
        taken += results.FAMILY_SCORES
    elif "estimate" in columns or not columns:
        taken += results.MODEL_COLUMNS
    for position, name in enumerate(names):
        if name.lower() in taken or name in names[:position]:
            raise DuckregError(
                f"The result would have two columns named {name!r}. "
                "Rename or copy that column in the source."
            )
