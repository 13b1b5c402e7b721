"""A model's terms in output order: numbers as they are, categories and interactions by cell."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from duckreg.columns import matching
from duckreg.columns.crossings import CrossedCells
from duckreg.columns.labels import labels
from duckreg.columns.layout import Crossing, Layout
from duckreg.columns.levels import Levels
from duckreg.columns.values import sort_order, unusable
from duckreg.errors import DuckregError, suggestion
from duckreg.terms.definitions import Definition
from duckreg.terms.expressions import columns_of, raised_columns
from duckreg.terms.reader import parse_arithmetic


class _Category(NamedTuple):
    """The levels that can be terms, in order."""

    slots: np.ndarray
    labels: list[str | None]
    preference: np.ndarray  # the least that is present is the reference


class _Cells(NamedTuple):
    """One feature's terms."""

    places: dict[str, np.ndarray]  # each one's level, by category
    slots: np.ndarray
    counted_in: np.ndarray  # the slot that counts its rows
    gap_slots: np.ndarray  # that of its rows which lack its number, or 0


def _category(name: str, levels: Levels, layout: Layout) -> _Category:
    order = sort_order([levels.values])
    if levels.values.null_count and layout.missing != "impute":
        order = order[:-1] if len(order) > 1 else order  # a solver needs some term
    spelt = labels(levels.values.take(order), name)
    if len(set(spelt)) < len(spelt):  # as durations a nanosecond apart are
        raise unusable(name, levels.values.type)
    preference = np.arange(len(order))
    if (wanted := layout.references.get(name)) is not None:
        known, family = list(filter(None, spelt)), matching.family_of(levels.values.type)
        found = [
            k
            for k, own in enumerate(spelt)
            if own is not None and family.read(own) == family.read(wanted)
        ]
        if not found:
            hint = suggestion(wanted, known)
            raise DuckregError(f"Column {name!r} has no level {wanted!r} to refer to. {hint}")
        preference[found[0]] = -1
    return _Category(levels.slots[order], spelt, preference)


class Terms:
    def __init__(
        self,
        layout: Layout,
        levels: Sequence[Levels],
        crossed: Sequence[CrossedCells] = (),
        penalised: bool = False,
    ) -> None:
        self.layout, count = layout, len(layout.features)
        self.feature = np.arange(count)  # each term's position in layout.features
        self.is_level = np.zeros(count, bool)  # or a cell of an interaction
        self.slot = self.counted_in = self.feature + 1
        self.gap_slot = np.zeros(count, np.int64)
        self._categories = {
            name: _category(name, own, layout)
            for name, own in zip(layout.categories, levels, strict=True)
        }
        self._crossed = dict(zip(layout.crossings, crossed, strict=True))
        self._cells: dict[int, _Cells] = {}  # by feature
        # Without the implied features, references would leave a part of the formula out.
        self._lacks_implied = penalised and any(i.implied for i in layout.interactions.values())
        self._labels: dict[str, pl.Series] = {}
        if levels:
            self._expand()

    def __len__(self) -> int:
        return len(self.slot)

    def _expand(self) -> None:
        parts, number, none = [], 0, np.zeros(0, np.int64)
        for k, name in enumerate(self.layout.features):
            if (interaction := self.layout.interactions.get(name)) is None:
                if name in self._categories:
                    self._cells[k] = self._cells_of(Crossing((name,), None))
                else:
                    number += 1
            elif not (interaction.implied and self._lacks_implied):
                self._cells[k] = self._cells_of(
                    Crossing(interaction.categories, interaction.number)
                )
            own = none if interaction else np.array([number])
            parts.append(self._cells.get(k, _Cells({}, own, own, 0 * own))[1:])
        self.slot, self.counted_in, self.gap_slot = (
            np.concatenate(part, dtype=np.int64) for part in zip(*parts, strict=True)
        )
        self.feature = np.repeat(self.feature, [len(part[0]) for part in parts])
        self.is_level = self.slot >= self.layout.width

    def _cells_of(self, crossing: Crossing) -> _Cells:
        categories = [self._categories[name] for name in crossing.categories]
        if len(categories) == 1 and crossing.number is None:
            slots = categories[0].slots
            return _Cells({crossing.categories[0]: np.arange(len(slots))}, slots, slots, 0 * slots)
        parts, slots, _ = self._crossed[crossing]
        places = [
            dict(zip(own.slots.tolist(), range(len(own.slots)), strict=True)) for own in categories
        ]
        found: dict[tuple[int, ...], list[int]] = {}
        for (*parents, is_gap), slot in zip(parts.T.tolist(), slots.tolist(), strict=True):
            cell = tuple(own.get(parent, -1) for own, parent in zip(places, parents, strict=True))
            if -1 not in cell:
                found.setdefault(cell, [0, 0])[is_gap] = slot
        cells = sorted(found)
        own, gaps = np.array([found[cell] for cell in cells], np.int64).reshape(-1, 2).T
        counted = own
        if crossing.number is not None:
            counting = self._cells_of(crossing._replace(number=None))
            where = dict(
                zip(zip(*counting.places.values(), strict=True), counting.slots, strict=True)
            )
            counted = np.array([where[cell] for cell in cells], np.int64)
        by_category = np.array(cells, np.int64).reshape(-1, len(categories)).T
        # A cell with nothing but gaps has only their slot, which filling then scales.
        return _Cells(
            dict(zip(crossing.categories, by_category, strict=True)),
            np.where(own, own, gaps),
            counted,
            gaps,
        )

    @functools.cached_property
    def pick(self) -> np.ndarray:
        """The terms' slots, then the target's. With no target the constant stands in for it."""
        return np.append(self.slot, 0 if self.layout.target is None else self.layout.width - 1)

    def by_slot(self, by_column: np.ndarray, for_levels: float) -> np.ndarray:
        """Values by block column (the last axis), rearranged by `pick`."""
        if not self._cells:
            return by_column.take(self.pick, -1)
        inside = self.pick < self.layout.width
        return np.where(inside, by_column[..., self.pick * inside], for_levels)

    def of_feature(self, feature: int) -> slice:
        return slice(*np.searchsorted(self.feature, [feature, feature + 1]))

    @functools.cached_property
    def levels(self) -> list[dict[str, str | None]]:
        """Each term's level, by category."""
        found: list[dict[str, str | None]] = [{}] * len(self)
        for feature, cells in self._cells.items():
            spelt = (
                [self._categories[n].labels[k] for k in own] for n, own in cells.places.items()
            )
            found[self.of_feature(feature)] = [
                dict(zip(cells.places, cell, strict=True)) for cell in zip(*spelt, strict=True)
            ]
        return found

    def rounding(self, by_column: np.ndarray) -> np.ndarray:
        """[P + 1]: each term's own, given that of the block columns."""
        layout, own = self.layout, self.by_slot(by_column, 0.0)
        for crossing, cells in self._crossed.items():
            if crossing.number is not None:
                own[np.isin(self.pick, cells.slots)] = cells.rounding
        if layout.derived:
            exact = raised_columns(map(parse_arithmetic, layout.derived.values()))
            places = [1 + k for k, name in enumerate(layout.numbers) if name in exact]
            own = np.where(np.isin(self.pick, places), np.minimum(own, 1.0), own)
        return own

    @functools.cached_property
    def is_scaled(self) -> np.ndarray:
        """Whether each term is a cell times a number."""
        return self.slot != self.counted_in

    @functools.cached_property
    def names(self) -> dict[str, list[str | None]]:
        """The columns that name each term, with the intercept's row first."""
        layout = self.layout
        feature = (
            [layout.features[k] for k in self.feature.tolist()] if self._cells else layout.features
        )
        term, level = list(feature), list(map(layout.time_units.get, feature))
        for k in np.flatnonzero(self.is_level).tolist():
            own, interaction = self.levels[k], layout.interactions.get(feature[k])
            shown = {name: "NULL" if label is None else label for name, label in own.items()}
            factors = interaction.factors if interaction else own
            term[k] = ":".join(f"{name}={shown[name]}" if name in own else name for name in factors)
            level[k] = ":".join(shown.values()) if len(own) > 1 else next(iter(own.values()))
        return {
            "term": ["(intercept)", *term],
            "feature": [None, *feature],
            "level": [None, *level],
        }

    def labels(self, column: str) -> pl.Series:
        """One of `names`, or the definitions, as a column of a table."""
        if column not in self._labels:
            texts = self._definitions() if column == "definition" else self.names[column]
            self._labels[column] = pl.Series(column, texts, pl.String)
        return self._labels[column]

    def _definitions(self) -> list[str | None]:
        """As `names`, for the terms that are neither a column nor a level of one."""
        layout, found = self.layout, []
        for feature, levels in zip(self.names["feature"][1:], self.levels, strict=True):
            interaction = layout.interactions.get(str(feature))
            text = layout.derived.get(str(interaction.number if interaction else feature))
            number = None if text is None else parse_arithmetic(text)
            used = () if number is None else columns_of(number)
            units = {name: layout.time_units[name] for name in used if name in layout.time_units}
            plain = number is None and len(levels) < 2
            found.append(None if plain else Definition(number, levels, units).to_json())
        return [None, *found]

    def references(self, present: np.ndarray, intercept: bool) -> np.ndarray:
        """The cells that OLS leaves out. Without an intercept, the first category keeps all."""
        reference, keeps_all = np.zeros_like(present), not intercept
        for feature, cells in self._cells.items():
            reduced: Sequence[str] = list(cells.places)
            if (
                interaction := self.layout.interactions.get(self.layout.features[feature])
            ) is not None:
                reduced = () if self._lacks_implied else interaction.reduced
            elif keeps_all:
                reduced, keeps_all = (), False
            own = self.of_feature(feature)
            for name in reduced:
                preference = self._categories[name].preference[cells.places[name]]
                least = np.where(present[:, own], preference, len(self)).min(1, initial=len(self))
                reference[:, own] |= preference == least[:, None]
        return reference & present


@functools.lru_cache(8)
def numeric_terms(layout: Layout) -> Terms:
    """Without categories they follow from the layout alone, so repeated fits can share them."""
    return Terms(layout, ())
