"""The squared error as the rows themselves."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.linalg import (
    EPSILON,
    REGULAR,
    Spectrum,
    column_spectrum,
    diagonal,
    exceeds,
    least_norm_fit,
    solve_damped,
    space_for,
)
from duckreg.solvers.loss.base import (
    Coupling,
    Loss,
    at_terms,
    few_in_use,
    take_rows,
    with_target,
)

# A column that keeps less than this share of its parts' length after elimination keeps only noise.
_ELIMINATED = 64 * EPSILON


class Observations(Loss):
    """`matrix` is [X y]', one row per column of the data."""

    def __init__(
        self,
        matrix: Tensor,
        products: Callable[[Tensor], Tensor] | None = None,
        summed: Callable[[], Loss] | None = None,
    ) -> None:
        """`products` is a quicker way to x'x, for an x that lies as this one does.

        `summed` gives the same loss from exact sums, for what the rows' rounding would spoil.
        """
        self.matrix, self._products, self.summed = matrix, products, summed
        self.x, self.y = matrix[:, :-1], matrix[:, -1:]

    @functools.cached_property
    def row_products(self) -> Tensor:
        """[B, n, n]: the rows' own Gram matrix."""
        return self.x.mT @ self.x if self._products is None else self._products(self.x)

    @functools.cached_property
    def squares(self) -> Tensor:
        return torch.linalg.vector_norm(self.matrix, dim=-1) ** 2

    def residual(self, w: Tensor) -> Tensor:
        if (index := few_in_use(w)) is not None:
            return torch.baddbmm(self.y, at_terms(w, index), self.columns(index), alpha=-1)
        return torch.baddbmm(self.y, w, self.x, alpha=-1)

    def correlate(self, residual: Tensor) -> Tensor:
        return residual @ self.x.mT

    def descent(self, w: Tensor) -> Tensor:
        return self.correlate(self.residual(w))

    def rss(self, w: Tensor) -> Tensor:
        return self.residual(w).square().sum(-1)

    def cross(self, index: Tensor) -> Tensor:
        return self.columns(index) @ self.matrix.mT

    def block(self, index: Tensor) -> Tensor:
        chosen = self.columns(index)
        return chosen @ chosen.mT

    def restricted(self, index: Tensor) -> "Observations":
        """Only the terms index[k]."""
        return Observations(torch.cat([self.x.index_select(1, index), self.y], 1))

    def rescaled(self, scale: Tensor) -> "Observations":
        matrix = torch.mul(self.matrix, with_target(scale)[:, :, None], out=space_for(self.matrix))
        summed = self.summed
        return Observations(matrix, self._products, summed and (lambda: summed().rescaled(scale)))

    def rows(self, problems: Tensor) -> "Observations":
        return self if len(self.matrix) == 1 else Observations(self.matrix[problems])

    def eliminate(self, free: Tensor) -> tuple["Observations", Tensor]:
        columns = self.matrix[:, free]
        fit = least_norm_fit(columns, self.matrix)
        reduced = Observations(torch.baddbmm(self.matrix, fit.mT, columns, alpha=-1))
        parts = self.lengths + (self.lengths[:, None, free] @ fit.abs())[:, 0]
        alive = (reduced.lengths > _ELIMINATED * parts).index_fill_(1, free, False)
        matrix, summed = reduced.matrix.mul_(alive[:, :, None]), self.summed
        return Observations(matrix, None, summed and (lambda: summed().eliminate(free)[0])), fit

    def spectrum(self, index: Tensor, mix: Callable[[Tensor], Tensor]) -> Spectrum | None:
        columns = mix(self.columns(index))
        return None if exceeds(columns @ columns.mT, REGULAR).all() else column_spectrum(columns)

    def columns(self, index: Tensor) -> Tensor:
        """[B, k, n]: the columns index[B, k]."""
        return take_rows(self.matrix, index)

    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        """By Woodbury's identity, in a system of one equation per row."""
        assert coupling is None
        # An unpenalised term gets a little curvature; the next steps correct for it.
        inverse = support / torch.where(extra > 0, extra, 1e-6 * self.squares[:, :-1] + 1e-300)
        scaled = self.x * inverse.sqrt()[:, :, None]
        system = scaled.mT @ scaled
        diagonal(system).add_(1.0)
        through = solve_damped(system, ((inverse * right)[:, None] @ self.x)[:, 0])
        return inverse * (right - self.correlate(through[:, None])[:, 0])
