"""What the solvers ask of a squared error, however it is held."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from duckreg.solvers.linalg import (
    EPSILON,
    Spectrum,
)

if TYPE_CHECKING:
    from duckreg.solvers.loss.observations import Observations

# What a group adds to the Hessian besides its diagonal: minus the outer product of a vector
# [B, P], between terms that have the same group number [P].
Coupling = tuple[Tensor, Tensor]

# The error of a sum of products, as a share of the lengths that were multiplied.
ROUNDING = 4 * EPSILON

# With fewer terms than this, skipping those whose coefficient is 0 costs more than it saves.
_MANY_TERMS = 192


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
    def term_squares(self) -> Tensor:
        """[B, 1, P]"""
        return self.squares[:, None, :-1]

    @functools.cached_property
    def lengths(self) -> Tensor:
        return self.squares.sqrt()

    @property
    def device(self) -> torch.device:
        return self.squares.device

    def zeros(self) -> Tensor:
        return self.squares.new_zeros((len(self.squares), self.terms))

    def reach(self, w: Tensor) -> Tensor:
        """[B, K]: the size of the parts that add up to the residual, which sets its rounding."""
        terms, target = self.squares.unsqueeze(2).split_with_sizes((self.terms, 1), 1)
        return torch.baddbmm(target, w * w, terms).squeeze(2).sqrt_()

    @abstractmethod
    def rows(self, problems: Tensor) -> "Observations":
        """The chosen problems as rows, which hold twice the digits that a Gram matrix does."""

    def literal(self) -> "Loss":
        """With narrow floats taken at their word, so that their rounding aliases nothing."""
        return self

    def accurate_rss(self, w: Tensor, beside: Tensor | float = 0.0) -> Tensor:
        """[B, K], right to ten digits of itself plus `beside`, however much of y cancels."""
        return self.rss(w)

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
    def eliminate(self, free: Tensor) -> tuple["Loss", Tensor]:
        """The loss once the terms `free` [k] are at their best, and their fit [B, k, P + 1]."""

    @abstractmethod
    def spectrum(self, index: Tensor, mix: Callable[[Tensor], Tensor]) -> Spectrum | None:
        """Of the columns index[B, k], once `mix` has combined them; None if clearly independent."""

    @abstractmethod
    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        """Solve (X'X + diag(extra) − coupling) d = right on the support; d is 0 off it."""

    def subset(self, problems: Tensor) -> "Loss":
        if len(self.matrix) == len(problems) == 1:
            return self
        return type(self)(self.matrix[problems])  # type: ignore[call-arg]


def with_target(scale: Tensor) -> Tensor:
    return torch.nn.functional.pad(scale, (0, 1), value=1.0)


def take_rows(matrix: Tensor, index: Tensor) -> Tensor:
    if len(matrix) == 1:
        return matrix.index_select(1, index[0])
    return matrix[torch.arange(len(matrix), device=matrix.device)[:, None], index]


def leading(mask: Tensor) -> Tensor:
    """[B, k]: the true positions of each row, padded with false ones to the longest."""
    if len(mask) == 1:
        return mask[0].nonzero().mT
    return mask.argsort(dim=-1, descending=True, stable=True)[:, : int(mask.sum(-1).max())]


def few_in_use(w: Tensor) -> Tensor | None:
    """[B, k]: the terms that some w [B, K, P] uses, if reading only their columns pays."""
    if w.shape[2] < _MANY_TERMS:
        return None
    used = w.any(1)
    return leading(used) if 4 * int(used.sum(-1).max()) < w.shape[2] else None


def at_terms(w: Tensor, index: Tensor) -> Tensor:
    return w.gather(2, index[:, None].expand(-1, w.shape[1], -1))
