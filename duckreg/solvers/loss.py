"""The squared error, held as a Gram matrix or, for more terms than rows, as the rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from duckreg.solvers.linalg import diagonal, least_norm_solve, masked, solve_damped

# (problems, columns used, ridge) -> Cholesky factors found in higher precision than `matrix` has
ExactFactor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# What a group adds to the Hessian besides its diagonal: minus the outer product of a vector
# [B, P], between terms that have the same group number [P].
Coupling = tuple[Tensor, Tensor]

# A column that keeps less than this share of its squares after elimination keeps only noise.
_ELIMINATED = 1e-13


class Loss(ABC):
    """‖y − Xw‖² for B problems. The last row of `matrix` belongs to y."""

    matrix: Tensor

    @property
    def terms(self) -> int:
        return self.matrix.shape[1] - 1

    @functools.cached_property
    @abstractmethod
    def squares(self) -> Tensor:
        """[B, P + 1]: each column's sum of squares, then y's."""

    @functools.cached_property
    def lengths(self) -> Tensor:
        return self.squares.sqrt()

    def zeros(self) -> Tensor:
        return self.matrix.new_zeros((len(self.matrix), self.terms))

    @abstractmethod
    def descent(self, w: Tensor) -> Tensor:
        """X'(y − Xw), with w and the result [B, K, P]."""

    @abstractmethod
    def rss(self, w: Tensor) -> Tensor:
        """[B, K]"""

    @abstractmethod
    def cross(self, index: Tensor) -> Tensor:
        """[B, k, P + 1]: rows index[B, k] of the Gram matrix."""

    @abstractmethod
    def block(self, index: Tensor) -> Tensor:
        """[B, k, k]: the Gram matrix of columns index[B, k]."""

    @abstractmethod
    def rescaled(self, scale: Tensor) -> "Loss":
        """With each term multiplied by scale[B, P]."""

    @abstractmethod
    def _less(self, index: Tensor, fit: Tensor) -> "Loss":
        """With fit' times the indexed columns taken off every column."""

    @abstractmethod
    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        """Solve (X'X + diag(extra) − coupling) d = right on the support; d is 0 off it."""

    def subset(self, problems: Tensor) -> "Loss":
        return type(self)(self.matrix[problems])  # type: ignore[call-arg]

    def eliminate(self, free: Tensor) -> tuple["Loss", Tensor]:
        """The loss once the terms `free` [k] are at their best, and their fit [B, k, P + 1]."""
        index = free.expand(len(self.matrix), -1)
        fit = least_norm_solve(self.block(index), self.cross(index))
        reduced = self._less(index, fit)
        alive = reduced.squares[:, :-1] > _ELIMINATED * self.squares[:, :-1]
        alive[:, free] = False
        return reduced.rescaled(alive.double()), fit


def _with_target(scale: Tensor) -> Tensor:
    return torch.nn.functional.pad(scale, (0, 1), value=1.0)


def _take_rows(matrix: Tensor, index: Tensor) -> Tensor:
    if len(matrix) == 1:
        return matrix.index_select(1, index[0])
    return matrix[torch.arange(len(matrix), device=matrix.device)[:, None], index]


def leading(mask: Tensor) -> Tensor:
    """[B, k]: the true positions of each row, padded with false ones to the longest."""
    if len(mask) == 1:
        return mask[0].nonzero().mT
    return mask.argsort(dim=-1, descending=True, stable=True)[:, : int(mask.sum(-1).max())]


class Gram(Loss):
    """`matrix` is [X y]'[X y]."""

    def __init__(self, matrix: Tensor, exact: ExactFactor | None = None) -> None:
        self.matrix, self.exact = matrix, exact
        self.xx, self.xy = matrix[:, :-1, :-1], matrix[:, -1:, :-1]

    @functools.cached_property
    def squares(self) -> Tensor:
        return diagonal(self.matrix).clamp(min=0)

    def descent(self, w: Tensor) -> Tensor:
        return torch.baddbmm(self.xy, w, self.xx, alpha=-1)

    def rss(self, w: Tensor) -> Tensor:
        explained = torch.linalg.vecdot(w, self.xy + self.descent(w))
        return (self.matrix[:, -1:, -1] - explained).clamp_(min=0)

    def cross(self, index: Tensor) -> Tensor:
        return _take_rows(self.matrix, index)

    def block(self, index: Tensor) -> Tensor:
        return self.cross(index).gather(2, index[:, None, :].expand(-1, index.shape[1], -1))

    def rescaled(self, scale: Tensor) -> "Gram":
        scale, exact = _with_target(scale), self.exact
        matrix = self.matrix * scale[:, :, None] * scale[:, None, :]
        if exact is None:
            return Gram(matrix)
        host = scale.expand(len(matrix), -1).cpu().numpy()
        return Gram(matrix, lambda which, used, ridge: exact(which, used * host[which], ridge))

    def _less(self, index: Tensor, fit: Tensor) -> "Gram":
        matrix = self.matrix - self.cross(index).mT @ fit
        return Gram((matrix + matrix.mT) / 2)

    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        # Cutting the support out pays only when that saves arithmetic.
        index = leading(support) if self.terms > 16 else None

        def cut(values: Tensor) -> Tensor:
            return values if index is None else values.expand_as(support).gather(1, index)

        keep = cut(support)
        hessian = self.xx if index is None else self.block(index)
        if index is None or len(support) > 1:
            hessian = masked(hessian, keep)
        diagonal(hessian).add_(cut(extra) * keep)
        if coupling is not None:
            vector, group = cut(coupling[0]) * keep, cut(coupling[1][None])
            together = group[:, :, None] == group[:, None, :]
            hessian.addcmul_(vector[:, :, None] * together, vector[:, None, :], value=-1)
        step = solve_damped(hessian, cut(right) * keep)
        return step if index is None else torch.zeros_like(right).scatter_(1, index, step)


class Observations(Loss):
    """`matrix` is [X y]', one row per column of the data."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.x, self.y = matrix[:, :-1], matrix[:, -1:]

    @functools.cached_property
    def squares(self) -> Tensor:
        return torch.linalg.vector_norm(self.matrix, dim=-1) ** 2

    def residual(self, w: Tensor) -> Tensor:
        return torch.baddbmm(self.y, w, self.x, alpha=-1)

    def correlate(self, residual: Tensor) -> Tensor:
        return residual @ self.x.mT

    def descent(self, w: Tensor) -> Tensor:
        return self.correlate(self.residual(w))

    def rss(self, w: Tensor) -> Tensor:
        return self.residual(w).square().sum(-1)

    def cross(self, index: Tensor) -> Tensor:
        return _take_rows(self.matrix, index) @ self.matrix.mT

    def block(self, index: Tensor) -> Tensor:
        chosen = _take_rows(self.matrix, index)
        return chosen @ chosen.mT

    def restricted(self, index: Tensor) -> "Observations":
        """Only the terms index[k]."""
        return Observations(torch.cat([self.x.index_select(1, index), self.y], 1))

    def gram(self) -> Gram:
        return Gram(self.matrix @ self.matrix.mT)

    def rescaled(self, scale: Tensor) -> "Observations":
        return Observations(self.matrix * _with_target(scale)[:, :, None])

    def _less(self, index: Tensor, fit: Tensor) -> "Observations":
        return Observations(
            torch.baddbmm(self.matrix, fit.mT, _take_rows(self.matrix, index), alpha=-1)
        )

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
