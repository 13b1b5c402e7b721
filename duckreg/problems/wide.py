"""Least-squares problems from the rows themselves, where there are fewer rows than terms."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from duckreg.columns.encoder import IN_ORDER, Chunk, Encoder
from duckreg.columns.folds import HELD, Dealer
from duckreg.columns.layout import Layout
from duckreg.columns.levels import guard_levels
from duckreg.columns.types import Column
from duckreg.columns.values import group_order
from duckreg.kernels import block, centre
from duckreg.limits import require_memory
from duckreg.problems.design import Design, Designs, Split, fold_ranks, require_squarable
from duckreg.problems.tall import TallDesigns
from duckreg.problems.terms import Terms
from duckreg.progress import Progress
from duckreg.runtime import Runtime
from duckreg.scans.cpu import sort_by_cell
from duckreg.scans.scan import Scan
from duckreg.scans.triangle import products
from duckreg.solvers.loss import Loss, Observations

# Less work than this many values does not repay waking a thread.
_VALUES_PER_THREAD = 200_000

# Gaps are counted in this many columns at a time, which stay in cache.
_COUNTED_TOGETHER = 256

# Exact sums and their factor take up to a second for this many features.
_MOST_SUMMED = 1000


class WideDesigns(Designs):
    """Each design is read afresh from the Arrow columns, and is their only copy."""

    def __init__(
        self, layout: Layout, columns: Mapping[str, Column], batch: pa.RecordBatch, runtime: Runtime
    ) -> None:
        encoder = Encoder(layout, columns, runtime)
        self._chunk = chunk = encoder.encode(batch)
        guard_levels(layout, encoder.levels())
        terms = Terms(layout, encoder.levels())
        super().__init__(terms, encoder.keys(), encoder.gaps, runtime)
        require_memory(
            40 * chunk.size * len(terms),
            f"{chunk.size:,} rows of {len(terms):,} terms",
            "Use fewer rows or features.",
        )
        runtime.consider_gpu(len(terms), chunk.size)
        self._columns, self._batch = columns, batch
        self._places = np.argsort(group_order(self.keys))
        self._order, self._starts = sort_by_cell(
            chunk.group_ids(), (0, chunk.size), (0, encoder.group_count)
        )
        self._units = 1 / terms.by_slot(encoder.numbers.divisors, 1.0)
        self._categories, levels = np.full(len(terms) + 1, -1), np.flatnonzero(terms.is_level)
        self._categories[levels] = np.unique(terms.feature[levels], return_inverse=True)[1]
        self._roots = self._read_roots(encoder)
        self._folds = self._deal(encoder, batch, chunk)
        self.most_folds = int(self._folds.max()) + 1
        self.kept = np.bincount(chunk.group_ids()[self._roots > 0], minlength=encoder.group_count)
        self.dropped = np.diff(self._starts) - self.kept

    def _on_threads(self, task: Callable[[int, int], None], columns: int, rows: int) -> None:
        shares = self.runtime.split(columns, _VALUES_PER_THREAD // max(rows, 1))
        self.runtime.map(lambda share: task(*share), shares)

    def _read_roots(self, encoder: Encoder) -> np.ndarray:
        """The root of each row's weight, 0 if it is dropped. Gaps and faults are reported."""
        chunk, width, views = self._chunk, self.layout.width, self._chunk.buffers.columns
        unclean = np.zeros(width, bool)

        def mark(start: int, stop: int) -> None:
            centre.mark_unclean(views, start + 1, stop + 1, np.empty(chunk.size), unclean)

        self._on_threads(mark, width - 1, chunk.size)
        marked, faults = np.flatnonzero(unclean), encoder.new_faults()
        roots = np.full(chunk.size, np.inf)
        for some in np.array_split(marked, 1 + len(marked) // _COUNTED_TOGETHER):
            read = np.r_[0, some]
            buffers = chunk.buffers._replace(columns=views[read])
            rows = replace(
                chunk, buffers=buffers, imputed=int((some <= chunk.imputed).sum())
            ).rows()
            found = np.zeros((block.FAULTS, len(read)), np.int64)
            values = np.empty((len(read), chunk.size))
            block.copy_rows(rows, 0, chunk.size, np.zeros(len(read)), False, found, values, 0)
            faults[:, read], roots = found, np.minimum(roots, values[0])
        encoder.report(faults)
        return roots

    def _deal(self, encoder: Encoder, batch: pa.RecordBatch, chunk: Chunk) -> np.ndarray:
        if self.layout.fold_column is not None:
            folds = encoder.encode_folds(batch.column(self.layout.fold_column))
            return fold_ranks(encoder.fold_values())[folds]
        if self.layout.folds is None:
            return np.zeros(chunk.size, np.int32)
        dealer = Dealer(encoder, self.runtime)
        folds = dealer.deal(batch, chunk)
        if (folds == HELD).any():
            folds[folds == HELD] = dealer.deal_held(encoder.encode(dealer.held[0], False))
        return folds

    def batch_size(self, values_per_group: int) -> int:
        return 1

    def _rows_of(self, group: int) -> np.ndarray:
        rows = self._order[slice(*self._starts[group : group + 2])]
        return rows[self._roots[rows] > 0]

    def _loss(
        self, rows: np.ndarray, centres: centre.Centres, training: bool, intercept: bool
    ) -> Observations:
        chunk, roots, terms = self._chunk, self._roots[rows], len(self.terms) + 1
        source = centre.Source(
            views=chunk.buffers.columns,
            codes=chunk.codes,
            slots=self.terms.pick,
            categories=self._categories,
            order=IN_ORDER if len(rows) == chunk.size else rows,
            weights=roots**2,
            roots=roots,
            units=self._units,
        )

        def fill(start: int, stop: int) -> None:
            centre.centre(source, start, stop, centres, training, intercept, values)

        if len(rows):
            values = np.empty((terms, len(rows)))
            self._on_threads(fill, terms, len(rows))
        else:  # the solvers need some row, and one of zeros changes nothing
            values = np.zeros((terms, 1))
        matrix = torch.from_numpy(values).to(self.runtime.device)[None]
        return Observations(matrix, self._row_products if matrix.is_cpu else None)

    def _row_products(self, x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(products(x[0].numpy(), self.runtime))[None]

    def _design(self, rows: np.ndarray, intercept: bool) -> tuple[Design, centre.Centres]:
        shift, offset, spread = centres = centre.Centres(*np.zeros((3, len(self.terms) + 1)))
        loss, mean = self._loss(rows, centres, True, intercept), shift + offset
        require_squarable(self.terms, (np.sqrt(spread) + np.abs(offset) + np.abs(shift))[None])
        spread = spread * self._units**2
        if intercept:
            loss.squares = loss.matrix.new_tensor(spread[None])
        design = Design(
            terms=self.terms,
            intercept=intercept,
            loss=loss,
            rows=np.array([len(rows)]),
            weight=self._weight(rows),
            mean=(mean * self._units)[None],
            spread=spread[None],
            present=((mean[:-1] > 0) | ~self.terms.is_level)[None],
        )
        return design, centres

    def _weight(self, rows: np.ndarray) -> np.ndarray:
        return np.square(self._roots[rows]).sum(keepdims=True)

    def design(self, groups: np.ndarray, intercept: bool) -> Design:
        design = self._design(self._rows_of(groups[0]), intercept)[0]
        if len(self.layout.numbers) <= _MOST_SUMMED:
            assert isinstance(design.loss, Observations)
            design.loss.summed = functools.cache(lambda: self._summed(groups, intercept))
        return design

    @functools.cached_property
    def _tall(self) -> TallDesigns:
        scan = Scan(self.layout, self._columns, replace(self.runtime, progress=Progress()))
        scan.update(self._batch)
        return TallDesigns(scan.finish(), self.runtime, penalised=True)

    def _summed(self, groups: np.ndarray, intercept: bool) -> Loss:
        return self._tall.design(group_order(self._tall.keys)[self._places[groups]], intercept).loss

    def splits(self, groups: np.ndarray, intercept: bool, forward: bool) -> Iterator[Split]:
        rows = self._rows_of(groups[0])
        folds = self._folds[rows]
        for rank, fold in enumerate(np.unique(folds)):
            training, held = rows[folds < fold if forward else folds != fold], rows[folds == fold]
            if len(training):
                design, centres = self._design(training, intercept)
                loss = self._loss(held, centres, False, intercept)
                yield Split(np.array([0]), np.array([rank]), design, loss, self._weight(held))
