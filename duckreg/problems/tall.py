"""Least-squares problems from moments: centred, imputed, in the source's units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from duckreg.columns.levels import guard_levels
from duckreg.kernels import cholesky, transform
from duckreg.kernels.accumulate import KEPT
from duckreg.problems.design import SMALLEST, Design, Designs, Split, fold_ranks, require_squarable
from duckreg.problems.terms import Terms, numeric_terms
from duckreg.runtime import Runtime
from duckreg.scans.summary import Summary
from duckreg.scans.sums import Sums, packed_size
from duckreg.solvers.loss import Gram

_EPSILON = 2.0**-52

# In units of epsilon: the error of our sums, and that of a few operations on the source's floats.
_SUM_NOISE, _SOURCE_NOISE = 64, 4

# A factor takes no more than this share of a column's spread for the source's rounding. Without a
# limit, one that is constant but for its last digit could stand for any other. A penalty holds back
# what is only rounding, so it has the second.
_MOST_DOUBT, _MOST_LITERAL_DOUBT = 1e-3, 1e-10


class Origin(NamedTuple):
    """How to take sums from their shift to a design's origin; all [B, P + 1], in stored units."""

    moves: np.ndarray
    fills: np.ndarray
    units: np.ndarray


class FoldSums(NamedTuple):
    """A cell for each fold of some groups that has rows."""

    owner: np.ndarray  # position among those groups
    rank: np.ndarray  # among the owner's folds
    cells: np.ndarray  # of the summary
    held: Sums
    training: Sums


def _mean_numbers(sums: Sums, chosen: np.ndarray, terms: Terms) -> np.ndarray:
    """[B, P]: for a cell that multiplies a number, that number's mean over all cells."""

    def total(slots: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return sums.cells.high[chosen[:, None], packed_size(slots[wanted])].sum(1, keepdims=True)

    means = np.zeros((len(chosen), len(terms)))
    for feature in np.unique(terms.feature[terms.is_scaled]):
        own = terms.feature == feature
        weight = sums.cells.high[chosen, :1] - total(terms.gap_slot, own & (terms.gap_slot > 0))
        values = total(terms.slot, own & (terms.slot != terms.gap_slot))
        means[:, own] = values / np.where(values != 0, weight, 1.0)
    return means


def _filled(sums: Sums, chosen: np.ndarray, terms: Terms, fills: np.ndarray) -> Sums:
    copy, gaps = Sums(sums.layout, len(chosen), sums.slots), terms.gap_slot > 0
    for ours, theirs in zip(copy.cells, sums.cells, strict=True):
        ours[:] = theirs[chosen, : ours.shape[1]]
    pairs = np.array([terms.slot[gaps], terms.gap_slot[gaps]])
    factors = np.ascontiguousarray(fills[:, gaps] - (pairs[0] == pairs[1]))
    transform.fill_slots(copy.cells, sums.slots, pairs, factors)
    return copy


class TermSums:
    """Some cells of a `Sums`, seen as terms."""

    def __init__(
        self,
        sums: Sums,
        chosen: np.ndarray,
        terms: Terms,
        divisors: np.ndarray,
        rounding: np.ndarray,
        runtime: Runtime,
        cell_fills: np.ndarray | None = None,
    ) -> None:
        """`cell_fills` are those of a training set; by default they come from these sums."""
        self.cell_fills = cell_fills
        if terms.layout.missing == "impute" and terms.is_scaled.any():
            self.cell_fills = (
                _mean_numbers(sums, chosen, terms) if cell_fills is None else cell_fills
            )
            sums, chosen = _filled(sums, chosen, terms, self.cell_fills), np.arange(len(chosen))
        self._sums, self._chosen, self._terms, self._runtime = sums, chosen, terms, runtime
        self._type_rounding = rounding
        self._offset, self._spread, self._squares = sums.locate(chosen, terms.pick)
        self._weight = sums.cells.high[:, 0][chosen]
        self._shift = terms.by_slot(sums.shift.take(chosen, 0), 0.0)
        self._shift[np.isnan(self._shift)] = 0.0
        self._units = 1 / terms.by_slot(divisors, 1.0)

    def check_range(self, smallest: float = SMALLEST) -> None:
        size = np.sqrt(np.abs(self._squares)) + np.abs(self._shift) + np.abs(self._offset)
        require_squarable(self._terms, size, smallest)

    def origin(self, intercept: bool) -> Origin:
        moves = -self._offset if intercept else self._shift
        return Origin(moves, self._offset, self._units[None].repeat(len(moves), 0))

    def slot_map(self, intercept: bool) -> np.ndarray:
        """[B, P + 1, slots]: takes a packed row to its terms and target, as `design` sees them."""
        (moves, fills, units), pick, layout = (
            self.origin(intercept),
            self._terms.pick,
            self._sums.layout,
        )
        terms, matrix = np.arange(len(pick)), np.zeros((*moves.shape, self._sums.slots))
        matrix[:, terms, pick], matrix[:, :, 0] = 1.0, moves
        imputed = pick <= layout.imputed
        matrix[:, terms[imputed], layout.width + pick[imputed] - 1] = fills[:, imputed]
        if self.cell_fills is not None:
            gaps = np.flatnonzero(self._terms.gap_slot)
            matrix[:, gaps, self._terms.gap_slot[gaps]] = self.cell_fills[:, gaps]
        return matrix * units[:, :, None]

    def loss(self, origin: Origin, intercept: bool) -> Gram:
        """The squared error about an origin, which may be that of other rows with our shift."""
        sums, chosen, pick = self._sums, self._chosen, self._terms.pick
        moves, fills, units = origin

        def exact_factor(
            which: np.ndarray, used: np.ndarray, ridge: np.ndarray, literal: bool
        ) -> np.ndarray:
            scale = units[which] * used
            exact = sums.project(
                chosen[which], pick, (moves[which], fills[which], scale), exact=True
            )
            of_sums, of_source = self._noise(which, intercept, literal)
            if intercept:
                doubt = _MOST_LITERAL_DOUBT if literal else _MOST_DOUBT
                of_source = np.minimum(of_source, doubt * np.sqrt(self._spread[which]))
            return _factor_exactly(exact, ridge, (of_sums + of_source) * scale)

        return Gram(sums.gram(chosen, pick, origin, self._runtime), exact_factor)

    def design(self, intercept: bool) -> Design:
        origin, sums, chosen = self.origin(intercept), self._sums, self._chosen
        if intercept:
            origin.units[self._spread == 0] = 0.0
        counts = self._squares[:, :-1]
        if self._terms.layout.interactions:
            counts = sums.cells.high[chosen[:, None], packed_size(self._terms.counted_in)]
        return Design(
            terms=self._terms,
            intercept=intercept,
            loss=self.loss(origin, intercept),
            rows=sums.cells.counts[:, KEPT][chosen],
            weight=self._weight,
            mean=(self._shift + self._offset) * self._units,
            spread=self._spread * self._units**2,
            present=(counts > 0) | ~self._terms.is_level,
            cell_fills=self.cell_fills,
        )

    def rounding(self, intercept: bool) -> np.ndarray:
        """[B, P + 1]: the length of the rounding error in each column, in the source's units."""
        return np.add(*self._noise(np.arange(len(self._chosen)), intercept)) * self._units

    def _noise(
        self, which: np.ndarray, intercept: bool, literal: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rounding of our sums, and the source's; if `literal`, as if it held doubles."""
        summed = np.sqrt(self._squares[which])
        whole = summed + np.abs(self._shift[which]) * np.sqrt(self._weight[which, None])
        rounding = self._terms.rounding(self._type_rounding)
        rounded = whole * (np.minimum(rounding, 1.0) if literal else rounding)
        of_sums = _EPSILON * _SUM_NOISE * (summed if intercept else whole)
        return of_sums, _EPSILON * _SOURCE_NOISE * rounded


def _factor_exactly(matrices: np.ndarray, ridge: np.ndarray, noise: np.ndarray) -> np.ndarray:
    out = np.empty(matrices.shape[1:])
    cholesky.factor(matrices, ridge, noise, out, cholesky.workspace(ridge.shape[1]))
    return out


def factor_slots(sums: Sums) -> np.ndarray:
    """[cells, slots, slots]: triangular factors of the sums just as they stand."""
    exact = sums.square(np.ones(sums.slots))
    lengths = np.sqrt(exact[0].diagonal(0, 1, 2))
    return _factor_exactly(exact, 0 * lengths, _EPSILON * _SUM_NOISE * lengths)


class TallDesigns(Designs):
    def __init__(self, summary: Summary, runtime: Runtime, penalised: bool = False) -> None:
        guard_levels(summary.layout, summary.levels)
        layout, levels = summary.layout, summary.levels
        terms = (
            Terms(layout, levels, summary.crossed, penalised) if levels else numeric_terms(layout)
        )
        super().__init__(terms, summary.keys, summary.gaps, runtime)
        self.summary = summary
        self.totals = summary.sums
        if self.layout.folds is not None or self.layout.fold_column is not None:
            self.most_folds = int(summary.cell_fold.max(initial=0)) + 1
            count = 1 if self.keys is None else len(self.keys)
            self.totals = Sums(self.layout, count, summary.sums.slots)
            self.totals.add(summary.sums, np.arange(summary.sums.size), summary.cell_group)
        self.held_bytes = 2 * summary.sums.bytes_for(summary.sums.size, summary.sums.slots)
        self.kept = self.totals.kept
        self.dropped = self.totals.seen - self.kept

    def cells(
        self, sums: Sums, chosen: np.ndarray, cell_fills: np.ndarray | None = None
    ) -> TermSums:
        summary = self.summary
        return TermSums(
            sums, chosen, self.terms, summary.divisors, summary.rounding, self.runtime, cell_fills
        )

    def design(self, groups: np.ndarray, intercept: bool) -> Design:
        cells = self.cells(self.totals, groups)
        cells.check_range()
        return cells.design(intercept)

    def barely_varies(self, groups: np.ndarray, columns: slice, variance: np.ndarray) -> np.ndarray:
        """Whether block columns with variances [B, m, columns] differ only in their last digit."""
        digit = _EPSILON * self.summary.rounding[columns] * self.totals.shift[groups, None, columns]
        return variance < digit**2

    def _fold_cells(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The groups' non-empty cells: owner, the fold's rank within the owner, and cell."""
        summary = self.summary
        position = np.full(len(self.kept), -1)
        position[groups] = np.arange(len(groups))
        owner, fold = position[summary.cell_group], summary.cell_fold
        if summary.fold_values is not None:
            fold = fold_ranks(summary.fold_values)[fold]
        cells = np.flatnonzero((owner >= 0) & (summary.sums.kept > 0))
        cells = cells[np.lexsort((fold[cells], owner[cells]))]
        owner = owner[cells]
        return owner, np.arange(len(cells)) - np.searchsorted(owner, owner), cells

    def fold_sums(self, groups: np.ndarray, forward: bool) -> FoldSums:
        owner, rank, cells = self._fold_cells(groups)
        source = self.summary.sums

        def empty(owners: np.ndarray) -> Sums:
            sums = Sums(self.layout, len(owners), source.slots)
            sums.shift[:] = self.totals.shift[groups[owners]]
            return sums

        held, training = empty(owner), empty(owner)
        held.add(source, cells, np.arange(len(cells)))
        # Earlier folds plus later folds. Total minus fold would keep an outlier's rounding error.
        ranks = range(rank.max(initial=-1) + 1)
        for sweep in (ranks,) if forward else (ranks, ranks[::-1]):
            running = empty(np.arange(len(groups)))
            for fold in sweep:
                places = np.flatnonzero(rank == fold)
                training.add(running, owner[places], places)
                running.add(held, places, owner[places])
        return FoldSums(owner, rank, cells, held, training)

    def splits(self, groups: np.ndarray, intercept: bool, forward: bool) -> Iterator[Split]:
        owner, rank, _, held, training = self.fold_sums(groups, forward)
        usable = np.flatnonzero(training.kept > 0)
        step = max(1, 2**24 // (len(self.terms) + 1) ** 2)
        for chosen in (usable[k : k + step] for k in range(0, len(usable), step)):
            train = self.cells(training, chosen)
            loss = self.cells(held, chosen, train.cell_fills).loss(
                train.origin(intercept), intercept
            )
            weight = held.cells.high[chosen, 0]
            yield Split(owner[chosen], rank[chosen], train.design(intercept), loss, weight)
