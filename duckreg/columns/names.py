"""Find the columns that a request names, and spell out its features."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse

from duckreg.columns.guards import no_such_column
from duckreg.errors import DuckregError, listing, repeated, suggestion
from duckreg.limits import MAX_FEATURES
from duckreg.quoting import fold_case
from duckreg.request.options import Options
from duckreg.request.parse import Request
from duckreg.terms.expressions import columns_of, label, renamed
from duckreg.terms.formula import Product

_SINGLE = ("target", "weights", "fold_column", "order_by", "offset")
_SEVERAL = ("by", "cluster", "absorb")
# The options that give a column a role other than feature.
ROLES = (*_SINGLE, *_SEVERAL)
_LISTS = ("features", "exclude", "categorical", *_SEVERAL)


class Names:
    """Finds a source's columns by name, by its host's rules."""

    def __init__(self, names: Sequence[str], ignore_case: bool = False) -> None:
        self.all, self.ignore_case = names, ignore_case
        self._fold = fold_case if ignore_case else str
        self._known = dict(zip(map(fold_case, names) if ignore_case else names, names, strict=True))
        self._twice = set(repeated(names)) if len(self._known) < len(names) else set()

    def get(self, name: str) -> str | None:
        return self._known.get(self._fold(name))

    def find(self, name: str, role: str) -> str:
        found = self.get(name)
        if found is None:
            hint = suggestion(name, self.all)
            if len(self.all) == 1 or any(map(_is_unnamed, self.all)):
                hint += " If it is a file, check its separator, and that its header comes first."
            message = f"{role}: the source has no column {name!r}. {hint}"
            raise no_such_column(message, name, self.all)
        if found in self._twice:
            raise DuckregError(f"The source has two columns named {found!r}. Rename one.")
        return found


def _is_unnamed(name: str) -> bool:
    """As DuckDB and pandas call a column that a file's header leaves blank."""
    return bool(re.fullmatch(r"column\d+|Unnamed: \d+", name))


def product_name(product: Product) -> str:
    return ":".join(factor.name for factor in product)


def resolve(request: Request, names: Names) -> Request:
    """The request with every column spelt as in the source, and its features spelt out."""
    options = replace(request.options)
    for role in request.given.intersection(_SINGLE):
        setattr(options, role, names.find(getattr(options, role), role))
    for role in request.given.intersection(_LISTS):
        setattr(options, role, tuple(names.find(name, role) for name in getattr(options, role)))
    targets = tuple(names.find(name, "target") for name in request.targets)
    if twice := repeated(targets):
        raise DuckregError(f"target has {listing(twice)} twice. Name each once.")
    request = replace(request, options=options, targets=targets)
    if request.formula is not None:
        request = _resolve_formula(request, names)
        names = Names(options.features or (), names.ignore_case)
    else:
        features = _unused(request, names) if options.features is None else options.features
        options.features = tuple(filterfalse(set(options.exclude).__contains__, features))
        if options.categorical:
            placed = {*options.features, *options.exclude, *options.by}
            options.features += tuple(
                n for n in dict.fromkeys(options.categorical) if n not in placed
            )
    find_features(options, names, request.formula is not None)
    _check_features(options, options.features or (), targets)
    return request


def _unused(request: Request, names: Names, vouched: Collection[str] = ()) -> list[str]:
    taken = {*request.options.exclude, *_other_roles(request)}
    unused, first = [name for name in names.all if name not in taken], names.all[0]
    if (
        first not in taken
        and first not in vouched
        and _is_unnamed(first)
        and not _is_unnamed(names.all[-1])
    ):
        raise DuckregError(
            f"Column {first!r} had no name in its file, so it probably holds row numbers. "
            "Add it to exclude or, to use it, list the features."
        )
    return unused


def _resolve_formula(request: Request, names: Names) -> Request:
    def find(name: str) -> str:
        return names.find(name, "formula")

    formula = request.formula
    assert formula is not None
    formula = replace(
        formula,
        response=renamed(formula.response, find),
        offset=None if formula.offset is None else renamed(formula.offset, find),
        references={find(name): level for name, level in formula.references.items()},
    )
    request = replace(request, formula=formula)
    written = set(map(find, formula.named))
    others = _unused(request, names, written) if formula.has_dot else []
    products = tuple(formula.products(find, others))
    request.options.target = label(formula.response)
    request.options.features = tuple(map(product_name, products))
    for name in repeated(request.options.features):
        raise DuckregError(f"The formula has {name!r} twice, as with and without C(…). Keep one.")
    return replace(request, products=products)


def find_features(options: Options, names: Names, are_terms: bool) -> None:
    """Spell the features that other options name as `names` does."""

    def find(name: str, option: str) -> str:
        if are_terms and names.get(name) is None:
            for term in names.all:
                if sorted(term.split(":")) == sorted(name.split(":")):
                    return term
            hint = suggestion(name, names.all)
            raise DuckregError(f"{option}: the formula has no term {name!r}. {hint}")
        return names.find(name, option)

    options.groups = tuple(tuple(find(name, "groups") for name in g) for g in options.groups)
    if options.penalty_factors:
        given = options.penalty_factors.items()
        options.penalty_factors = {find(name, "penalty_factors"): f for name, f in given}
    for sign in ("positive", "negative"):
        if isinstance(listed := getattr(options, sign), tuple):
            setattr(options, sign, tuple(find(name, sign) for name in listed))


def _other_roles(request: Request) -> list[str]:
    options, formula = request.options, request.formula
    single = [getattr(options, role) for role in _SINGLE[formula is not None :]]
    for expression in (formula.response, formula.offset) if formula else ():
        single += [] if expression is None else columns_of(expression)
    several = (name for role in _SEVERAL for name in getattr(options, role))
    return [*(name for name in single if name is not None), *request.targets, *several]


def needed_columns(request: Request) -> list[str]:
    """`request` must have been resolved."""
    features: Iterable[str] = request.options.features or ()
    if request.formula is not None:
        factors = dict.fromkeys(factor for product in request.products for factor in product)
        features = (name for factor in factors for name in columns_of(factor.expression))
    return list(dict.fromkeys((*features, *_other_roles(request))))


def _check_features(options: Options, features: tuple[str, ...], targets: tuple[str, ...]) -> None:
    if not features:
        raise DuckregError("No features are left. Check features and exclude, or the formula.")
    if len(features) > MAX_FEATURES:
        raise DuckregError(f"{len(features):,} features are over the limit of {MAX_FEATURES:,}.")
    known = set(features)
    if len(known) < len(features):
        raise DuckregError(f"features has {listing(repeated(features))} twice. Name each once.")
    for target in known.intersection((options.target, *targets)):
        raise DuckregError(f"{target!r} is the target, so it cannot be a feature too.")
    grouped = [name for group in options.groups for name in group]
    if len(set(grouped)) < len(grouped):
        raise DuckregError(f"groups has {listing(repeated(grouped))} twice. Groups cannot overlap.")
    positive, negative = (
        signed if isinstance(signed, tuple) else ()
        for signed in (options.positive, options.negative)
    )
    if both := set(positive) & set(negative):
        raise DuckregError(f"{listing(sorted(both))} cannot be both positive and negative.")
    named = {
        "categorical": options.categorical,
        "groups": grouped,
        "penalty_factors": options.penalty_factors or (),
        "positive": positive,
        "negative": negative,
    }
    for option, columns in named.items():
        if strangers := [name for name in columns if name not in known]:
            raise DuckregError(f"{option} names {listing(strangers)}, which must be a feature too.")
