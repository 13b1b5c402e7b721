"""A model's terms in output order: numbers as they are, categories level by level."""

import functools
from collections.abc import Sequence

import numpy as np

from duckreg.columns.labels import labels
from duckreg.columns.layout import Layout
from duckreg.columns.levels import Levels
from duckreg.columns.values import sort_order, unusable


class Terms:
    def __init__(self, layout: Layout, levels: Sequence[Levels]) -> None:
        self.layout = layout
        count = len(layout.features)
        self.feature = np.arange(count)  # each term's position in layout.features
        self.is_level = np.zeros(count, bool)
        self.slot = self.feature + 1
        self.level: list[str | None] = [None] * count
        if levels:
            self._expand(dict(zip(layout.categories, levels, strict=True)))

    def __len__(self) -> int:
        return len(self.slot)

    def _expand(self, categories: dict[str, Levels]) -> None:
        slots: list[int] = []
        sizes, self.level, number = [], [], 0
        for name in self.layout.features:
            if name in categories:
                levels = categories[name]
                order = sort_order([levels.values])
                if levels.values.null_count and self.layout.missing != "impute":
                    order = order[:-1] if len(order) > 1 else order  # a solver needs some term
                slots += levels.slots[order].tolist()
                spelt = labels(levels.values.take(order), name)
                if len(set(spelt)) < len(spelt):  # as durations a nanosecond apart are
                    raise unusable(name, levels.values.type)
                self.level += spelt
            else:
                number += 1
                slots.append(number)
                self.level.append(None)
            sizes.append(len(slots))
        self.slot = np.array(slots, np.int64)
        self.feature = np.repeat(self.feature, np.diff(sizes, prepend=0))
        self.is_level = self.slot >= self.layout.width

    @functools.cached_property
    def pick(self) -> np.ndarray:
        """The terms' slots, then the target's. With no target the constant stands in for it."""
        return np.append(self.slot, 0 if self.layout.target is None else self.layout.width - 1)

    def by_slot(self, by_column: np.ndarray, for_levels: float) -> np.ndarray:
        """Values by block column (the last axis), rearranged by `pick`."""
        inside = self.pick < self.layout.width
        return np.where(inside, by_column[..., self.pick * inside], for_levels)

    @functools.cached_property
    def names(self) -> dict[str, list[str | None]]:
        """The columns that name each term, with the intercept's row first."""
        features, units = self.layout.features, self.layout.time_units
        feature = [features[k] for k in self.feature.tolist()]
        term = feature.copy()
        for k in np.flatnonzero(self.is_level).tolist():
            term[k] = f"{feature[k]}={'NULL' if self.level[k] is None else self.level[k]}"
        level = list(map(units.get, feature, self.level)) if units else self.level
        return {
            "term": ["(intercept)", *term],
            "feature": [None, *feature],
            "level": [None, *level],
        }

    def references(self, present: np.ndarray, intercept: bool) -> np.ndarray:
        """Each category's first level present; without an intercept, the first one keeps all."""
        reference = np.zeros_like(present)
        for feature in np.unique(self.feature[self.is_level])[0 if intercept else 1 :]:
            start, stop = np.searchsorted(self.feature, [feature, feature + 1])
            reference[np.arange(len(present)), start + present[:, start:stop].argmax(1)] = True
        return reference & present
