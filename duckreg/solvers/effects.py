"""Least-squares effects of absorbed factors, for many columns at once, from their sums by level.

The largest factor is eliminated exactly. Conjugate gradients solve the equations that are left,
whose matrix is never formed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from duckreg.columns.keys import PairIndex
from duckreg.errors import DuckregError
from duckreg.kernels import elimination
from duckreg.kernels import pairs as kernels
from duckreg.kernels.block import aligned_zeros
from duckreg.kernels.simd import LANES
from duckreg.runtime import Runtime
from duckreg.solvers.panel import Panel, as_meetings
from duckreg.solvers.preconditioner import sparse_factor

# As shares of a column's squares, the error that the iteration aims for, and the most that is
# accepted of a residual that has been computed afresh, and so holds rounding.
_AIM, _ACCEPTED = 1e-24, 1e-21

# Scaling by the diagonal serves while three steps cut the error to this share. At that rate a
# solution costs about as much as a sparse factor does.
_FAST_ENOUGH = 0.1

_MOST_STEPS, _MOST_STARTS = 20_000, 4
_PAIRS_PER_THREAD = 200_000
_NO_SUMS = np.empty((0, 0))

# Gives each row's leverage over its weight, from its ids [factors, rows].
Leverage = Callable[[np.ndarray], np.ndarray]


def level_table(levels: int, padded: int) -> np.ndarray:
    return aligned_zeros(levels * padded).reshape(levels, padded)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _not_converged() -> DuckregError:
    return DuckregError(
        "The absorbed effects did not converge: their factors are too weakly connected, or the "
        "weights too uneven. Absorb fewer factors, or merge rare levels."
    )


class OneFactor:
    def __init__(self, panel: Panel) -> None:
        self._inverse = _reciprocal(panel.weight)

    def solve(self, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
        sums *= self._inverse[:, None]
        return sums

    def leverage(self) -> Leverage:
        return lambda ids: self._inverse[ids[0]]


class _Solution(NamedTuple):
    values: np.ndarray
    image: np.ndarray | None  # under the preconditioner's matrix, if it was asked for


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
        self._members = None
        if len(panel.others) > 1:
            levels = (panel.members.T + panel.firsts[panel.others] - largest).ravel()
            starts = np.arange(0, len(levels) + 1, len(panel.others))
            shape = len(starts) - 1, len(diagonal)
            self._members = sparse.csr_array((np.ones(len(levels)), levels, starts), shape)

    def _by_combination(self, values: np.ndarray) -> np.ndarray:
        combined = values if self._members is None else self._members @ values
        aligned = level_table(*combined.shape)
        aligned[:] = combined
        return aligned

    def _shares(self, levels: np.ndarray) -> list[np.ndarray]:
        pairs = len(self._panel.pairs.second) * len(levels) // self._largest
        least = max(_PAIRS_PER_THREAD, 4 * self._panel.members.shape[1])
        return np.array_split(levels, len(self._runtime.split(pairs, least)))

    def _sweep(
        self, given: np.ndarray, sums: np.ndarray = _NO_SUMS, effects: np.ndarray = _NO_SUMS
    ) -> np.ndarray:
        """See `duckreg.kernels.pairs.sweep`. Without sums, it multiplies by the matrix."""
        self._runtime.progress.advance()
        combined = self._by_combination(given)

        def sweep(levels: np.ndarray) -> np.ndarray:
            out = level_table(*combined.shape)
            kernels.sweep(self._panel.pairs, levels, self._inverse, sums, combined, effects, out)
            return out

        levels = np.arange(self._largest) if len(sums) else self._linking
        total, *others = self._runtime.map(sweep, self._shares(levels))
        for other in others:
            total += other
        return total if self._members is None else self._members.T @ total

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        if not self._factors:
            return residual * self._scaling[:, None]
        values = residual.copy()
        for f, factor in self._factors.items():
            elimination.solve(factor, values[self._spans[f]])
        return values

    def _factorise(self) -> None:
        for f, pairs in self._panel.with_largest.items():
            linking, grounds = np.flatnonzero(self._links[f]), self._scaling[self._spans[f]]
            self._factors[f] = sparse_factor(
                pairs, linking, grounds, self._runtime.progress.advance
            )

    def _iterate(
        self, residual: np.ndarray, aim: np.ndarray, may_stall: bool, with_image: bool = False
    ) -> _Solution:
        """Conjugate gradients from zero. If it `may_stall`, a slow start ends in factorising."""
        residual, values = residual.copy(), np.zeros_like(residual)
        direction = self._precondition(residual)
        image, pulled = (np.zeros_like(values), residual.copy()) if with_image else (None, None)
        errors = [_dots(residual, direction)]
        active = errors[0] > aim
        while active.any():
            if len(errors) > _MOST_STEPS:
                raise _not_converged()
            watched = may_stall and len(errors) > 3
            if watched and (errors[-1] > _FAST_ENOUGH * errors[-4])[active].any():
                self._factorise()
                break
            product = self._sweep(direction)
            step = active * errors[-1] * _reciprocal(_dots(direction, product))
            values += step * direction
            residual -= step * product
            scaled = self._precondition(residual)
            errors.append(_dots(residual, scaled))
            active &= (errors[-1] > aim) & (step > 0)
            turn = active * errors[-1] * _reciprocal(errors[-2])
            direction = scaled + turn * direction
            if image is not None and pulled is not None:
                image += step * pulled
                pulled = residual + turn * pulled
        return _Solution(values, image)

    def solve(self, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The effects, for sums by level of columns that have these squares [groups, columns]."""
        effects, largest = level_table(*sums.shape), self._largest
        # In units of its own length, no group's column hides behind another's.
        length = np.sqrt(squares)[self._owner]
        unit, share = _reciprocal(length), np.full(sums.shape[1], np.sqrt(len(squares)))
        for start in range(_MOST_STARTS + 1):
            residual = (sums[largest:] - self._sweep(effects[largest:], sums, effects)) * unit
            error = _dots(residual, self._precondition(residual))
            if (error <= share * (_ACCEPTED if start else _AIM)).all():
                return effects
            may_stall = not self._factors
            found = self._iterate(residual, share * _AIM, may_stall).values
            effects[largest:] += found * length
        raise _not_converged()

    def _inverse_columns(self, unit: np.ndarray) -> np.ndarray:
        """Some columns of a generalised inverse of the matrix."""
        scaled = self._precondition(unit)
        aim = _AIM * _dots(unit, scaled)
        # The matrix is singular, so first find the part of each column that it can reach.
        reached = self._iterate(self._sweep(scaled), aim, False, with_image=True).image
        assert reached is not None
        values = self._iterate(reached, aim, False).values
        residual = reached - self._sweep(values)
        size = aim / _AIM + _dots(values, reached)
        if not (_dots(residual, self._precondition(residual)) <= _ACCEPTED * size).all():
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
            left, right = map(self._by_combination, (unit, self._inverse_columns(unit)))
            kernels.add_products(panel.pairs, self._linking, self._inverse, left, right, by_pair)
        index = PairIndex(self._runtime)
        by_id = np.empty_like(by_pair)
        by_id[index.encode(first, second)] = by_pair
        return lambda ids: by_id[index.encode(ids[panel.largest], panel.combination(ids))]
