"""Turn a call's arguments into a checked request, before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from duckreg.errors import DuckregError, suggestion
from duckreg.request import results, rules
from duckreg.request.functions import PATH, Function
from duckreg.request.options import DECLARED, Options
from duckreg.request.penalties import Signs, StatedPenalty
from duckreg.terms.formula import Formula, Product, read_target

# What people write, from habit or from other libraries, and the option that they mean.
SLIPS = {
    "alpha": "penalty", "lambda": "penalty", "standardise": "standardize", "weight": "weights",
    "feature": "features", "group_by": "by", "fit_intercept": "intercept",
}  # fmt: skip


@dataclass(frozen=True)
class Request:
    function: Function
    options: Options
    given: frozenset[str]
    formula: Formula | None = None
    products: tuple[Product, ...] = ()  # the formula's terms, once its columns have been found
    targets: tuple[str, ...] = ()  # if they were given as a list; `options.target` is the first

    @property
    def validates(self) -> bool:
        return self.options.folds is not None or self.options.fold_column is not None

    @property
    def robust(self) -> bool:
        return self.options.errors != "classical" or bool(self.options.cluster)

    @property
    def reweights(self) -> bool:
        """Whether the loss is fitted by repeated weighted least squares."""
        return self.options.family != "gaussian"

    @property
    def looks_again(self) -> bool:
        return self.robust or self.reweights or bool(self.options.absorb)

    @property
    def signs(self) -> Signs:
        return Signs(self.options.positive, self.options.negative)

    @property
    def iterates(self) -> bool:
        """Whether the work that follows the scan may be more than one factorisation."""
        options = self.options
        more = self.looks_again or self.signs.any or options.bound or options.by or self.targets
        return not self.function.direct or bool(more)

    @property
    def has_default_grid(self) -> bool:
        """Whether the penalties are our choice, so that one which cannot be solved is no error."""
        return self.function.form.has_grid and not self.given & {"penalties", "min_ratio"}

    def penalties(self) -> list[StatedPenalty]:
        """One for each `l1_ratio`."""
        options, kind = self.options, self.function.penalty
        assert kind is not None
        return [
            StatedPenalty(
                kind,
                l1_ratio,
                mean_loss=(options.loss or kind.default_loss) == "mean",
                standardize=options.standardize,
                signs=self.signs,
                factors=options.penalty_factors or {},
                groups=options.groups,
                sqrt_size=options.group_weights == "sqrt_size",
            )
            for l1_ratio in (options.l1_ratio if kind.l1_ratio is None else [kind.l1_ratio])
        ]

    @property
    def slices(self) -> tuple[str, ...]:
        """The source's columns that a model is scored by."""
        return tuple(name for name in self.options.by if name != "step")

    @property
    def by_step(self) -> bool:
        return "step" in self.options.by

    @property
    def held_out_columns(self) -> tuple[str, str]:
        return "cv_deviance" if self.reweights else "cv_mse", "cv_se"

    @property
    def steps(self) -> int:
        """How many penalties its grid has."""
        options = self.options
        return (
            len(options.penalties or range(options.n_penalties))
            if self.function.form.has_grid
            else 1
        )

    @property
    def keyed_columns(self) -> tuple[str, ...]:
        """The result's columns, after those of `by`."""
        return ("target",) * bool(self.targets) + self.columns

    @property
    def columns(self) -> tuple[str, ...]:
        """The result's columns, after its keys."""
        options, columns = self.options, self.function.columns
        if self.function.has_windows:
            estimates = ("intercept",) * options.intercept + (options.features or ())
            return estimates + ("n_obs",) + ("forecast",) * options.forecast
        if self.function.form.has_grid:
            unscored = self.function.form == PATH and not self.validates
            columns = columns[: -len(results.HELD_OUT)] + self.held_out_columns * (not unscored)
        columns += results.WITHIN * bool(options.absorb)
        if "term" not in columns:
            return columns
        defined = self.formula or self.reweights or options.offset is not None or self.targets
        return (
            columns
            + results.STORED_COVARIANCE * options.covariance
            + results.FAMILY * self.reweights
            + results.DEFINED * bool(defined)
        )


def _checked(function: Function, arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {}
    for name, value in arguments.items():
        if name not in function.parameters:
            hint = suggestion(SLIPS.get(name, name), function.parameters)
            if name == "family" and function.job == "ols":
                hint = "Without a penalty, each family has its own model: ols, logistic or poisson."
            raise DuckregError(f"{function.name} has no option {name!r}. {hint}")
        if value is not None and name != "model":
            shown, check, _ = DECLARED[name]
            checked = check(name, value)
            if shown is None or checked != check(name, shown):
                given[name] = checked
    for name in function.required:
        if arguments.get(name) is None:
            raise DuckregError(f"{function.name} needs {name}, but none was given.")
    return given


def _take_formula(formula: Formula, function: Function, given: dict[str, Any]) -> None:
    """Put what the formula stands for among the `given` options."""
    if not function.fits_a_model:
        raise DuckregError(
            f"{function.name} takes a column as its target, not a formula. "
            "Put backticks around a name that holds a ~."
        )
    stated = {"absorb": formula.absorb, "offset": formula.offset is not None}
    for name in ("features", "categorical", "intercept", *filter(stated.get, stated)):
        if name in given:
            raise DuckregError(f"A formula takes the place of {name}. Leave that option out.")
    if "exclude" in given and not formula.has_dot:
        raise DuckregError("exclude applies to a formula's dot, and this one has none.")
    if formula.absorb and "absorb" not in function.parameters:
        raise DuckregError(f"{function.name} cannot absorb effects. Write them as C(column).")
    given |= {"absorb": formula.absorb} if formula.absorb else {}
    given |= {} if formula.intercept else {"intercept": False}
    del given["target"]


def parse(function: Function, arguments: Mapping[str, Any]) -> Request:
    """None, like a default that a signature shows, stands for an argument that was not given."""
    given, formula = _checked(function, arguments), None
    targets: tuple[str, ...] = ()
    if isinstance(given.get("target"), tuple):
        targets = rules.several_targets(function, given["target"])
        given["target"] = targets[0]
    elif "target" in given:
        given["target"] = target = read_target(given["target"])
        if isinstance(target, Formula):
            _take_formula(formula := target, function, given)
    options = Options(**{"family": function.family} | given)
    rules.settle(function, options, given.keys())
    request = Request(function, options, frozenset(given), formula, targets=targets)
    rules.check_result_names(function, options, request.keyed_columns)
    return request
