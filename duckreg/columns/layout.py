"""Which column plays which role in a job."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from duckreg.columns.guards import no_such_column, not_numbers, stored_as_text
from duckreg.columns.types import Column, Kind
from duckreg.columns.values import unusable
from duckreg.errors import DuckregError, listing, suggestion
from duckreg.limits import MAX_FEATURES
from duckreg.quoting import fold_case
from duckreg.request.options import Options
from duckreg.request.parse import Request

_SINGLE = ("target", "weights", "fold_column", "order_by")
# The options that give a column a role other than feature.
ROLES = (*_SINGLE, "by", "cluster")
_LISTS = ("features", "exclude", "by", "categorical", "cluster")


class Names:
    """Finds a source's columns by name, by its host's rules."""

    def __init__(self, names: Sequence[str], ignore_case: bool = False) -> None:
        self.all = names
        self._fold = fold_case if ignore_case else str
        self._known = {self._fold(name): name for name in names}
        self._twice = set(repeated(names)) if len(self._known) < len(names) else set()

    def get(self, name: str) -> str | None:
        return self._known.get(self._fold(name))

    def find(self, name: str, role: str) -> str:
        found = self.get(name)
        if found is None:
            hint = suggestion(name, self.all)
            if len(self.all) == 1 or any(re.fullmatch(r"column\d+", known) for known in self.all):
                hint += " If it is a file, check its separator, and that its header comes first."
            message = f"{role}: the source has no column {name!r}. {hint}"
            raise no_such_column(message, name, self.all)
        if found in self._twice:
            raise DuckregError(f"The source has two columns named {found!r}. Rename one.")
        return found


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def resolve(request: Request, names: Names) -> Request:
    """The request with every column spelt as in the source, and its features spelt out."""
    options = replace(request.options)
    for role in request.given.intersection(_SINGLE):
        setattr(options, role, names.find(getattr(options, role), role))
    for role in request.given.intersection(_LISTS):
        setattr(options, role, tuple(names.find(name, role) for name in getattr(options, role)))
    if options.groups:
        options.groups = tuple(tuple(names.find(n, "groups") for n in g) for g in options.groups)
    if options.penalty_factors:
        given = options.penalty_factors.items()
        options.penalty_factors = {names.find(n, "penalty_factors"): f for n, f in given}
    left_out = set(options.exclude)
    if options.features is None:
        left_out.update(_other_roles(options))
    features = names.all if options.features is None else options.features
    options.features = tuple(name for name in features if name not in left_out)
    if options.categorical:
        placed = {*options.features, *options.exclude, *options.by}
        options.features += tuple(n for n in dict.fromkeys(options.categorical) if n not in placed)
    _check_features(options, options.features)
    return Request(request.function, options, request.given)


def _other_roles(options: Options) -> list[str]:
    single = (getattr(options, role) for role in _SINGLE)
    return [*(name for name in single if name is not None), *options.by, *options.cluster]


def needed_columns(options: Options) -> list[str]:
    return list(dict.fromkeys((*(options.features or ()), *_other_roles(options))))


def _check_features(options: Options, features: tuple[str, ...]) -> None:
    if not features:
        raise DuckregError("No features are left. Check features and exclude.")
    if len(features) > MAX_FEATURES:
        raise DuckregError(f"{len(features):,} features are over the limit of {MAX_FEATURES:,}.")
    known = set(features)
    if len(known) < len(features):
        raise DuckregError(f"features has {listing(repeated(features))} twice. Name each once.")
    if options.target in known:
        raise DuckregError(f"{options.target!r} is the target, so it cannot be a feature too.")
    grouped = [name for group in options.groups for name in group]
    if len(set(grouped)) < len(grouped):
        raise DuckregError(f"groups has {listing(repeated(grouped))} twice. Groups cannot overlap.")
    named = {
        "categorical": options.categorical,
        "groups": grouped,
        "penalty_factors": options.penalty_factors or (),
    }
    for option, columns in named.items():
        if strangers := [name for name in columns if name not in known]:
            raise DuckregError(f"{option} names {listing(strangers)}, which must be a feature too.")


@dataclass(frozen=True)
class Layout:
    """What a scan reads. Its block columns are the weights, then `numbers`."""

    target: str | None
    features: tuple[str, ...]
    categories: tuple[str, ...]
    guarded: tuple[str, ...]
    enums: tuple[str, ...]
    time_units: dict[str, str]
    weights: str | None
    by: tuple[str, ...]
    missing: str
    folds: int | None
    seed: int
    fold_column: str | None
    cluster: tuple[str, ...]
    guards_loss: bool = False  # nobody chose `missing`, so losing most rows is refused

    @functools.cached_property
    def numbers(self) -> tuple[str, ...]:
        categories = set(self.categories)
        numeric = tuple(name for name in self.features if name not in categories)
        return numeric if self.target is None else (*numeric, self.target)

    @property
    def width(self) -> int:
        return 1 + len(self.numbers)

    @property
    def imputed(self) -> int:
        """How many of the numbers may have gaps, each with a slot that marks them."""
        keeps_gaps = self.missing in ("impute", "pairwise")
        return len(self.features) - len(self.categories) if keeps_gaps else 0


def require_number(column: Column, role: str, text: pa.Array | None = None) -> None:
    if column.kind.numeric:
        return
    text = pa.array([], pa.string()) if text is None else text
    examples = not_numbers(text)
    message = (
        f"{role} must be a number, but {column.name!r} has type {column.type_name}"
        f"{f', with values such as {listing(examples)}' if examples else ''}. "
        "Cast it; if it comes from a file, check the decimal separator and the NULL markers."
    )
    if column.kind == Kind.TEXT:
        raise stored_as_text(message, column.name, text, "numbers")
    raise DuckregError(message)


def require_distinct_values(column: Column) -> None:
    """A time of day reaches Arrow without its zone, which would join values that differ."""
    if column.type_name == "TIME WITH TIME ZONE":
        raise unusable(column.name, column.type_name)


def plan_layout(request: Request, columns: Mapping[str, Column]) -> Layout:
    """`request` must have been resolved."""
    options, job = request.options, request.function.job
    features = options.features or ()
    if job == "pairs" and "features" not in request.given:
        features = tuple(name for name in features if columns[name].kind.numeric)
        if not features:
            raise DuckregError("The source has no numeric column. Cast the ones that you need.")
    for role in ("target", "weights"):
        if getattr(options, role) is not None:
            require_number(columns[getattr(options, role)], role)
    others = [columns[name] for name in features if columns[name].kind != Kind.NUMBER]
    for column in others:
        if job in ("pairs", "rolling"):
            require_number(column, f"A feature of {request.function.name}")
        if column.kind == Kind.OTHER and column.name not in options.categorical:
            raise DuckregError(
                f"Column {column.name!r} has type {column.type_name}, which is neither a number "
                "nor a category. Cast it, or add it to exclude."
            )
    categories = {c.name for c in others if not c.kind.numeric}.union(options.categorical)
    keys = (*categories, *options.by, *filter(None, [options.fold_column]))
    for name in (*keys, *options.cluster):
        require_distinct_values(columns[name])
    return Layout(
        target=options.target,
        features=features,
        categories=tuple(name for name in features if name in categories),
        guarded=tuple(
            c.name for c in others if c.kind == Kind.TEXT and c.name not in options.categorical
        ),
        enums=tuple(sorted(name for name in keys if columns[name].kind == Kind.ENUM)),
        time_units={
            c.name: c.kind.value for c in others if c.kind.temporal and c.name not in categories
        },
        weights=options.weights,
        by=options.by,
        missing="pairwise" if job == "pairs" else options.missing,
        folds=options.folds,
        seed=options.seed,
        fold_column=options.fold_column,
        cluster=options.cluster,
        guards_loss="missing" in request.function.optional and "missing" not in request.given,
    )
