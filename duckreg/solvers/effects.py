"""Least-squares effects of absorbed factors, for many columns at once, from their sums by level.

The largest factor is eliminated exactly. Conjugate gradients solve the equations that are left,
whose matrix is never formed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckreg.columns.keys import PairIndex
from duckreg.errors import DuckregError
from duckreg.kernels import elimination
from duckreg.kernels import pairs as kernels
from duckreg.kernels.block import aligned_zeros
from duckreg.kernels.simd import LANES
from duckreg.runtime import Runtime
from duckreg.solvers.panel import Panel, as_meetings
from duckreg.solvers.preconditioner import sparse_factor

# Errors as shares of a column's squares: what the iteration aims for, what needs no second round,
# and the most that is accepted. The sums of squares that a fit is made from share them.
_AIM, _PRECISE, _ACCEPTED = 1e-24, 1e-20, 1e-14
_DIVERGING = 100

# Scaling by the diagonal serves while three steps cut the error to this share. At that rate a
# solution costs about as much as a sparse factor does.
_FAST = 0.1

_MOST_STEPS, _MOST_STARTS = 20_000, 3
_PAIRS_PER_THREAD = 200_000
_NO_SUMS = np.empty((0, 0))

# Gives each row's leverage over its weight, from its ids [factors, rows].
Leverage = Callable[[np.ndarray], np.ndarray]


def level_table(levels: int, padded: int) -> np.ndarray:
    return aligned_zeros(levels * padded).reshape(levels, padded)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    kernels.dots(a, b, out := np.empty(a.shape[1]))
    return out


def _not_converged() -> DuckregError:
    return DuckregError(
        "The absorbed effects did not converge: their factors are too weakly connected, or the "
        "weights too uneven. Absorb fewer factors, or merge rare levels."
    )


class Effects(NamedTuple):
    values: np.ndarray  # [levels, columns]
    precise: bool


class OneFactor:
    def __init__(self, panel: Panel) -> None:
        self._inverse = _reciprocal(panel.weight)

    def solve(self, sums: np.ndarray, squares: np.ndarray) -> Effects:
        sums *= self._inverse[:, None]
        return Effects(sums, precise=True)

    def leverage(self) -> Leverage:
        return lambda ids: self._inverse[ids[0]]


class _Solution(NamedTuple):
    values: np.ndarray
    image: np.ndarray  # under the preconditioner's matrix, if it was asked for


class SeveralFactors:
    def __init__(self, panel: Panel, runtime: Runtime) -> None:
        self._panel, self._runtime = panel, runtime
        self._largest = largest = panel.sizes[panel.largest]
        self._spans = {
            f: slice(panel.span(f).start - largest, panel.span(f).stop - largest)
            for f in panel.others
        }
        self._owner = np.concatenate([panel.owners[f] for f in panel.others])
        self._inverse, diagonal = np.empty(largest), np.zeros(len(self._owner))
        links = {f: np.empty(largest, np.bool_) for f in panel.others}
        for f, pairs in panel.with_largest.items():
            kernels.weigh(pairs, self._inverse, links[f], diagonal[self._spans[f]])
        self._links, self._scaling = links, _reciprocal(diagonal)
        # A level with one pair fits that pair whatever the other effects are.
        self._linking = np.flatnonzero(np.logical_or.reduce(list(links.values())))
        self._factors: dict[int, elimination.Factor] = {}
        members = panel.members.T + panel.firsts[panel.others] - largest
        self._members = np.ascontiguousarray(members, np.int32)

    def _sweep(
        self, given: np.ndarray, sums: np.ndarray = _NO_SUMS, effects: np.ndarray = _NO_SUMS
    ) -> np.ndarray:
        """See `duckreg.kernels.pairs.sweep`. Without sums, it multiplies by the matrix."""
        self._runtime.progress.advance()
        pairs, levels = self._panel.pairs, np.arange(self._largest) if len(sums) else self._linking

        def sweep(own: np.ndarray) -> np.ndarray:
            out = level_table(*given.shape)
            kernels.sweep(pairs, self._members, own, self._inverse, sums, given, effects, out)
            return out

        work = len(pairs.second) * len(levels) // self._largest
        threads = len(self._runtime.split(work, max(_PAIRS_PER_THREAD, 4 * len(given))))
        total, *others = self._runtime.map(sweep, np.array_split(levels, threads))
        for other in others:
            total += other
        return total

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        values = level_table(*residual.shape)
        np.multiply(residual, 1.0 if self._factors else self._scaling[:, None], out=values)
        for f, factor in self._factors.items():
            elimination.solve(factor, values[self._spans[f]])
        return values

    def _factorise(self) -> None:
        for f, pairs in self._panel.with_largest.items():
            linking, grounds = np.flatnonzero(self._links[f]), self._scaling[self._spans[f]]
            self._factors[f] = sparse_factor(
                pairs, linking, grounds, self._runtime.progress.advance
            )

    def _error(self, residual: np.ndarray) -> np.ndarray:
        """For each column, about the sum of squares that better effects would remove."""
        return _dots(residual, self._precondition(residual))

    def _iterate(
        self, residual: np.ndarray, size: np.ndarray, may_stall: bool, with_image: bool = False
    ) -> _Solution:
        """Conjugate gradients from zero. If it `may_stall`, a slow start ends in factorising."""
        residual, direction = residual.copy(), self._precondition(residual)
        # Each vector may have its image under the preconditioner's matrix beside it.
        directions = [direction, *[residual.copy()] * with_image]
        found = [np.zeros_like(residual) for _ in directions]
        best = [np.zeros_like(residual) for _ in directions]
        errors = [least := _dots(residual, direction)]
        active, ones = least > _AIM * size, np.ones(len(least))
        while active.any():
            if len(errors) > _MOST_STEPS:
                raise _not_converged()
            if may_stall and len(errors) > 3 and (errors[-1] > _FAST * errors[-4])[active].any():
                self._factorise()
                break
            product = self._sweep(direction)
            step = active * errors[-1] * _reciprocal(_dots(direction, product))
            kernels.blend(residual, ones, product, -step)
            scaled = self._precondition(residual)
            errors.append(error := _dots(residual, scaled))
            better, least = error <= least, np.minimum(least, error)
            # Rounding leaves a little that no effects can remove. Past that, the steps diverge.
            diverges = (least <= _ACCEPTED * size) & (error > _DIVERGING * least)
            active &= (error > _AIM * size) & (step > 0) & ~diverges
            turn = active * error * _reciprocal(errors[-2])
            for own, kept, along, new in zip(found, best, directions, (scaled, residual)):  # noqa: B905
                kernels.blend(own, ones, along, step)
                np.copyto(kept, own, where=True if better.all() else better)
                kernels.blend(along, turn, new, ones)
        return _Solution(best[0], best[-1])

    def solve(self, sums: np.ndarray, squares: np.ndarray) -> Effects:
        """For sums by level of columns that have these squares [groups, columns]."""
        effects, largest = level_table(*sums.shape), self._largest
        # In units of its own length, no group's column hides behind another's.
        length = np.sqrt(squares)[self._owner]
        unit, size = _reciprocal(length), np.full(sums.shape[1], np.sqrt(len(squares)))
        for start in range(_MOST_STARTS + 1):
            # Computed afresh: the iteration's own residual drifts from the true one.
            residual = (sums[largest:] - self._sweep(effects[largest:], sums, effects)) * unit
            error = (self._error(residual) / size).max()
            if error <= (_PRECISE if start else _AIM) or start == _MOST_STARTS:
                break
            found = self._iterate(residual, size, may_stall=not self._factors)
            effects[largest:] += found.values * length
        if not error <= _ACCEPTED:
            raise _not_converged()
        return Effects(effects, precise=error <= _PRECISE)

    def _inverse_columns(self, unit: np.ndarray) -> np.ndarray:
        """Some columns of a generalised inverse of the matrix."""
        scaled = self._precondition(unit)
        size = _dots(unit, scaled)
        # The matrix is singular, so first find the part of each column that it can reach.
        reached = self._iterate(self._sweep(scaled), size, False, with_image=True).image
        values = self._iterate(reached, size, False).values
        if not (self._error(reached - self._sweep(values)) <= _ACCEPTED * size).all():
            raise _not_converged()
        return values

    def leverage(self) -> Leverage:
        """It takes a solution for each level that is not eliminated; groups share theirs."""
        panel, levels = self._panel, np.flatnonzero(self._scaling)
        levels = levels[np.argsort(self._owner[levels], kind="stable")]
        owners = self._owner[levels]
        turn = np.arange(len(levels)) - np.searchsorted(owners, owners)
        first, second, _ = as_meetings(panel.pairs)
        by_pair = self._inverse[first]
        for start in range(0, turn.max(initial=-1) + 1, LANES):
            now, unit = (
                (start <= turn) & (turn < start + LANES),
                level_table(len(self._owner), LANES),
            )
            unit[levels[now], turn[now] - start] = 1.0
            pairs = panel.pairs, self._members, self._linking, self._inverse
            kernels.add_products(*pairs, unit, self._inverse_columns(unit), by_pair)
        index = PairIndex(self._runtime)
        by_id = np.empty_like(by_pair)
        by_id[index.encode(first, second)] = by_pair
        return lambda ids: by_id[index.encode(ids[panel.largest], panel.combination(ids))]
