"""Least squares and ridge through a triangular factor that is accurate however hard the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from duckreg.solvers.linalg import copy_of, diagonal, exceeds, factor_in_place, solve_triangular
from duckreg.solvers.loss import Gram

# Doubles factor a matrix whose scaled eigenvalues exceed this to about twelve digits.
_EASY = 1e-4

_INVERTED_TOGETHER = 384


class Triangle(NamedTuple):
    """L with L L' = [X y]'[X y]. A term that is left out has a 1 on the diagonal and no more."""

    lower: Tensor  # [B, P, P]
    projected: Tensor  # [B, P]: y in the orthonormal basis of the terms
    rss: Tensor  # [B]
    estimated: Tensor  # [B, P]: false for a term that is unused or aliased

    def coefficients(self) -> Tensor:
        return solve_triangular(self.lower.mT, self.projected, upper=True)

    def inverse(self) -> Tensor:
        """L⁻¹, which whitens a row; zero for the terms that are left out."""
        inverse = torch.diag_embed(self.estimated.double())
        for k in range(0, inverse.shape[1], _INVERTED_TOGETHER):
            columns = inverse[:, k:, k : k + _INVERTED_TOGETHER]  # above them all is zero
            columns.copy_(
                torch.linalg.solve_triangular(self.lower[:, k:, k:], columns, upper=False)
            )
        return inverse


def exact_triangle(loss: Gram, which: Tensor, used: Tensor, ridge: Tensor) -> Triangle:
    """The chosen problems, factored in higher precision. `used` and `ridge` are [chosen, P]."""
    lower, projected, rss = loss.factor_parts(which, used, ridge)
    estimated = diagonal(lower) > 0
    lower = lower * estimated[:, :, None]
    diagonal(lower).add_(~estimated)
    return Triangle(lower, projected, rss, estimated)


def triangle(loss: Gram, used: Tensor) -> Triangle:
    """Factor the terms `used` [B, P], leaving out any that earlier ones explain."""
    keep = torch.nn.functional.pad(used, (0, 1), value=True) & (loss.squares > 0)
    matrix = copy_of(loss.matrix).mul_(keep[:, :, None]).mul_(keep[:, None])
    hard = (~exceeds(matrix, _EASY)).nonzero()[:, 0]
    diagonal(matrix).add_(~keep)
    full = factor_in_place(matrix)[0]
    rss = full[:, -1, -1] ** 2 * keep[:, -1]
    result = Triangle(full[:, :-1, :-1], full[:, -1, :-1], rss, keep[:, :-1])
    if len(hard):
        exact = exact_triangle(loss, hard, used[hard], loss.zeros()[hard])
        for whole, part in zip(result, exact, strict=True):
            whole[hard] = part
    return result
