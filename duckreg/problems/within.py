"""Least-squares problems in what absorbed effects leave of the terms and the target."""

import functools
from dataclasses import replace

import numpy as np
import torch

from duckreg.errors import DuckregError, listing
from duckreg.kernels.effects import Spelling
from duckreg.kernels.simd import LANES
from duckreg.problems.design import Absorbed, Design
from duckreg.problems.levels import LevelEffects
from duckreg.problems.tall import TallDesigns, TermSums
from duckreg.problems.terms import Terms
from duckreg.scans.levelled import LevelledRows
from duckreg.scans.summary import Summary
from duckreg.scans.sums import Sums
from duckreg.scans.within import WithinRows, sum_chunks
from duckreg.solvers.effects import Leverage, OneFactor, SeveralFactors
from duckreg.solvers.panel import Panel

# Effects are found to a share of a column's size. Where they leave less than this share of its
# squares, in any direction, they are found once more from what they left.
_KEEPS_DIGITS = 1e-6

# A column is shifted only if it lies this many times further from 0 than from its shift. Its
# differences from that are then exact.
_FAR = 32


class WithinSums(TermSums):
    """Its columns hold the rounding of the `whole` ones that they came from."""

    whole: TermSums

    def _noise(
        self, which: np.ndarray, intercept: bool, literal: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.whole._noise(which, intercept, literal)


class WithinDesigns(TallDesigns):
    """`summary` is of the rows without singletons, and `totals` of what their effects leave."""

    def __init__(self, summary: Summary, rows: LevelledRows, penalised: bool) -> None:
        runtime, layout, groups = rows.runtime, summary.layout, summary.sums.size
        owners = [rows.owners(f) for f in range(len(rows.factors))]
        all_alike = layout.weights is None and (summary.sums.kept == summary.sums.seen).all()
        self.panel = panel = Panel(owners, groups, rows.kept(bool(all_alike)), runtime)
        if panel.singletons:
            rows.drop([~panel.is_left(f) for f in range(len(owners))])
            sums = Sums(layout, groups, summary.sums.slots)
            summary = replace(summary, sums=sum_chunks(sums, rows.chunks(), runtime))
        super().__init__(summary, runtime, penalised)
        if not layout.by and not self.kept.any():
            raise DuckregError(
                f"No rows are left: each of the {panel.singletons:,} is a singleton, alone in its "
                f"level of {listing(rows.factors)} once others are dropped. Absorb coarser factors."
            )
        self._whole, self._rank = summary.sums, panel.rank()
        self._solver = SeveralFactors(panel, runtime) if panel.others else OneFactor(panel)
        self._divisors = np.r_[1.0, self.terms.by_slot(summary.divisors, 1.0)]
        self._absorb(rows)
        self.held_bytes += 2 * self.within.sums_bytes

    def _whole_cells(self, groups: np.ndarray) -> TermSums:
        return super().cells(self._whole, groups)

    def _absorb(self, rows: LevelledRows) -> None:
        everything, terms, panel = np.arange(self._whole.size), self.terms, self.panel
        cells = self._whole_cells(everything)
        cells.check_range()
        whole, units = cells.design(True), 1 / self._divisors[1:]
        spelling, squares = self._spelling(cells, whole)
        self._shift = terms.by_slot(spelling.shift, 0.0)
        self.within = WithinRows(rows, spelling, len(terms), panel.firsts, len(panel.rows))
        self._plain_terms = Terms(self.within.layout, ())
        precise = self._take_out_effects(squares, spelling.fills.shape[1])
        wanted = whole.spread > 0
        wanted[:, :-1] &= ~terms.references(whole.present, True)
        left = self.cells(self.totals, everything).design(False)
        if not (precise and _keeps_digits(left, squares * units**2, wanted)):
            squares = left.loss.squares.cpu().numpy() / units**2
            self._take_out_effects(squares, spelling.fills.shape[1])
            left = self.cells(self.totals, everything).design(False)
        self._varies = (whole.spread > 0) & (np.sqrt(left.spread) > cells.rounding(True))

    def _spelling(self, cells: TermSums, whole: Design) -> tuple[Spelling, np.ndarray]:
        """Also the squares [groups, P + 1] of the rows as they are spelt, in stored units."""
        terms, width, slots = self.terms, self.layout.width, self._whole.slots
        own_shift, beyond, units = cells.origin(False)
        weight, spread = whole.weight[:, None], whole.spread / units**2
        common = own_shift[whole.weight.argmax()]
        about_common = spread + weight * (own_shift - common + beyond) ** 2
        common = common * (_FAR**2 * about_common <= weight * common**2).all(0)
        mean, is_number = own_shift - common + beyond, terms.pick < width
        shift, places = np.zeros(width), np.zeros(slots, np.int64)
        shift[terms.pick[is_number]] = common[is_number]
        places[terms.pick] = np.arange(1, len(terms) + 2)
        fills = np.zeros((len(mean), len(terms) + 2 + -(len(terms) + 2) % LANES))
        fills[:, 1 : len(terms) + 2] = mean
        marks_gap = np.zeros(slots, np.bool_)
        if cells.cell_fills is not None:
            gaps = np.flatnonzero(terms.gap_slot)
            places[terms.gap_slot[gaps]], marks_gap[terms.gap_slot[gaps]] = gaps + 1, True
            fills[:, gaps + 1] = cells.cell_fills[:, gaps]
        return Spelling(shift, places, marks_gap, fills), spread + weight * mean**2

    def _take_out_effects(self, squares: np.ndarray, padded: int) -> bool:
        """Returns whether they are precise."""
        self.runtime.progress.begin("absorbing", "rows", 2 * int(self._whole.seen.sum()))
        squares = np.pad(squares, ((0, 0), (1, padded - 1 - squares.shape[1])))
        found = self._solver.solve(self.within.level_sums(), squares)
        self.within.take_out(found.values)
        self.totals = self.within.sums()
        return found.precise

    def require_rows(self, may_drop_most: bool) -> None:
        """The scan's own rows were checked; singletons are no loss."""

    def cells(
        self, sums: Sums, chosen: np.ndarray, cell_fills: np.ndarray | None = None
    ) -> TermSums:
        exact = np.zeros_like(self._divisors)
        cells = WithinSums(sums, chosen, self._plain_terms, self._divisors, exact, self.runtime)
        cells.whole = self._whole_cells(chosen)
        return cells

    def barely_varies(self, groups: np.ndarray, columns: slice, variance: np.ndarray) -> np.ndarray:
        """A column that does is among those that the effects explain."""
        return np.zeros(variance.shape, bool)

    def design(self, groups: np.ndarray, intercept: bool) -> Design:
        whole, left = self._whole_cells(groups).design(True), self.cells(self.totals, groups)
        origin, varies = left.origin(True), self._varies[groups]
        # Without an exact rank it can come out too high, but a row is a row.
        rank = np.minimum(self._rank[groups], np.maximum(whole.rows, 1))
        absorbed = Absorbed(
            beyond_constant=rank - 1,
            explained=~varies[:, :-1],
            effects=lambda w: self._level_effects.of(groups, w),
        )
        return replace(
            whole,
            loss=left.loss(origin._replace(units=origin.units * varies), True),
            rows=whole.rows - absorbed.beyond_constant,
            null_loss=whole.spread[:, -1],
            absorbed=absorbed,
        )

    @functools.cached_property
    def _level_effects(self) -> LevelEffects:
        by_column = self.within.effects[:, 1:]
        by_column[self.panel.span(0)] += self._shift
        by_column /= self._divisors[1:]
        return LevelEffects(self.panel, self.within.rows, by_column)

    def leverage(self) -> Leverage:
        return self._solver.leverage()


def _keeps_digits(left: Design, squares: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether the `wanted` columns keep their share of `squares`, also in combination."""
    matrix = left.loss.matrix
    scale = matrix.new_tensor(wanted / np.sqrt(np.where(squares > 0, squares, 1.0)))
    lowered = torch.diag_embed(matrix.new_tensor(np.where(wanted, -_KEEPS_DIGITS, 1.0)))
    scaled = matrix * scale[:, :, None] * scale[:, None, :]
    return not torch.linalg.cholesky_ex(scaled + lowered).info.any()
