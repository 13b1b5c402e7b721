"""The cells of crossed categories, and the slots that they take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckreg.columns.keys import PairIndex, TooManyKeys, translate
from duckreg.columns.layout import Crossing
from duckreg.errors import DuckregError, listing
from duckreg.limits import MAX_LEVELS
from duckreg.runtime import Runtime


class CrossedCells(NamedTuple):
    """Rows that lack a crossing's number get cells of their own, which imputation fills."""

    parts: np.ndarray  # [categories + 1, cells]: each category's slot, then 1 for such a gap
    slots: np.ndarray
    rounding: float  # of its number's type, over a double's


class CrossingIndex:
    def __init__(self, crossing: Crossing, runtime: Runtime) -> None:
        self.crossing, self.rounding = crossing, 0.0
        self._pairs = [PairIndex(runtime, MAX_LEVELS) for _ in crossing.categories]
        self._slots = np.empty(0, np.int32)

    @property
    def size(self) -> int:
        return len(self._slots)

    def encode(self, parts: Sequence[np.ndarray], next_slot: int) -> np.ndarray:
        """Each row's slot, given its `parts`; new cells take theirs from `next_slot` on."""
        ids = parts[0]
        try:
            for pairs, other in zip(self._pairs, parts[1:], strict=True):
                ids = pairs.encode(ids, other)
        except TooManyKeys:
            raise DuckregError(
                f"The interaction of {listing(self.crossing.categories)} has more than "
                f"{MAX_LEVELS:,} cells, the limit. Merge rare levels, or absorb them."
            ) from None
        new = self._pairs[-1].size - self.size
        self._slots = np.append(self._slots, np.arange(next_slot, next_slot + new, dtype=np.int32))
        return translate(ids, self._slots)

    def cells(self) -> CrossedCells:
        ids, parts = np.arange(self.size, dtype=np.int32), []
        for pairs in reversed(self._pairs):
            parts.append(pairs.second[ids])
            ids = pairs.first[ids]
        return CrossedCells(np.array([ids, *reversed(parts)], np.int32), self._slots, self.rounding)
