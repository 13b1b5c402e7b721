"""Ridge with one strength for all terms: by Cholesky for a few, by eigenvalues for a path."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.gap import Solution, allowed_gap
from duckreg.solvers.graded import separate
from duckreg.solvers.least_squares import exact_triangle
from duckreg.solvers.linalg import (
    column_spectrum,
    exceeds,
    null_projector,
    scaled_spectrum,
    shifted_factor,
    solve_factored,
    solve_shifted,
    solve_triangular,
    without_rounding,
)
from duckreg.solvers.loss import ROUNDING, Gram, Loss, Observations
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

# Singular vectors lose the digits that the scales span, and each step regains the rest.
_REFINEMENTS = 2

# With this many terms, a problem repays being taken alone, as rows.
MANY_TERMS = 64


def ridge_path(loss: Loss, l2: Tensor, advance: Callable[[int], None]) -> Solution:
    """The fits at strengths [B, K] above zero."""
    w, gap = _solve(loss, l2, advance)
    return Solution(w, gap, _allowed(loss, l2, w))


def _allowed(loss: Loss, l2: Tensor, w: Tensor) -> Tensor:
    return allowed_gap(torch.linalg.vecdot(w, w).mul_(l2 / 2), loss.reach(w))


def _solve(loss: Loss, l2: Tensor, advance: Callable[[int], None]) -> tuple[Tensor, Tensor]:
    if isinstance(loss, Observations):
        return _by_rows(loss, l2) or _graded(loss, l2, advance)
    assert isinstance(loss, Gram)
    by_cholesky = _each_strength if isinstance(loss, SharedGram) else _by_cholesky
    if l2.shape[1] == 1:
        return by_cholesky(loss, l2)
    if l2.shape[1] > _FEW:
        values, vectors = torch.linalg.eigh(loss.xx)
        vectors = vectors.squeeze(0)  # so that shared ones are not copied for each problem
        w = (loss.xy @ vectors / (values[:, None] + l2[:, :, None])) @ vectors.mT
        w *= loss.squares[:, None, :-1] > 0
        gap, sound = _checked_gap(loss, l2, w)
        # Eigenvalues are only as accurate as the largest, which badly scaled columns make huge.
        redo = (values[:, :1] + l2 < _EASY * values[:, -1:]) | ~sound
        if loss.terms >= MANY_TERMS and not isinstance(loss, SharedGram):
            for b in (redo.sum(1) > _FEW).nonzero():
                again = redo[b[0]].nonzero()[:, 0]
                found = _graded(loss.rows(b), l2[b][:, again], advance)
                w[b, again], gap[b, again], redo[b] = found[0][0], found[1][0], False
        steps = redo.any(0).nonzero()[:, 0].tolist()
    else:
        w, gap = l2.new_empty((*l2.shape, loss.terms)), torch.empty_like(l2)
        steps = list(range(l2.shape[1]))
    advance(len(l2) * (l2.shape[1] - len(steps)))
    for k in steps:
        w[:, k : k + 1], gap[:, k : k + 1] = by_cholesky(loss, l2[:, k : k + 1])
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
    w, gap = loss.zeros()[:, None], torch.empty_like(l2)
    for strength in l2.unique():
        alike = (l2[:, 0] == strength).nonzero()[:, 0]
        w[alike], gap[alike] = _by_cholesky(loss.subset(alike), l2[alike])  # type: ignore[arg-type]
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


def _graded(
    loss: Observations, l2: Tensor, advance: Callable[[int], None]
) -> tuple[Tensor, Tensor]:
    """One problem, whatever its scales: Cholesky factors do not mind those."""
    basis, rows = separate(loss)
    gram, steps = Gram.of(rows), list(range(l2.shape[1]))
    if len(steps) > _FEW and exceeds(gram.xx, _EASY, l2.amin(1, keepdim=True)):
        w, gap, sound = _by_singular_vectors(rows, gram, l2)
        steps = (~sound[0]).nonzero()[:, 0].tolist()
    else:
        w, gap = l2.new_empty((*l2.shape, gram.terms)), torch.empty_like(l2)
    for k in steps:
        w[:, k : k + 1], gap[:, k : k + 1] = _by_cholesky(gram, l2[:, k : k + 1])
        advance(0)
    return (w @ basis).mul_(loss.squares[:, None, :-1] > 0), gap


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


def spectrum_ends(loss: Loss, rank: Tensor, few_rows: Tensor) -> tuple[Tensor, Tensor]:
    """[B] each: bounds on the largest and on the least non-zero eigenvalue of X'X.

    `rank` [B] is the most that there can be. If fewer are clear, rounding may hide or feign some.
    `few_rows` [B] marks the problems that have fewer rows than terms.
    """
    if isinstance(loss, SharedGram):
        largest, least = spectrum_ends(loss.first(), rank[:1], few_rows[:1])
        return largest.expand(len(rank)), least.expand(len(rank))
    if isinstance(loss, Observations):
        return _ends_by_rows(loss, rank)
    assert isinstance(loss, Gram)
    # These might have come as rows, and must get the same answer.
    wide = (few_rows & (loss.terms >= MANY_TERMS)).nonzero()[:, 0]
    if len(wide) == len(rank):
        return _ends_by_rows(loss.rows(wide), rank)
    squares, values = loss.squares[:, :-1], scaled_spectrum(loss.xx)[0]
    largest = (values[:, -1] * squares.amax(-1)).minimum(squares.sum(-1))
    hard = ((values > _NEVER_ALIASED).sum(-1) - (squares == 0).sum(-1) < rank).nonzero()[:, 0]
    if len(hard):
        values[hard] = column_spectrum(loss.rows(hard).x)[0]
    least = _least(values) * _least(squares)
    if len(wide):
        largest[wide], least[wide] = _ends_by_rows(loss.rows(wide), rank[wide])
    return largest, least


def _ends_by_rows(loss: Observations, rank: Tensor) -> tuple[Tensor, Tensor]:
    values = torch.linalg.eigvalsh(loss.row_products)
    values *= values > _EASY * values[:, -1:]
    if (values.count_nonzero(-1) < rank).any():
        values = without_rounding(torch.linalg.svdvals(loss.x)) ** 2
    # What rounding hides may belong to the term on the smallest scale.
    hidden = _least(loss.squares[:, :-1]).masked_fill_(values.count_nonzero(-1) >= rank, torch.inf)
    return values.amax(-1), _least(values).minimum(hidden)


def _least(values: Tensor) -> Tensor:
    return values.masked_fill(values == 0, torch.inf).amin(-1)
