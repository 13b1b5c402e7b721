"""Ridge with one strength for all terms: by Cholesky for a few, by eigenvalues for a path."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.gap import TOLERANCE, Solution, allowed_gap
from duckreg.solvers.graded import MANY_TERMS, Separated
from duckreg.solvers.least_squares import exact_triangle
from duckreg.solvers.linalg import (
    EPSILON,
    column_spectrum,
    eigh,
    exceeds,
    null_projector,
    shifted_factor,
    solve_factored,
    solve_shifted,
    solve_triangular,
)
from duckreg.solvers.loss import ROUNDING, Gram, Loss, Observations
from duckreg.solvers.shared import SharedGram

Advance = Callable[[int], None]

# Doubles solve a system to about nine digits while its eigenvalues span less than this.
_EASY = 1e-7

# Where no more than this share survives a cancellation, they need no check.
_PLAIN = 1e-3

# A term is optimal when its residual is under this share of its column's length times y's.
_STATIONARY = 1e-11

# An eigendecomposition costs about as much as this many Cholesky factors.
_FEW = 8

# Singular vectors lose the digits that the scales span, and each step regains the rest.
_REFINEMENTS = 2


def ridge_path(loss: Loss, l2: Tensor, advance: Advance) -> Solution:
    """The fits at strengths [B, K] above zero."""
    w, gap = _solve(loss, l2, advance)
    share = torch.linalg.vecdot(w, w).mul_(l2)  # what rounding adds to this is seldom needed
    easily = torch.le(gap, share.mul_(TOLERANCE / 2)).all()
    return Solution(w, gap, share if easily else _allowed(loss, l2, w))


def _allowed(loss: Loss, l2: Tensor, w: Tensor) -> Tensor:
    return allowed_gap(torch.linalg.vecdot(w, w).mul_(l2 / 2), loss.reach(w))


def _solve(loss: Loss, l2: Tensor, advance: Advance) -> tuple[Tensor, Tensor]:
    if isinstance(loss, Observations):
        if (found := _by_rows(loss, l2)) is not None:
            return found
        w, gap = _graded(loss, l2, advance)
        if loss.summed is None or not (redo := _shaken(loss, l2, w, advance)).any():
            return w, gap
        loss = loss.summed().literal()
    elif l2.shape[1] == 1:
        return _one_step(loss, l2)
    elif l2.shape[1] > _FEW:
        w, gap, redo = _by_eigenvectors(loss, l2, advance)
    else:
        w, gap, redo = l2.new_empty((*l2.shape, loss.terms)), torch.empty_like(l2), l2 > 0
    steps = redo.any(0).nonzero()[:, 0].tolist()
    advance(len(l2) * (l2.shape[1] - len(steps)))
    for k in steps:
        w[:, k : k + 1], gap[:, k : k + 1] = _one_step(loss, l2[:, k : k + 1])
        advance(len(l2))
    return w, gap


def _by_eigenvectors(loss: Loss, l2: Tensor, advance: Advance) -> tuple[Tensor, Tensor, Tensor]:
    """The fits, their gaps, and which must be done again."""
    assert isinstance(loss, Gram)
    values, vectors = eigh(loss.xx)
    vectors = vectors.squeeze(0)  # so that shared ones are not copied for each problem
    w = (loss.xy @ vectors / (values[:, None] + l2[:, :, None])) @ vectors.mT
    w *= loss.squares[:, None, :-1] > 0
    gap, sound = _checked_gap(loss, l2, w)
    # Eigenvalues are only as accurate as the largest, which badly scaled columns make huge.
    redo = (values[:, :1] + l2 < _EASY * values[:, -1:]) | ~sound
    if loss.terms >= MANY_TERMS and not isinstance(loss, SharedGram):
        for b in (redo.sum(1) > _FEW).nonzero():
            steps = redo[b[0]].nonzero()[:, 0]
            rows, own = loss.rows(b), l2[b][:, steps]
            found, gaps = _graded(rows, own, advance)
            w[b, steps], gap[b, steps] = found[0], gaps[0]
            redo[b, steps] = _shaken(rows, own, found, advance)[0]
    return w, gap, redo


def _gap(loss: Loss, l2: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The gap, and the residual of the optimality conditions that it comes from."""
    residual = torch.addcmul(loss.descent(w), l2.unsqueeze(2), w, value=-1)
    return torch.linalg.vecdot(residual, residual) / (l2 + l2), residual


def _checked_gap(loss: Loss, l2: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The gap, and whether it is small and each term is optimal on its own column's scale."""
    gap, residual = _gap(loss, l2, w)
    bar = _STATIONARY * loss.lengths[:, None, :-1] * loss.lengths[:, None, -1:]
    return gap, (gap <= _allowed(loss, l2, w)) & (residual.abs() <= bar).all(-1)


def _one_step(loss: Loss, l2: Tensor) -> tuple[Tensor, Tensor]:
    """Problems that share their terms and their strength share a factor."""
    if not isinstance(loss, SharedGram):
        assert isinstance(loss, Gram)
        return _by_cholesky(loss, l2)
    w, gap = loss.zeros()[:, None], torch.empty_like(l2)
    for strength in l2.unique():
        alike = (l2[:, 0] == strength).nonzero()[:, 0]
        w[alike], gap[alike] = _by_cholesky(loss.subset(alike), l2[alike])
    return w, gap


def _by_cholesky(loss: Gram, l2: Tensor) -> tuple[Tensor, Tensor]:
    """At one strength for each problem."""
    if (loss.squares.narrow(1, 0, loss.terms) < l2 / _EASY).all():
        w = solve_shifted(loss.xx, l2, loss.xy)
        return w, _gap(loss, l2, w)[0]
    added = l2[: len(loss.xx)]
    sound, lower = exceeds(loss.xx, _EASY, added), shifted_factor(loss.xx, added)
    w = solve_factored(lower, loss.xy[:, 0])
    gap, residual = _gap(loss, l2, w[:, None])
    # A tiny strength makes the first gap loose; at the best dual point it is Newton's decrement.
    gap = gap[:, 0].minimum(solve_triangular(lower, residual[:, 0]).square().sum(-1) / 2)
    sound = sound & (gap <= _allowed(loss, l2, w[:, None])[:, 0])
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
    return w[:, None], gap[:, None]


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


def _far_apart(loss: Observations, l2: Tensor) -> bool:
    """Whether the terms' scales alone show that the rows' Gram matrix would lose digits."""
    squares, rows = loss.squares[0, :-1], loss.matrix.shape[2]
    floor = _EASY * squares.max() - l2.min()
    if floor <= 0:
        return False
    return bool(squares.sort(descending=True).values[max(rows - 2, 0) :].sum() < floor)


def _by_rows(loss: Observations, l2: Tensor) -> tuple[Tensor, Tensor] | None:
    """Through the rows' own Gram matrix, unless that would lose digits."""
    if _far_apart(loss, l2):
        return None
    products = loss.row_products
    if l2.shape[1] <= _FEW and (l2 > _EASY * torch.linalg.matrix_norm(products)).all():
        dual = torch.cat([solve_shifted(products, each, loss.y) for each in l2.split(1, 1)], 1)
    else:
        values, vectors = torch.linalg.eigh(products)
        # Centring leaves one zero eigenvalue, in a direction that y has no part in.
        least = values[:, :2].amax(-1, keepdim=True).clamp(min=0)
        if not (least + l2 > _EASY * values[:, -1:]).all():
            return None
        dual = loss.y @ vectors / (values[:, None].clamp(min=0) + l2[:, :, None]) @ vectors.mT
    w = loss.correlate(dual)
    gap, sound = _checked_gap(loss, l2, w)
    return (w, gap) if sound.all() else None


def _graded(loss: Observations, l2: Tensor, advance: Advance) -> tuple[Tensor, Tensor]:
    """One problem, whatever its scales: Cholesky factors do not mind those."""
    separated = Separated(loss)
    gram, steps = Gram.of(separated.loss), list(range(l2.shape[1]))
    if len(steps) > _FEW and exceeds(gram.xx, _EASY, l2.amin(1, keepdim=True)):
        w, gap, sound = _by_singular_vectors(separated.loss, gram, l2)
        steps = (~sound[0]).nonzero()[:, 0].tolist()
    else:
        w, gap = l2.new_empty((*l2.shape, gram.terms)), torch.empty_like(l2)
    for k in steps:
        w[:, k : k + 1], gap[:, k : k + 1] = _by_cholesky(gram, l2[:, k : k + 1])
        advance(0)
    return separated.original(w).mul_(loss.squares[:, None, :-1] > 0), gap


def _shaken(loss: Observations, l2: Tensor, w: Tensor, advance: Advance) -> Tensor:
    """[1, K]: which fits lose too many digits to a change in the last digit of the rows.

    Large terms that are collinear do so beside small ones.
    """
    places = torch.arange(loss.matrix.numel(), dtype=w.dtype, device=w.device)
    jolt = places.square_().sin_().view(loss.matrix.shape)
    nearby = Observations(loss.matrix.addcmul(loss.matrix, jolt, value=EPSILON))
    other, _ = _graded(nearby, l2, advance)
    moved, size = ((part * loss.lengths[:, None, :-1]).abs().amax(-1) for part in (other - w, w))
    return moved * _EASY > EPSILON * size


def _by_singular_vectors(rows: Observations, gram: Gram, l2: Tensor) -> tuple[Tensor, ...]:
    """The fits, their gaps, and which are as good as Cholesky's, for terms far from collinear."""
    vectors, singular, _ = torch.linalg.svd(rows.x)
    strength = l2[:, :, None]
    values = singular[:, None] ** 2 + strength
    w, residual = torch.zeros_like(values), gram.xy
    for _ in range(_REFINEMENTS):
        w += residual @ vectors / values @ vectors.mT
        gap, residual = _gap(gram, l2, w)
    noise = (ROUNDING * gram.reach(w))[:, :, None] * gram.lengths[:, None, :-1]
    scaled = (residual.square() / (gram.squares[:, None, :-1] + strength)).sum(-1)
    gap = gap.minimum(scaled / (2 * _EASY))
    sound = (residual.abs() <= noise).all(-1) & (gap <= _allowed(gram, l2, w))
    return w, gap, sound
