"""Ridge with one strength for all terms: by Cholesky for a few, by eigenvalues for a path."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.gap import Solution, allowed_gap
from duckreg.solvers.least_squares import exact_triangle
from duckreg.solvers.linalg import (
    column_spectrum,
    diagonal,
    exceeds,
    null_projector,
    scaled_spectrum,
    solve_factored,
    solve_triangular,
    without_rounding,
)
from duckreg.solvers.loss import Gram, Loss, Observations
from duckreg.solvers.shared import SharedGram

# Doubles solve a system to about nine digits while its eigenvalues span less than this.
_EASY = 1e-7

# Where no more than this share survives a cancellation, they need no check.
_PLAIN = 1e-3

# A term is optimal when its residual is under this share of its column's length times y's.
_STATIONARY = 1e-11

# A scaled eigenvalue below this may be only the rounding of narrow floats.
_NEVER_ALIASED = 1e-6

# An eigendecomposition costs about as much as this many Cholesky factors.
_FEW = 8


def ridge_path(loss: Loss, l2: Tensor, advance: Callable[[int], None]) -> Solution:
    """The fits at strengths [B, K] above zero."""
    w, gap = _solve(loss, l2, advance)
    return Solution(w, gap, _allowed(loss, l2, w))


def _allowed(loss: Loss, l2: Tensor, w: Tensor) -> Tensor:
    return allowed_gap(torch.linalg.vecdot(w, w).mul_(l2 / 2), loss.reach(w))


def _solve(loss: Loss, l2: Tensor, advance: Callable[[int], None]) -> tuple[Tensor, Tensor]:
    if isinstance(loss, Observations):
        return _wide(loss, l2)
    assert isinstance(loss, Gram)
    by_cholesky = _each_strength if isinstance(loss, SharedGram) else _by_cholesky
    if l2.shape[1] == 1:
        w, gap = by_cholesky(loss, l2)
        return w.unsqueeze(1), gap.unsqueeze(1)
    if l2.shape[1] > _FEW:
        values, vectors = torch.linalg.eigh(loss.xx)
        vectors = vectors.squeeze(0)  # so that shared ones are not copied for each problem
        w = (loss.xy @ vectors / (values[:, None] + l2[:, :, None])) @ vectors.mT
        w *= loss.squares[:, None, :-1] > 0
        gap, sound = _checked_gap(loss, l2, w)
        # Eigenvalues are only as accurate as the largest, which badly scaled columns make huge.
        redo = (values[:, :1] + l2 < _EASY * values[:, -1:]) | ~sound
        steps = redo.any(0).nonzero()[:, 0].tolist()
    else:
        w, gap = l2.new_empty((*l2.shape, loss.terms)), torch.empty_like(l2)
        steps = list(range(l2.shape[1]))
    advance(len(l2) * (l2.shape[1] - len(steps)))
    for k in steps:
        w[:, k], gap[:, k] = by_cholesky(loss, l2[:, k : k + 1])
        advance(len(l2))
    return w, gap


def _gap(loss: Loss, l2: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The gap, and the residual of the optimality conditions that it comes from."""
    residual = torch.addcmul(loss.descent(w), l2.unsqueeze(2), w, value=-1)
    return torch.linalg.vecdot(residual, residual) / (l2 + l2), residual


def _checked_gap(loss: Loss, l2: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The gap, and whether it is small and each term is optimal on its own column's scale."""
    gap, residual = _gap(loss, l2, w)
    bar = _STATIONARY * loss.lengths[:, None, :-1] * loss.lengths[:, None, -1:]
    return gap, (gap <= _allowed(loss, l2, w)) & (residual.abs() <= bar).all(-1)


def _each_strength(loss: Gram, l2: Tensor) -> tuple[Tensor, Tensor]:
    """Problems that share their terms and their strength share a factor."""
    w, gap = loss.zeros(), torch.empty_like(l2[:, 0])
    for strength in l2.unique():
        alike = (l2[:, 0] == strength).nonzero()[:, 0]
        w[alike], gap[alike] = _by_cholesky(loss.subset(alike), l2[alike])  # type: ignore[arg-type]
    return w, gap


def _by_cholesky(loss: Gram, l2: Tensor) -> tuple[Tensor, Tensor]:
    matrix = loss.xx.clone()
    diagonal(matrix).add_(l2[: matrix.shape[0]])
    lower = torch.linalg.cholesky_ex(matrix).L
    w = solve_factored(lower, loss.xy.squeeze(1))
    gap, residual = _gap(loss, l2, w.unsqueeze(1))
    gap = gap.squeeze(1)
    if (loss.squares.narrow(1, 0, loss.terms) * _EASY < l2).all():
        return w, gap
    # A tiny strength makes the first gap loose; at the best dual point it is Newton's decrement.
    gap = gap.minimum(solve_triangular(lower, residual[:, 0]).square().sum(-1) / 2)
    sound = exceeds(matrix, _EASY) & (gap <= _allowed(loss, l2, w[:, None])[:, 0])
    hard = (~sound).nonzero()[:, 0]
    if len(hard):
        ridge = l2[hard].expand(-1, loss.terms)
        exact = exact_triangle(loss, hard, ridge > 0, ridge)
        w[hard] = exact.coefficients()
        misfit = exact.projected - (w[hard, None] @ exact.lower.squeeze(0))[:, 0]
        gap[hard] = misfit.square().sum(-1) / 2
        # A strength below even this factor's rounding leaves ties, which go to the least length.
        tied = hard[(~exact.estimated & (loss.squares[hard, :-1] > 0)).any(-1)]
        if len(tied):
            null = null_projector(*column_spectrum(loss.term_rows(tied)))
            w[tied] -= (w[tied, None] @ null.squeeze(0))[:, 0]
    return w, gap


def quick_errors(training: Loss, held_out: Loss, l2: Tensor) -> Tensor | None:
    """[B, K]: the held-out squared errors, for shared terms on which doubles are clearly enough.

    In the basis of the eigenvectors this takes one product for each fit, in place of four.
    """
    if not (isinstance(training, SharedGram) and isinstance(held_out, SharedGram)):
        return None
    values, vectors = torch.linalg.eigh(training.xx[0])
    if values[0] + l2.min() < _PLAIN * values[-1]:
        return None
    pulls, held_pulls = training.xy[:, 0] @ vectors, held_out.xy[:, 0] @ vectors
    held, total = vectors.T @ held_out.xx[0] @ vectors, held_out.squares[:, -1]
    errors = torch.empty_like(l2)
    for k in range(l2.shape[1]):
        w = pulls / (values + l2[:, k, None])
        errors[:, k] = total + torch.linalg.vecdot(w, torch.addmm(held_pulls, w, held, beta=-2))
    return errors if (errors >= _PLAIN * total[:, None]).all() else None


def _wide(loss: Observations, l2: Tensor) -> tuple[Tensor, Tensor]:
    """Through the rows' own Gram matrix or, where that would lose digits, through QR."""
    values, vectors = torch.linalg.eigh(loss.x.mT @ loss.x)
    # Centring leaves one zero eigenvalue, in a direction that y has no part in.
    if (values[:, :2].amax(-1, keepdim=True).clamp(min=0) + l2 > _EASY * values[:, -1:]).all():
        dual = loss.y @ vectors / (values[:, None].clamp(min=0) + l2[:, :, None])
        w = loss.correlate(dual @ vectors.mT)
        gap, sound = _checked_gap(loss, l2, w)
        if sound.all():
            return w, gap
    # Householder steps keep small columns accurate if the large ones come first.
    order = loss.squares[0, :-1].argsort(descending=True)
    basis, upper = torch.linalg.qr(loss.x[:, order])
    w, gap = l2.new_empty((*l2.shape, loss.terms)), torch.empty_like(l2)
    identity = torch.eye(upper.shape[1], dtype=l2.dtype, device=l2.device)
    right = torch.nn.functional.pad(loss.y[0].mT, (0, 0, 0, len(identity)))
    for k in range(l2.shape[1]):
        rotation, factor = torch.linalg.qr(torch.cat([upper[0].mT, identity * l2[0, k].sqrt()]))
        projected = rotation.mT @ right
        reduced = torch.linalg.solve_triangular(factor, projected, upper=True)
        w[0, k, order] = (basis[0] @ reduced)[:, 0]
        gap[0, k] = (projected - factor @ reduced).square().sum() / 2
    return w * (loss.squares[:, None, :-1] > 0), gap


def spectrum_ends(loss: Loss, rank: Tensor) -> tuple[Tensor, Tensor]:
    """[B] each: bounds on the largest and on the least non-zero eigenvalue of X'X.

    `rank` [B] is the most that there can be. If fewer are clear, rounding may hide or feign some.
    """
    if isinstance(loss, SharedGram):
        largest, least = spectrum_ends(loss.first(), rank[:1])
        return largest.expand(len(rank)), least.expand(len(rank))
    squares = loss.squares[:, :-1]
    if isinstance(loss, Observations):
        values = torch.linalg.eigvalsh(loss.x.mT @ loss.x)
        values *= values > 1e-13 * values[:, -1:]
        if values.count_nonzero() < rank:
            values = without_rounding(torch.linalg.svdvals(loss.x)) ** 2
        return values.amax(-1), _least(values)
    assert isinstance(loss, Gram)
    values = scaled_spectrum(loss.xx)[0]
    largest = (values[:, -1] * squares.amax(-1)).minimum(squares.sum(-1))
    hard = ((values > _NEVER_ALIASED).sum(-1) - (squares == 0).sum(-1) < rank).nonzero()[:, 0]
    if len(hard):
        values[hard] = column_spectrum(loss.rows(hard).x)[0]
    return largest, _least(values) * _least(squares)


def _least(values: Tensor) -> Tensor:
    return values.masked_fill(values == 0, torch.inf).amin(-1)
