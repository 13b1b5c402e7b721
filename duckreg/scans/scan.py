"""The one pass over the rows: `update` with batches, `merge` with other moments, then `finish`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from duckreg.columns.batches import Rebatcher, RowStore, concatenate, filtered
from duckreg.columns.encoder import Chunk, Encoder
from duckreg.columns.folds import FOLD, HELD, Dealer
from duckreg.columns.keys import PairIndex
from duckreg.columns.layout import Layout
from duckreg.columns.levels import guard_levels
from duckreg.columns.types import Column
from duckreg.errors import DuckregError
from duckreg.runtime import Runtime
from duckreg.scans.broad import BroadKernel
from duckreg.scans.cpu import CpuKernel
from duckreg.scans.gpu import GpuKernel
from duckreg.scans.summary import Summary
from duckreg.scans.sums import Sums

# Batches are joined until they hold this many values, which still fit in a CPU's cache, and cut
# where they would keep an interrupt waiting for more than a fraction of a second.
_LEAST_VALUES, _MOST_VALUES, _MOST_PRODUCTS = 2**19, 2**27, 5 * 10**10


class Scan:
    def __init__(
        self,
        layout: Layout,
        columns: Mapping[str, Column],
        runtime: Runtime,
        store: RowStore | None = None,
        ridge: float = 0.0,
    ) -> None:
        """`ridge` is what every fit from these sums will add to each feature's squares."""
        self._ridge = ridge
        self.encoder = Encoder(layout, columns, runtime)
        self._layout, self._runtime, self._store = layout, runtime, store
        self._batches = Rebatcher()
        folded = layout.folds is not None or layout.fold_column is not None
        self.sums = Sums(layout, 0 if layout.by or folded else 1, self.encoder.slots)
        self._cpu = CpuKernel(self.sums, runtime)
        self._gpu: GpuKernel | None = None
        self._dealer = Dealer(self.encoder, runtime) if layout.folds else None
        self._cells = PairIndex(runtime) if folded else None
        self._rows = 0

    def footprint(self) -> int:
        """Bytes of sums, and of the rows that `update` gathers for them."""
        sums, gathered = self.sums, 32 * self._sorted_cells() * self._layout.width**2
        return sums.bytes_for(sums.size, sums.slots) + gathered

    def _sorted_cells(self) -> int:
        return 1 if self._cpu.scatters else max(self.sums.size, self._layout.folds or 1)

    def update(self, batch: pa.RecordBatch) -> None:
        layout, cells, width = self._layout, self._sorted_cells(), self._layout.width
        self._rows += batch.num_rows
        self._runtime.consider_gpu(self._rows, width)
        # Each thread's share of each cell should be long enough for the kernel's fast route.
        per_cell = min(4 * width * self._runtime.threads * cells, _MOST_VALUES // 8 // width)
        least = max(_LEAST_VALUES // (width + len(layout.categories)), 2 * width, per_cell)
        most = min(_MOST_VALUES // width, _MOST_PRODUCTS // width**2)
        if layout.categories or layout.by or self._cells is not None:
            most = min(most, 2**20 if layout.categories else 2**23)
        if self._runtime.on_gpu:
            least, most = max(least, _MOST_VALUES // 8 // width), 4 * _MOST_VALUES // width
        for part in self._batches.push(batch, least, most):
            self._add(part)

    def _encode(self, batch: pa.RecordBatch, first_look: bool) -> Chunk:
        divisors = self.encoder.numbers.divisors
        chunk = self.encoder.encode(batch, first_look)
        self._follow_units(divisors)
        return chunk

    def _follow_units(self, old_divisors: np.ndarray) -> None:
        divisors = self.encoder.numbers.divisors
        if divisors is not old_divisors:
            self._cpu.finish()
            if self.sums.kept.any():
                self.sums.cells = self.sums.rescaled(old_divisors, divisors).cells
            self.sums.resident.clear()

    def _add(self, batch: pa.RecordBatch, first_look: bool = True) -> None:
        chunk = self._encode(batch, first_look)
        if self._dealer is not None:
            cells = self._dealt_cells(batch, chunk, self._dealer.deal(batch, chunk))
        elif self._layout.fold_column is not None:
            folds = self.encoder.encode_folds(batch.column(self._layout.fold_column))
            cells = self._fold_cells(chunk, folds)
        else:
            cells = chunk.groups
        if self._store is not None and self._dealer is None:
            self._store.add(batch)
        self._accumulate(chunk, cells)
        self._runtime.progress.advance(chunk.size)

    def _dealt_cells(
        self, batch: pa.RecordBatch, chunk: Chunk, folds: np.ndarray
    ) -> np.ndarray | None:
        """Random folds cannot be dealt a second time, so they are kept with their rows."""
        if self._store is not None and not (held := folds == HELD).all():
            kept = batch.append_column(FOLD, pa.array(folds, pa.int32()))
            self._store.add(filtered(kept, ~held))
        return self._fold_cells(chunk, folds)

    def _fold_cells(self, chunk: Chunk, folds: np.ndarray) -> np.ndarray | None:
        assert self._cells is not None
        cells = self._cells.encode(chunk.group_ids(), np.maximum(folds, 0))
        cells[folds == HELD] = -1
        return cells

    def _reserve(self) -> None:
        size = self.encoder.group_count if self._cells is None else self._cells.size
        try:
            self.sums.reserve(size, self.encoder.slots)
        except DuckregError:
            guard_levels(self._layout, self.encoder.levels())  # an identifier is the likelier cause
            raise

    def _accumulate(self, chunk: Chunk, cells: np.ndarray | None) -> None:
        self._reserve()
        faults, left = self.encoder.new_faults(), True
        if self._runtime.on_gpu and GpuKernel.suits(self.sums, chunk):
            self._gpu = self._gpu or GpuKernel(self.sums, self._runtime)
            cells = self._gpu.add(chunk, cells, faults)
            left = cells is not None
        elif BroadKernel.suits(chunk, self._runtime):
            ridge = self._ridge * self.encoder.numbers.divisors.min() ** 2
            cells = BroadKernel(self.sums, self._runtime, ridge).add(chunk, cells, faults)
            left = cells is not None
        if left:
            self._cpu.add(chunk, cells, faults)
        self.encoder.report(faults)

    def merge(self, other: Summary) -> None:
        """Add a summary of other rows, whose groups, levels and folds may differ."""
        encoder, numbers = self.encoder, self.encoder.numbers
        groups = encoder.encode_keys(other.keys)
        places = np.zeros(other.sums.size, np.int32) if groups is None else groups[other.cell_group]
        if self._dealer is not None:
            kept = np.bincount(places, other.sums.kept, encoder.group_count)
            self._dealer.count(kept.astype(np.int64))
        if self._cells is not None:
            folds = other.cell_fold
            if other.fold_values is not None:
                folds = encoder.encode_folds(other.fold_values)[folds]
            places = self._cells.encode(places, folds)
        slot_map = encoder.adopt_slots(other.levels, other.crossed).astype(np.int64)
        encoder.count_gaps(other.gaps.by_column)
        encoder.gaps.weightless += other.gaps.weightless
        sums, divisors = other.sums, numbers.divisors
        if sums.kept.any():
            numbers.widen(other.divisors, other.rounding)
            self._follow_units(divisors)
            if (numbers.divisors != other.divisors).any():
                sums = sums.rescaled(other.divisors, numbers.divisors)
        self._reserve()
        self.sums.add(sums, np.arange(sums.size), places, slot_map)
        for batch in other.undealt:
            self._add(batch, first_look=False)

    def finish(self, last: bool = True) -> Summary:
        """Unless this is the `last` merge, rows that wait for their folds stay in the summary."""
        for batch in self._batches.drain():
            self._add(batch)
        held = [] if self._dealer is None else [batch for batch in self._dealer.held if len(batch)]
        if last and held and self._dealer is not None:
            chunk = self._encode(rows := concatenate(held), first_look=False)
            self._accumulate(chunk, self._dealt_cells(rows, chunk, self._dealer.deal_held(chunk)))
        self._cpu.finish()
        self._gpu = None  # frees its buffers
        if not last:  # it may go to another process
            self.sums.resident.clear()
        encoder, cells = self.encoder, self._cells
        size = self.sums.size
        return Summary(
            layout=self._layout,
            keys=encoder.keys(),
            levels=encoder.levels(),
            fold_values=encoder.fold_values(),
            divisors=encoder.numbers.divisors,
            rounding=encoder.numbers.rounding,
            gaps=encoder.gaps,
            cell_group=np.arange(size, dtype=np.int32) if cells is None else cells.first,
            cell_fold=np.zeros(size, np.int32) if cells is None else cells.second,
            sums=self.sums,
            crossed=encoder.crossed_cells(),
            undealt=[] if last else held,
        )
