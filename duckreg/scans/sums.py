"""Sums of products in double-double, one packed triangle per cell (a group, or a group's fold).

Slots number the triangle's rows: the constant, the numbers, one gap marker per imputed number,
then levels in the order in which they were met. A new level therefore only appends.
"""

from typing import TypeVar

import numpy as np
import torch

from duckreg.columns.layout import Layout
from duckreg.kernels import transform
from duckreg.kernels.accumulate import KEPT, LOG_WEIGHT, SEEN, Cells
from duckreg.kernels.block import aligned_zeros
from duckreg.kernels.simd import LANES
from duckreg.limits import has_room, require_memory
from duckreg.runtime import Runtime
from duckreg.scans import resident
from duckreg.scans.triangle import BROAD, project_numbers

Count = TypeVar("Count", int, np.ndarray)

# Each fold's training set adds up the other folds, so with many of them an upload costs less.
_MOST_RESIDENTS = 32


def packed_size(slots: Count) -> Count:
    """Which is also where the next slot's row starts, with its product with the constant."""
    return slots * (slots + 1) // 2


class Sums:
    def __init__(self, layout: Layout, size: int, slots: int) -> None:
        self.layout, self.size, self.slots = layout, size, slots
        self._require(size, slots)
        self.cells = self._allocate(size, slots)
        # By cell: those of its rows whose sums are also on the GPU.
        self.resident: dict[int, tuple[resident.Resident, ...]] = {}

    @property
    def shift(self) -> np.ndarray:
        """What each cell has subtracted from each number; NaN until it has seen a value."""
        return self.cells.shift

    @property
    def kept(self) -> np.ndarray:
        return self.cells.counts[: self.size, KEPT].astype(np.int64)

    @property
    def seen(self) -> np.ndarray:
        return self.cells.counts[: self.size, SEEN].astype(np.int64)

    @property
    def log_weight(self) -> np.ndarray:
        return self.cells.counts[: self.size, LOG_WEIGHT]

    def _shapes(self, slots: int) -> tuple[int, int]:
        # A slot's row is written in whole vectors, which must not reach into the next cell.
        entries = packed_size(slots) + (LANES if slots > self.layout.width else 0)
        pairwise = self.layout.missing == "pairwise"
        return entries + -entries % LANES, 3 * self.layout.imputed**2 if pairwise else 0

    def bytes_for(self, size: int, slots: int) -> int:
        entries, gaps = self._shapes(slots)
        return 8 * size * (2 * entries + gaps + self.layout.width + 4)

    def _allocate(self, size: int, slots: int) -> Cells:
        entries, gaps = self._shapes(slots)
        half, width = size * entries, self.layout.width
        space = aligned_zeros(2 * half + size * width)
        both = space[: 2 * half].reshape(2, size, entries)
        shift = space[2 * half :].reshape(size, width)
        shift.fill(np.nan)
        return Cells(both[0], both[1], shift, np.zeros((size, 4)), np.zeros((size, gaps)))

    def _require(self, size: int, slots: int) -> None:
        # Growing, merging and solving each need about as much again, and each cell has its key.
        needed = 2 * self.bytes_for(size, slots) + 200 * size + 48 * slots * slots
        if has_room(needed):
            return
        layout = self.layout
        levels = slots - layout.width - layout.imputed
        require_memory(
            needed,
            f"The moments of {len(layout.numbers):,} numbers and {levels:,} levels, "
            f"in {size:,} cells (groups × folds),",
            "Use fewer features, levels, groups or folds.",
        )

    def reserve(self, size: int, slots: int) -> None:
        """Grow to at least this many cells and slots."""
        if size <= self.size and slots <= self.slots:
            return
        size, slots = max(size, self.size), max(slots, self.slots)
        capacity, entries = self.cells.high.shape
        if size > capacity or self._shapes(slots)[0] > entries:
            self._require(size, slots)
            # Later batches mostly bring a few more groups, which should not cost a copy.
            room = max(size + size // 16, capacity + capacity // 4) if size > capacity else capacity
            levels = slots - self.layout.width - self.layout.imputed
            old, self.cells = self.cells, self._allocate(room, slots + levels // 16)
            for before, after in zip(old, self.cells, strict=True):
                common = min(before.shape[1], after.shape[1])
                after[: self.size, :common] = before[: self.size, :common]
        self.size, self.slots = size, slots

    def add(
        self,
        other: "Sums",
        chosen: np.ndarray,
        places: np.ndarray,
        slot_map: np.ndarray | None = None,
    ) -> None:
        """Add the other's cell chosen[k] to our cell places[k], for every k."""
        slot_map = np.arange(other.slots) if slot_map is None else slot_map
        work = transform.workspace(other.slots)
        chosen, places = chosen.astype(np.int64), places.astype(np.int64)
        transform.merge(
            other.cells, chosen, self.cells, places, slot_map, self.layout.imputed, work
        )
        if other.resident:
            for cell, place in zip(chosen.tolist(), places.tolist(), strict=True):
                parts = self.resident.get(place, ()) + other.resident.get(cell, ())
                self.resident[place] = parts[:_MOST_RESIDENTS]

    def locate(self, chosen: np.ndarray, pick: np.ndarray) -> np.ndarray:
        """[mean, squares about the mean, squares] of the picked slots, all about the shift."""
        out = np.zeros((3, len(chosen), len(pick)))
        transform.locate(self.cells, chosen, pick, self.layout.imputed, out)
        return out

    def project(
        self,
        chosen: np.ndarray,
        pick: np.ndarray,
        origin: tuple[np.ndarray, np.ndarray, np.ndarray],
        exact: bool = False,
        runtime: Runtime | None = None,
    ) -> np.ndarray:
        """See `duckreg.kernels.transform.project`; `origin` is its moves, fills and units."""
        broad = self.slots == self.layout.width >= BROAD
        if runtime and not exact and broad and np.array_equal(pick, np.arange(1, self.slots)):
            return project_numbers(self.cells, chosen, origin, runtime)[None]
        out = np.empty((1 + exact, len(chosen), len(pick), len(pick)))

        def project(part: tuple[int, int]) -> None:
            shape, work = (self.slots, self.layout.imputed), transform.workspace(self.slots)
            transform.project(self.cells, chosen, *part, pick, *shape, *origin, out, work)

        if runtime is None:
            project((0, len(chosen)))
        else:
            runtime.map(project, runtime.split(len(chosen), 200_000 // self.slots**2))
        return out

    def gram(
        self,
        chosen: np.ndarray,
        pick: np.ndarray,
        origin: tuple[np.ndarray, np.ndarray, np.ndarray],
        runtime: Runtime,
    ) -> torch.Tensor:
        """`project`, on the runtime's device. If that summed all their rows, it is done there."""
        if self.resident and runtime.on_gpu and pick.max() < self.layout.width:
            cells = [self.resident.get(cell, ()) for cell in chosen.tolist()]
            kept = [sum(part.kept for part in cell) for cell in cells]
            if any(kept) and kept == self.kept[chosen].tolist():
                moves, _, units = origin
                return resident.project(cells, self.shift[chosen], pick, moves, units)
        matrix = torch.from_numpy(self.project(chosen, pick, origin, runtime=runtime)[0])
        return matrix.to(runtime.device) if runtime.on_gpu else matrix

    def square(self, units: np.ndarray) -> np.ndarray:
        """[high and low, cells, slots, slots], with slot j multiplied by units[j]."""
        still = np.zeros((self.size, self.slots))
        everything = np.arange(self.size), np.arange(self.slots)
        return self.project(*everything, (still, still, still + units), exact=True)

    def rescaled(self, old: np.ndarray, new: np.ndarray) -> "Sums":
        """A copy for block columns stored with the divisors `new` in place of `old`."""
        factors, size, width = new / old, self.size, self.layout.width
        scaled, result = Sums(self.layout, size, self.slots), Sums(self.layout, size, self.slots)
        # Every product has one factor of the weight, so each of its two sides takes a root.
        units = (
            np.pad(factors[1:], (1, self.slots - width), constant_values=1.0) * factors[0] ** 0.5
        )
        rows, columns = np.tril_indices(self.slots)
        for ours, part in zip(scaled.cells[:2], self.square(units), strict=True):
            ours[:, : len(rows)] = part[:, rows, columns]
        scaled.cells.counts[:] = self.cells.counts[:size]
        scaled.cells.counts[:, LOG_WEIGHT] += self.kept * np.log(factors[0])
        if self.cells.gaps.size:  # squares as high and low, then counts, by [gap, number]
            gaps = scaled.cells.gaps.reshape(size, 3, width - 1, width - 1)
            gaps[:] = self.cells.gaps[:size].reshape(gaps.shape)
            for _ in range(2):
                gaps[:, 0], rest = _exact_product(gaps[:, 0], units[1:width])
                gaps[:, 1] = gaps[:, 1] * units[1:width] + rest
        # In finer units a shift may have more digits than a double, and the sums take up the rest.
        # Coarser ones are those of floats, and it is rounded as their values were.
        finer, rest = _exact_product(self.shift[:size], factors)
        scaled.shift[:], result.shift[:] = np.where(factors > 1, rest, 0.0), 0.0
        result.add(scaled, np.arange(size), np.arange(size))
        result.shift[:] = np.where(factors < 1, self.shift[:size] / (old / new), finer)
        return result


def _exact_product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded product and its error, from halves whose products are exact."""

    def halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = x * (2.0**27 + 1)
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, (a_high * b_high - product + a_high * b_low + a_low * b_high) + a_low * b_low
