"""Least-squares problems from the rows themselves, where there are fewer rows than terms."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import torch

from duckreg.columns.encoder import Chunk, Encoder
from duckreg.columns.folds import HELD, Dealer
from duckreg.columns.layout import Layout
from duckreg.columns.levels import guard_levels
from duckreg.columns.types import Column
from duckreg.kernels import block
from duckreg.limits import require_memory
from duckreg.problems.design import Design, Designs, Split, fold_ranks, require_squarable
from duckreg.problems.terms import Terms
from duckreg.runtime import Runtime
from duckreg.scans.cpu import sort_by_cell
from duckreg.solvers.loss import Observations


class WideDesigns(Designs):
    def __init__(
        self, layout: Layout, columns: Mapping[str, Column], batch: pa.RecordBatch, runtime: Runtime
    ) -> None:
        encoder = Encoder(layout, columns, runtime)
        chunk = encoder.encode(batch)
        guard_levels(layout, encoder.levels())
        super().__init__(Terms(layout, encoder.levels()), encoder.keys(), encoder.gaps, runtime)
        require_memory(
            40 * chunk.size * len(self.terms),
            f"{chunk.size:,} rows of {len(self.terms):,} terms",
            "Use fewer rows or features.",
        )
        runtime.consider_gpu(len(self.terms), chunk.size)
        order, starts = sort_by_cell(chunk.group_ids(), (0, chunk.size), (0, encoder.group_count))
        self._starts = starts
        self._units = 1 / self.terms.by_slot(encoder.numbers.divisors, 1.0)
        self._read(encoder, chunk, order, starts)
        self._folds = self._deal(encoder, batch, chunk)[order[: chunk.size]]
        self.most_folds = int(self._folds.max()) + 1
        self.kept = np.add.reduceat(self._roots > 0, starts[:-1])
        self.dropped = np.diff(starts) - self.kept

    def _read(self, encoder: Encoder, chunk: Chunk, order: np.ndarray, starts: np.ndarray) -> None:
        """Fill [term, row] with the shifted values, rows in group order and gaps as NaN."""
        width, faults = self.layout.width, encoder.new_faults()
        values, shifts = np.empty((width, chunk.size)), np.full((len(starts) - 1, width), np.nan)
        rows = chunk.rows() if chunk.groups is None else chunk.rows(order)
        for shift, start, stop in zip(shifts, starts[:-1], starts[1:], strict=True):
            # A few rows give most columns their shift, which saves reading a whole block twice.
            block.choose_shift(rows, start, min(start + 8, stop), shift)
            block.choose_shift(rows, start, stop, shift)
            block.copy_rows(rows, start, stop, shift, False, faults, values, start)
        encoder.report(faults)
        self._roots, self._values = values[0], values[1:]
        self._shifts = np.nan_to_num(self.terms.by_slot(shifts, 0.0))
        if self.layout.categories:
            self._values = values[self.terms.pick % width]
            levels = np.flatnonzero(self.terms.is_level)
            category = np.unique(self.terms.feature[levels], return_inverse=True)[1]
            codes = chunk.codes[:, order[: chunk.size]]
            self._values[levels] = codes[category] == self.terms.slot[levels, None]
        self._has_gaps = bool(faults[block.MISSING].any()) or not self._roots.all()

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
        start, stop = self._starts[group : group + 2]
        return np.flatnonzero(self._roots[start:stop] > 0) + start

    def _take(self, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        values = self._values if len(rows) == len(self._roots) else self._values.take(rows, 1)
        roots, device = self._roots[rows], self.runtime.device
        if not len(rows):  # the solvers need some row, and one of zeros changes nothing
            values, roots = np.zeros((len(values), 1)), np.zeros(1)
        return torch.from_numpy(values).to(device), torch.from_numpy(roots).to(device)

    def _about(self, values: torch.Tensor, roots: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
        """Weighted rows less the mean, which also fills their gaps."""
        centred = values - mean[:, None]
        centred = centred.nan_to_num_(0.0) if self._has_gaps else centred
        return centred if self.layout.weights is None else centred.mul_(roots)

    def _loss(
        self, centred: torch.Tensor, roots: torch.Tensor, mean: np.ndarray | None
    ) -> Observations:
        if mean is not None:
            centred.addr_(centred.new_tensor(mean), roots)
        if (self._units != 1).any():
            centred.mul_(centred.new_tensor(self._units)[:, None])
        return Observations(centred[None])

    def _design(self, group: int, rows: np.ndarray, intercept: bool) -> tuple[Design, torch.Tensor]:
        values, roots = self._take(rows)
        weights = roots**2
        if self._has_gaps:
            offset = values.nan_to_num(0.0) @ weights / ((~values.isnan()).double() @ weights)
        else:
            offset = values @ weights / weights.sum()
        offset = offset.nan_to_num(0.0)
        centred = self._about(values, roots, offset)
        spread = torch.linalg.vector_norm(centred, dim=1) ** 2
        size = (spread.sqrt() + offset.abs()).cpu().numpy() + np.abs(self._shifts[group])
        require_squarable(self.terms, size[None])
        # About a shift taken from the data, only a constant varies this little.
        constant = (spread <= 1e-24 * offset**2 * weights.sum()).nonzero()[:, 0]
        centred[constant], spread[constant] = 0.0, 0.0
        mean = self._shifts[group] + offset.cpu().numpy()
        design = Design(
            terms=self.terms,
            intercept=intercept,
            loss=self._loss(centred, roots, None if intercept else mean),
            rows=np.array([len(rows)]),
            weight=np.array([float(weights.sum())]),
            mean=(mean * self._units)[None],
            spread=(spread.cpu().numpy() * self._units**2)[None],
            present=((mean[:-1] > 0) | ~self.terms.is_level)[None],
        )
        return design, offset

    def design(self, groups: np.ndarray, intercept: bool) -> Design:
        return self._design(groups[0], self._rows_of(groups[0]), intercept)[0]

    def splits(self, groups: np.ndarray, intercept: bool, forward: bool) -> Iterator[Split]:
        rows = self._rows_of(groups[0])
        folds = self._folds[rows]
        for rank, fold in enumerate(np.unique(folds)):
            training = rows[folds < fold if forward else folds != fold]
            if len(training):
                design, offset = self._design(groups[0], training, intercept)
                values, roots = self._take(rows[folds == fold])
                mean = None if intercept else design.mean[0] / self._units
                loss = self._loss(self._about(values, roots, offset), roots, mean)
                weight = np.array([float((roots**2).sum())])
                yield Split(np.array([0]), np.array([rank]), design, loss, weight)
