"""Factorisations that do not depend on the columns' units."""

import numpy as np
import torch
from torch import Tensor

from duckreg.solvers import tiny

EPSILON = 2.0**-52

# The share that a diagonal gains, so that a semi-definite matrix can be factored.
DAMPING = 1e-14

# A scaled Gram matrix carries errors near 1e-16 per entry, so smaller eigenvalues are zeros.
_ZERO_EIGENVALUE = 1e-13

# The columns themselves carry the same errors, and their singular values are not squared.
_ZERO_SINGULAR_VALUE = 1e-14

# Doubles can tell that a matrix is not singular while its scaled eigenvalues exceed this.
REGULAR = 1e-10

# From this many values NumPy asks for huge pages, which take an eighth of the time to touch.
_HUGE_PAGES = 2**19

# Up to this size a call to torch costs more than a copy of the matrix.
_SMALL = 64

# CUDA's batched eigensolver is reported to fail on more than about 32,000 matrices.
_MOST_EIGH = 2**14

Spectrum = tuple[Tensor, Tensor, Tensor]


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def space_for(like: Tensor) -> Tensor:
    """Empty and contiguous."""
    if like.is_cpu and like.numel() >= _HUGE_PAGES:
        return torch.from_numpy(np.empty(like.shape))
    return like.new_empty(like.shape)


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 for 0."""
    return values.reciprocal().nan_to_num_(0.0, 0.0, 0.0)


def masked(matrix: Tensor, keep: Tensor) -> Tensor:
    """A copy in which the rows and columns not kept are zero."""
    return matrix * (keep[:, :, None] & keep[:, None, :])


def copy_of(matrix: Tensor) -> Tensor:
    return space_for(matrix).copy_(matrix)


def with_diagonal(matrix: Tensor, entries: Tensor) -> Tensor:
    copy = copy_of(matrix)
    diagonal(copy).copy_(entries)
    return copy


def factor_in_place(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Cholesky's L, which overwrites a contiguous matrix, and [B] that is 0 where it exists."""
    by_column, failed = matrix.mT, matrix.new_empty(len(matrix), dtype=torch.int32)
    torch.linalg.cholesky_ex(by_column, out=(by_column, failed))
    return by_column, failed


def exceeds(matrix: Tensor, least: float, added: Tensor | None = None) -> Tensor:
    """[B]: whether every eigenvalue is above `least`, once non-zero columns have unit length.

    The diagonal first gains any `added` [B, 1].
    """
    entries = diagonal(matrix) if added is None else diagonal(matrix) + added
    entries = torch.where(entries > 0, entries * (1 - least), 1.0)
    if tiny.suits(*matrix.shape[:2]):
        return tiny.is_definite(matrix, entries)
    return factor_in_place(with_diagonal(matrix, entries))[1] == 0


def shifted_factor(matrix: Tensor, added: Tensor) -> Tensor:
    """Cholesky's L of a matrix whose diagonal has gained `added` [B, 1]."""
    shifted = copy_of(matrix)
    diagonal(shifted).add_(added)
    return factor_in_place(shifted)[0]


def solve_shifted(matrix: Tensor, added: Tensor, right: Tensor) -> Tensor:
    """x with (matrix + added [B, 1] × I) x = right, both [B, 1, P]. One matrix may serve all."""
    count, size, _ = matrix.shape
    if tiny.suits(count, size):
        return tiny.solve(matrix, diagonal(matrix) + added, right[:, 0])[:, None]
    if count == right.shape[0] == 1 and size <= _SMALL:  # the fewest calls
        shifted = matrix.clone()
        shifted.diagonal(0, 1, 2).add_(added)
        return torch.cholesky_solve(right.mT, torch.linalg.cholesky_ex(shifted)[0]).mT
    return solve_factored(shifted_factor(matrix, added[:count]), right[:, 0])[:, None]


def solve_triangular(matrix: Tensor, right: Tensor, upper: bool = False) -> Tensor:
    """x with matrix x = right, both [B, P]. One matrix may serve all."""
    if matrix.shape[0] < right.shape[0]:
        return torch.linalg.solve_triangular(matrix[0], right.T, upper=upper).T
    return torch.linalg.solve_triangular(matrix, right.unsqueeze(-1), upper=upper).squeeze(-1)


def solve_factored(lower: Tensor, right: Tensor) -> Tensor:
    """x with L L' x = right, both [B, P]. Faster than `cholesky_solve`, which copies L."""
    return solve_triangular(lower.mT, solve_triangular(lower, right), upper=True)


def damped_cholesky(matrix: Tensor, squares: Tensor) -> Tensor:
    """Overwrites a semi-definite matrix, whose rounding is a share of squares [B, P]."""
    entries = diagonal(matrix)
    entries.add_(torch.where(squares == 0, 1.0, squares * DAMPING))
    for damping in (1e-12, 1e-10, 1e-8, 1e-4, 1.0):
        upper, failed = torch.linalg.cholesky_ex(matrix.mT, upper=True)
        if not failed.any():
            break
        entries.add_(squares * (failed != 0)[:, None] * damping)
    return upper.mT


def solve_damped(matrix: Tensor, right: Tensor) -> Tensor:
    """Solve a semi-definite system, overwriting it. Along a null direction the step is huge."""
    return solve_factored(damped_cholesky(matrix, diagonal(matrix)), right)


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh` of [B, P, P], for any B."""
    if len(matrices) <= _MOST_EIGH:
        return torch.linalg.eigh(matrices)
    values, vectors = zip(*map(torch.linalg.eigh, matrices.split(_MOST_EIGH)), strict=True)
    return torch.cat(values), torch.cat(vectors)


def scaled_spectrum(matrix: Tensor) -> Spectrum:
    """Eigenvalues (zeros exact and first), eigenvectors, and the scale that gave unit columns."""
    scale = reciprocal(diagonal(matrix).sqrt())
    unit = matrix * scale[:, :, None] * scale[:, None, :]
    diagonal(unit).fill_(1.0)
    values, vectors = eigh(unit)
    return values * (values > _ZERO_EIGENVALUE * values[:, -1:]), vectors, scale


def without_rounding(singular: Tensor) -> Tensor:
    """Falling singular values [B, k], with zeros exact."""
    return singular * (singular > _ZERO_SINGULAR_VALUE * singular[:, :1])


def column_spectrum(columns: Tensor) -> Spectrum:
    """`scaled_spectrum` of the Gram matrix of columns [B, k, n], with twice the digits."""
    scale = reciprocal(torch.linalg.vector_norm(columns, dim=-1))
    unit = torch.cat([columns * scale[:, :, None], torch.diag_embed((scale == 0).double())], -1)
    vectors, singular, _ = torch.linalg.svd(unit, full_matrices=False)
    return without_rounding(singular).flip(-1) ** 2, vectors.flip(-1), scale


def null_vectors(values: Tensor, vectors: Tensor) -> Tensor:
    """[B, P, r]: those of a spectrum, then zeros to fill up."""
    null = values == 0
    most = int(null.sum(-1).max())
    return vectors[:, :, :most] * null[:, None, :most]


def in_original_units(basis: Tensor, scale: Tensor) -> Tensor:
    """An orthonormal basis for columns of length 1 as one for the columns themselves."""
    # Rounding noise in a column that takes no part would grow with that column's units.
    involved = basis.square().sum(-1, keepdim=True) > 1e-14
    used = basis.any(1, keepdim=True)
    return torch.linalg.qr(basis * involved * scale[:, :, None]).Q * used * involved


def null_projector(values: Tensor, vectors: Tensor, scale: Tensor) -> Tensor:
    """From `scaled_spectrum`: the projector, in the original units, onto the null space."""
    basis = in_original_units(null_vectors(values, vectors), scale)
    return basis @ basis.mT


def solve_regular(matrix: Tensor, right: Tensor) -> Tensor:
    """The x [B, P, M] that solves a system which is regular but for its zero columns."""
    lower = torch.linalg.cholesky(matrix + torch.diag_embed(diagonal(matrix) == 0))
    return torch.cholesky_solve(right, lower)


def least_norm_fit(columns: Tensor, targets: Tensor) -> Tensor:
    """[B, k, M]: the shortest best fit of each target [B, M, n] by columns [B, k, n]."""
    scale = reciprocal(torch.linalg.vector_norm(columns, dim=-1))[:, :, None]
    left, singular, right = torch.linalg.svd(columns * scale, full_matrices=False)
    fit = (left * scale) @ (right @ targets.mT * reciprocal(without_rounding(singular))[:, :, None])
    return fit - null_projector(*column_spectrum(columns)) @ fit
