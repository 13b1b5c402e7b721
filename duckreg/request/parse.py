"""Turn a call's arguments into a checked request, before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from duckreg.errors import DuckregError, suggestion
from duckreg.request import results
from duckreg.request.functions import Function
from duckreg.request.options import DECLARED, Options
from duckreg.request.values import Span, refuse

_RIVALS = [
    ("penalty", "bound"), ("penalty", "l1"), ("penalty", "l2"), ("l1_ratio", "l1"),
    ("l1_ratio", "l2"), ("penalties", "n_penalties"), ("penalties", "min_ratio"),
    ("folds", "fold_column"), ("seed", "fold_column"), ("errors", "cluster"),
]  # fmt: skip


@dataclass(frozen=True)
class Request:
    function: Function
    options: Options
    given: frozenset[str]

    @property
    def validates(self) -> bool:
        return self.options.folds is not None or self.options.fold_column is not None

    @property
    def robust(self) -> bool:
        return self.options.errors != "classical" or bool(self.options.cluster)

    @property
    def iterates(self) -> bool:
        """Whether the work that follows the scan may be more than one factorisation."""
        options, function = self.options, self.function
        direct = (
            function.job in ("ols", "summary", "vif", "pairs", "score") or function.name == "ridge"
        )
        return not direct or self.robust or options.positive or bool(options.bound or options.by)

    @property
    def columns(self) -> tuple[str, ...]:
        """The result's columns, after its keys."""
        options = self.options
        if self.function.job == "rolling":
            return ("intercept",) * options.intercept + (options.features or ()) + ("n_obs",)
        if self.function.job == "path" and not self.validates:
            return self.function.columns[: -len(results.HELD_OUT)]
        return self.function.columns


def parse(function: Function, arguments: Mapping[str, Any]) -> Request:
    """None stands for an argument that was not given."""
    given = {}
    for name, value in arguments.items():
        if name not in function.parameters:
            hint = suggestion(
                "penalty" if name in ("alpha", "lambda") else name, function.parameters
            )
            raise DuckregError(f"{function.name} has no option {name!r}. {hint}")
        if value is not None and name != "model":
            given[name] = DECLARED[name].metadata["check"](name, value)
    for name in function.required:
        if arguments.get(name) is None:
            raise DuckregError(f"{function.name} needs {name}, but none was given.")
    for first, second in _RIVALS:
        if first in given and second in given:
            raise DuckregError(f"{first} and {second} cannot be combined. Give one of them.")
    request = Request(function, Options(**given), frozenset(given))
    _settle_penalty(request)
    _settle_folds(request)
    _check_inference(request)
    _check_window(request.options)
    _check_result_names(request)
    return request


def _settle_penalty(request: Request) -> None:
    function, options = request.function, request.options
    if options.l1 is not None or options.l2 is not None:
        l1, l2 = options.l1 or 0.0, options.l2 or 0.0
        options.penalty = l1 + 2 * l2
        options.l1_ratio = (l1 / options.penalty if options.penalty else 1.0,)
    if function.family != "elastic_net":
        options.l1_ratio = (0.0 if function.family == "ridge" else 1.0,)
    if len(options.l1_ratio) > 1 and function.job != "cv":
        refuse("l1_ratio", "one number (only elastic_net_cv takes a list)", list(options.l1_ratio))
    if function.job == "fit" and options.penalty is None and options.bound is None:
        raise DuckregError(
            f"{function.name} needs a penalty. Give one, or let {function.family}_cv choose it."
        )
    options.loss = options.loss or ("sum" if function.family == "ridge" else "mean")


def _settle_folds(request: Request) -> None:
    options = request.options
    if options.split == "forward" and options.fold_column is None:
        raise DuckregError("split 'forward' needs a fold_column, such as the year, to order by.")
    if request.function.job == "cv" and not request.validates:
        options.folds = 10
    if "seed" in request.given and options.folds is None:
        raise DuckregError("seed picks the random folds, so it needs folds as well.")


def _check_inference(request: Request) -> None:
    options = request.options
    if len(options.cluster) > 2 or len(set(options.cluster)) < len(options.cluster):
        refuse("cluster", "one column or two different ones", list(options.cluster))
    if options.positive and (request.robust or "confidence" in request.given):
        raise DuckregError(
            "A fit with positive has no standard errors. Leave out errors, cluster and confidence."
        )


def _check_window(options: Options) -> None:
    if isinstance(options.half_life, Span) and options.half_life.months:
        raise DuckregError("half_life cannot be in months, whose length varies. Give it in days.")
    if isinstance(options.size, Span) and isinstance(options.half_life, float):
        refuse("half_life", "a time span when size is one", options.half_life)


def _check_result_names(request: Request) -> None:
    options, taken = request.options, request.columns
    if request.function.job == "rolling":
        own = ("intercept",) * options.intercept + ("n_obs",)
        names, taken = (*options.by, str(options.order_by), *(options.features or ())), own
    else:
        names = options.by
        taken = results.MODEL_COLUMNS if "estimate" in taken or not taken else taken
    for position, name in enumerate(names):
        if name.lower() in taken or name in names[:position]:
            raise DuckregError(
                f"The result would have two columns named {name!r}. "
                "Rename or copy that column in the source."
            )
