"""Which column plays which role in a scan."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from duckreg.terms.definitions import Interaction


class Crossing(NamedTuple):
    """Categories whose cells each take a slot, in which a row has this number, or else 1."""

    categories: tuple[str, ...]
    number: str | None


@dataclass(frozen=True)
class Layout:
    """What a scan reads. Its block columns are the weights, then `numbers`."""

    target: str | None
    features: tuple[str, ...]
    categories: tuple[str, ...]  # also those that only interactions use
    guarded: tuple[str, ...]
    enums: tuple[str, ...]
    time_units: dict[str, str]
    weights: str | None
    by: tuple[str, ...]
    missing: str
    folds: int | None
    seed: int
    fold_column: str | None
    cluster: tuple[str, ...]  # or the column of times, for Newey–West errors
    guards_loss: bool = False  # nobody chose `missing`, so losing most rows is refused
    # Only moments of format version 2 have the rest.
    formula: str | None = None
    derived: dict[str, str] = field(default_factory=dict)  # the arithmetic of columns to compute
    interactions: dict[str, Interaction] = field(default_factory=dict)  # by feature
    references: dict[str, str] = field(default_factory=dict)  # a level, by category
    response: str | None = None  # the arithmetic of the model's left side
    offset: str | None = None  # likewise
    outcome: str | None = None  # a category of two levels that is the target
    absorb: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash((self.target, len(self.features)))

    @functools.cached_property
    def numbers(self) -> tuple[str, ...]:
        others = {*self.categories, *self.interactions}
        numeric = tuple(n for n in self.features if n not in others) if others else self.features
        return numeric if self.target is None else (*numeric, self.target)

    @functools.cached_property
    def width(self) -> int:
        return 1 + len(self.numbers)

    @functools.cached_property
    def imputed(self) -> int:
        """How many of the numbers may have gaps, each with a slot that marks them."""
        keeps_gaps = self.missing in ("impute", "pairwise")
        return len(self.numbers) - (self.target is not None) if keeps_gaps else 0

    @functools.cached_property
    def crossings(self) -> tuple[Crossing, ...]:
        """Those with a number come last. Each has one without, or a category, to count its rows."""
        own = self.interactions.values()
        counting = [Crossing(each.categories, None) for each in own if len(each.categories) > 1]
        scaled = [Crossing(each.categories, each.number) for each in own if each.number]
        return tuple(dict.fromkeys(counting + scaled))

    @property
    def matched(self) -> set[str]:
        """The columns whose values must go on matching when batches are joined."""
        return {*self.by, *self.categories, *self.cluster, *filter(None, [self.fold_column])}

    @property
    def has_only_numbers(self) -> bool:
        """Whether a kernel can sum the rows as they lie, with no encoder."""
        keys = self.categories or self.by or self.fold_column or self.cluster or self.absorb
        return not (keys or self.derived or self.folds)
