"""Lay out a request's scan, once the types of its columns are known."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from duckreg.columns.layout import Layout
from duckreg.columns.names import product_name
from duckreg.columns.requirements import require_distinct_values, require_number
from duckreg.columns.schemas import other_than_numbers
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.request.parse import Request
from duckreg.terms.definitions import Interaction, codings
from duckreg.terms.expressions import Expression, Operation, columns_of, label, spelt
from duckreg.terms.formula import Factor, Product

# The derived column that holds the offset of a model that is not least squares.
OFFSET = "(offset)"


@dataclass
class _Features:
    names: list[str]
    categories: list[str] = field(default_factory=list)
    declared: Sequence[str] = ()  # the categories that the caller has vouched for
    times: list[str] = field(default_factory=list)  # dates and timestamps that are used as numbers
    derived: dict[str, Expression] = field(default_factory=dict)
    interactions: dict[str, Interaction] = field(default_factory=dict)


def _require_usable(column: Column) -> None:
    if column.kind == Kind.OTHER:
        raise DuckregError(
            f"Column {column.name!r} has type {column.type_name}, which is neither a number "
            "nor a category. Cast it, or add it to exclude."
        )


def _listed_features(request: Request, columns: Mapping[str, Column]) -> _Features:
    function, declared = request.function, request.options.categorical
    found = _Features(list(request.options.features or ()), declared=declared)
    if function.pairwise and "features" not in request.given:
        found.names = [name for name in found.names if columns[name].kind.numeric]
        if not found.names:
            raise DuckregError("The source has no numeric column. Cast the ones that you need.")
    for name in filter(other_than_numbers(columns).union(declared).__contains__, found.names):
        column = columns[name]
        if name in declared:
            found.categories.append(name)
        else:
            if function.numbers_only:
                require_number(column, f"A feature of {function.name}")
            _require_usable(column)
            (found.times if column.kind.numeric else found.categories).append(name)
    return found


def _formula_features(request: Request, columns: Mapping[str, Column]) -> _Features:
    factors = dict.fromkeys(factor for product in request.products for factor in product)
    found = _Features([], declared=[factor.name for factor in factors if factor.categorical])

    def is_category(factor: Factor) -> bool:
        if isinstance(factor.expression, str) and not factor.categorical:
            _require_usable(columns[factor.expression])
            return not columns[factor.expression].kind.numeric
        return factor.categorical

    found.categories = list(dict.fromkeys(f.name for f in factors if is_category(f)))
    # An intercept, or absorbed effects, span the empty set of categories.
    spanned: dict[frozenset[Factor], set[frozenset[str]]] = {}
    spanned[frozenset()] = {frozenset()} if request.options.intercept else set()
    for product in request.products:
        numbers = tuple(factor for factor in product if not is_category(factor))
        categories = list(dict.fromkeys(f.name for f in product if f not in numbers))
        needed = codings(categories, spanned.setdefault(frozenset(numbers), set()))
        for coding in needed:
            own = tuple(f for f in product if f in numbers or f.name in coding.categories)
            found.names.append(name := product_name(own))
            number = _multiplied(numbers, found, bool(coding.categories))
            implied = coding is not needed[-1]
            if coding.categories and (implied or len(own) > 1):
                reduced = tuple(c for c in coding.categories if c in coding.reduced)
                order = tuple(factor.name for factor in own)
                found.interactions[name] = Interaction(
                    order, coding.categories, number, reduced, implied
                )
            elif len(own) == 1 and number in found.categories:
                raise DuckregError(
                    f"The formula has {number!r} as a number and as a category. Copy that column."
                )
    numeric = (f.expression for f in factors if not is_category(f))
    found.times = [n for own in numeric for n in columns_of(own) if columns[n].kind.temporal]
    return found


def _multiplied(numbers: Product, found: _Features, by_cells: bool) -> str | None:
    """The column that holds the product of some numeric factors."""
    if not numbers:
        return None
    expressions = [factor.expression for factor in numbers]
    product = functools.reduce(lambda a, b: Operation("*", (a, b)), expressions)
    if isinstance(product, str) and not by_cells:
        return product
    name = f"I({spelt(product)})" if isinstance(product, str) else product_name(numbers)
    found.derived[name] = product
    return name


def _with_left_side(
    layout: Layout, request: Request, columns: Mapping[str, Column], derived: dict[str, Expression]
) -> Layout:
    """The scan's target is what is left for the terms to explain. It may be added to `derived`."""
    options, formula = request.options, request.formula
    response = formula.response if formula else str(options.target)
    offset = formula.offset if formula and formula.offset is not None else options.offset
    target = response
    binary = isinstance(response, str) and options.family == "binomial"
    if binary and columns[str(response)].kind in (Kind.TEXT, Kind.ENUM):
        # Which level is the event is known only after the scan, so this target is a placeholder.
        layout = replace(
            layout, outcome=str(response), categories=(*layout.categories, str(response))
        )
        target = 0.0
    elif isinstance(response, str):
        require_number(columns[response], "target")
    if offset is not None and request.reweights:
        derived[OFFSET] = offset
    elif offset is not None:
        target = Operation("-", (response, offset))
    if not isinstance(target, str):
        derived[label(target)] = target
    if target == response and "response" not in request.columns and formula is None:
        return layout
    return replace(
        layout,
        target=label(target),
        response=spelt(response),
        offset=None if offset is None else spelt(offset),
    )


def plan_layout(request: Request, columns: Mapping[str, Column]) -> Layout:
    """`request` must have been resolved."""
    options, function, formula = request.options, request.function, request.formula
    if options.weights is not None:
        require_number(columns[options.weights], "weights")
    found = (_formula_features if formula else _listed_features)(request, columns)
    times = () if function.has_windows or options.order_by is None else (options.order_by,)
    layout = Layout(
        target=options.target,
        features=tuple(found.names),
        categories=tuple(found.categories),
        guarded=tuple(
            n for n in found.categories if columns[n].kind == Kind.TEXT and n not in found.declared
        ),
        enums=(),
        time_units={name: columns[name].kind.value for name in found.times},
        weights=options.weights,
        by=options.by,
        missing="pairwise" if function.pairwise else options.missing,
        folds=options.folds,
        seed=options.seed,
        fold_column=options.fold_column,
        cluster=options.cluster + times,
        guards_loss="missing" in function.optional and "missing" not in request.given,
        formula=formula.text if formula else None,
        interactions=found.interactions,
        references=formula.references if formula else {},
        absorb=options.absorb,
    )
    if options.target is not None:
        layout = _with_left_side(layout, request, columns, found.derived)
    for name, expression in found.derived.items():
        if name in columns:
            raise DuckregError(f"A term and a column are both named {name!r}. Rename the column.")
        for used in columns_of(expression):
            require_number(columns[used], f"An input of {'the offset' if name == OFFSET else name}")
    folds = filter(None, [options.fold_column])
    keys = (*layout.categories, *options.by, *folds, *layout.cluster, *options.absorb)
    for name in keys:
        require_distinct_values(columns[name])
    enums = tuple(sorted({name for name in keys if columns[name].kind == Kind.ENUM}))
    derived = {name: spelt(expression) for name, expression in found.derived.items()}
    return replace(layout, enums=enums, derived=derived) if enums or derived else layout
