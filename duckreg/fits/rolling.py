"""`rolling`: a fit on the window that ends at each row."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from duckreg.columns.encoder import Chunk, Encoder
from duckreg.columns.layout import Layout
from duckreg.columns.types import Column
from duckreg.fits.estimator import Estimator
from duckreg.fits.windows import Windows, ordering
from duckreg.kernels import block, rolling
from duckreg.kernels.accumulate import KEPT
from duckreg.limits import require_memory
from duckreg.problems.design import BATCH_VALUES
from duckreg.problems.tall import TermSums
from duckreg.problems.terms import Terms
from duckreg.progress import Progress
from duckreg.request.parse import Request
from duckreg.request.penalties import RIDGE, StatedPenalty
from duckreg.runtime import Runtime
from duckreg.scans.sums import Sums, packed_size

_EXACT_INTEGERS = 2.0**53


class Rolling:
    def __init__(
        self, layout: Layout, columns: Mapping[str, Column], request: Request, runtime: Runtime
    ) -> None:
        self._layout, self._columns, self._runtime = layout, columns, runtime
        self._options = request.options
        self._encoder = Encoder(layout, columns, runtime)

    def fit(self, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
        """The result's own columns, in the source's row order."""
        options, layout = self._options, self._layout
        chunk, name = self._encoder.encode(batch), str(options.order_by)
        windows = Windows(
            chunk.groups, ordering(batch.column(name), self._columns[name], options), options
        )
        values = self._read(chunk)
        rows = np.ascontiguousarray(
            values.T if windows.permutation is None else values.T[windows.permutation]
        )
        seen = np.r_[0, np.cumsum(rows[:, 0] > 0)]
        kept = seen[windows.ends] - seen[windows.starts]
        needed = 1 if options.penalty else len(layout.features) + options.intercept
        enough = kept >= max(needed, options.min_rows or 0)
        estimates = self._solve(rows, windows, np.flatnonzero(windows.eligible & enough), kept)
        more = {"n_obs": kept}
        if options.forecast:
            more["forecast"] = self._forecast(rows, estimates, windows.previous())
        if windows.permutation is not None:
            back = np.empty_like(windows.permutation)
            back[windows.permutation] = np.arange(len(back))
            estimates, more = estimates[back], {name: own[back] for name, own in more.items()}
        result = dict(zip(layout.features, estimates.T[1:], strict=True))
        return ({"intercept": estimates[:, 0]} if options.intercept else {}) | result | more

    def _read(self, chunk: Chunk) -> np.ndarray:
        """[width, rows], less `_origin`.

        Each window shifts for itself. Only integers that no double holds need a shift before that,
        and only their value of least size costs no other row or group its digits.
        """
        encoder, width = self._encoder, self._layout.width
        values, self._origin = np.empty((width, chunk.size)), np.zeros(width)

        def copy() -> np.ndarray:
            faults = encoder.new_faults()
            block.copy_rows(chunk.rows(), 0, chunk.size, self._origin, False, faults, values, 0)
            return faults

        encoder.report(copy())
        if self._options.intercept and (kept := values[0] > 0).any():
            for j in np.flatnonzero(encoder.numbers.rounding[1:] == 0) + 1:
                own = values[j, kept]
                least = own[np.abs(own).argmin()]
                self._origin[j] = least if np.abs(own).max() > _EXACT_INTEGERS else 0.0
        if self._origin.any():
            copy()
        return values

    def _forecast(
        self, rows: np.ndarray, estimates: np.ndarray, previous: np.ndarray
    ) -> np.ndarray:
        """As in `predict`, an aliased feature counts for nothing, but must be present."""
        intercept, divisors = self._options.intercept, self._encoder.numbers.divisors
        fitted = ~np.isnan(estimates[:, 1 - intercept :]).all(1)
        known = (previous >= 0) & fitted[previous]
        forecast = np.where(known, estimates[previous, 0] if intercept else 0.0, np.nan)
        with np.errstate(invalid="ignore", over="ignore"):  # a row of weight 0 may hold anything
            for j in range(1, estimates.shape[1]):
                slope, value = estimates[previous, j], (rows[:, j] + self._origin[j]) / divisors[j]
                forecast += np.where(np.isnan(slope), 0.0, slope) * value
        return np.where(np.isfinite(forecast), forecast, np.nan)

    def _solve(
        self, rows: np.ndarray, windows: Windows, wanted: np.ndarray, kept: np.ndarray
    ) -> np.ndarray:
        """[rows, 1 + P]"""
        layout, runtime, options = self._layout, self._runtime, self._options
        divisors, size = self._encoder.numbers.divisors, packed_size(layout.width)
        longest = int((windows.ends - windows.starts)[wanted].max(initial=0))
        # The rows that each call of the kernel must sum again, and keep the sums of.
        front = 0 if windows.expands else longest
        what = f"Windows of {longest:,} rows and {len(layout.features):,} features"
        require_memory(
            16 * (front + 4) * size * runtime.threads, what, "Use a smaller size or fewer features."
        )
        ridge = np.r_[0.0, (options.penalty or 0.0) * divisors[1:-1] ** 2, 0.0]
        estimates, solved = (
            np.full((len(rows), layout.width - 1), np.nan),
            np.zeros(len(rows), bool),
        )
        timeline = rolling.Timeline(rows, windows.times, windows.starts, windows.ends)

        def advance(chosen: np.ndarray, sums: Sums, growth: rolling.Growth) -> int:
            """Through some windows. Returns how many of them are solved."""
            common = timeline, chosen, options.intercept, ridge, solved, estimates, sums.cells
            if windows.expands:
                rolling.grow(*common, growth)
            else:
                entries = 2 * size if sums.size else size + layout.width
                rolling.slide(*common, np.zeros((front + 4, entries)))
            return int(solved[chosen].sum())

        runtime.progress.begin("solving", "windows", len(wanted))
        step, no_cells = (
            max(4 * front, 2**25 // size // layout.width, 1),
            Sums(layout, 0, layout.width),
        )
        shares = [wanted[a:b] for a, b in runtime.split(len(wanted), max(2000, longest))]
        growths = [rolling.new_growth(layout.width) for _ in shares]
        for start in range(0, max(map(len, shares)), step):
            parts = [share[start : start + step] for share in shares]
            tasks = [(part, no_cells, own) for part, own in zip(parts, growths, strict=True)]
            runtime.progress.advance(sum(runtime.map(lambda task: advance(*task), tasks)))
        if self._origin.any() or (divisors[1:] != 1).any():
            estimates[:, 0] += (
                self._origin[-1] - np.nan_to_num(estimates[:, 1:]) @ self._origin[1:-1]
            )
            estimates *= np.r_[1.0, divisors[1:-1]] / divisors[-1]
        hard, step = wanted[~solved[wanted]], max(front, BATCH_VALUES // (4 * size), 1)
        growth = rolling.new_growth(layout.width)
        for start in range(0, len(hard), step):
            chosen = hard[start : start + step]
            sums = Sums(layout, len(chosen), layout.width)
            advance(chosen, sums, growth)
            sums.cells.counts[:, KEPT] = kept[chosen]
            estimates[chosen] = self._fit_exactly(sums)
            runtime.progress.advance(len(chosen))
        return estimates

    def _fit_exactly(self, sums: Sums) -> np.ndarray:
        numbers, runtime, options = self._encoder.numbers, self._runtime, self._options
        sums.shift[:] += self._origin
        terms, everything = Terms(self._layout, []), np.arange(sums.size)
        cells = TermSums(sums, everything, terms, numbers.divisors, numbers.rounding, runtime)
        cells.check_range(smallest=0.0)  # a decayed weight may be as small as it likes
        design = cells.design(options.intercept)
        estimator = Estimator(design, StatedPenalty(RIDGE, l1_ratio=0.0), Progress())
        fit = estimator.fit(np.full((sums.size, 1), options.penalty or 0.0))
        estimates = fit.estimates(design)[:, 0]
        # Underflow spoils the means, and the slopes too unless a penalty outweighs the sums.
        _, _, squares = sums.locate(everything, np.r_[0, terms.pick])
        squares = squares[:, :1] if options.penalty else squares
        faded = ((squares > 0) & (squares < rolling.FADED)).any(1) | (design.weight == 0)
        estimates[faded] = np.nan
        return estimates
