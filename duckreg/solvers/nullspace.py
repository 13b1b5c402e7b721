"""The few exact dependencies of otherwise well-conditioned terms, such as a category's levels.

Found once for a problem, they spare each step of a path a factorisation for its ties and its gap.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from duckreg.solvers.linalg import diagonal, exceeds, reciprocal

# With columns of length 1, every eigenvalue outside the null space is above this.
CLEAR = 1e-6

# This ridge lets a singular matrix be factored. A dependent column's pivot stays near it.
_DAMPING = 1e-12

# A unit vector is null if the matrix, or leaving some terms out, changes it by less than this.
_NULL_IMAGE, _NULL_PART = 1e-13, 1e-8

_MOST_DIRECTIONS = 48


class NullSpace(NamedTuple):
    clear: Tensor  # [B]: whether the rest holds for this problem
    basis: Tensor  # [B, P, r]: orthonormal for columns of length 1, or 0 to fill up
    scale: Tensor  # [B, P]: what gives the columns that length

    def within(self, terms: Tensor) -> Tensor:
        """[B, P, r]: a like basis of the directions that use only the marked terms [B, P]."""
        padding = torch.diag_embed((~self.basis.any(1)).double())
        outside = torch.cat([self.basis * ~terms[:, :, None], padding], 1)
        _, singular, mixes = torch.linalg.svd(outside, full_matrices=False)
        return (
            self.basis @ (mixes.mT * (singular < _NULL_PART)[:, None]).flip(-1) * terms[:, :, None]
        )


def null_space(gram: Tensor) -> NullSpace:
    """Of matrices [B, P, P]. A column of zeros takes no part."""
    scale = reciprocal(diagonal(gram).sqrt())
    unit = (gram * scale[:, :, None]).mul_(scale[:, None, :])
    diagonal(unit).fill_(1 + _DAMPING)
    upper, failed = torch.linalg.cholesky_ex(unit.mT, upper=True)
    diagonal(unit).fill_(1.0)
    dependent = diagonal(upper) ** 2 < CLEAR
    clear = (failed == 0) & (dependent.sum(-1) <= _MOST_DIRECTIONS)
    dependent &= clear[:, None]
    numbers = torch.arange(int(dependent.sum(-1).max()), device=gram.device)
    basis = (dependent[:, :, None] & (dependent.cumsum(-1)[:, :, None] == numbers + 1)).double()
    if len(numbers):
        used = basis.any(1, keepdim=True)
        basis = torch.linalg.solve_triangular(upper, basis, upper=True)
        for _ in range(2):  # inverse iteration, which takes out what the ridge let in
            basis = torch.linalg.qr(basis.nan_to_num_(0.0, 0.0, 0.0)).Q * used
            basis = torch.linalg.solve_triangular(upper.mT, basis, upper=False)
            basis = torch.linalg.solve_triangular(upper, basis, upper=True)
        basis = torch.linalg.qr(basis.nan_to_num_(0.0, 0.0, 0.0)).Q * used
        clear &= (torch.linalg.vector_norm(unit @ basis, dim=1) < _NULL_IMAGE).all(-1)
        unit.baddbmm_(basis, basis.mT)
    if clear.any():
        clear &= exceeds(unit, CLEAR)
    return NullSpace(clear, basis, scale)
