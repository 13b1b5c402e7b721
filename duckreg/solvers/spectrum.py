"""The range of strengths over which ridge has an effect."""

import torch
from torch import Tensor

from duckreg.solvers.graded import MANY_TERMS
from duckreg.solvers.linalg import column_spectrum, scaled_spectrum, without_rounding
from duckreg.solvers.loss import Gram, Loss, Observations
from duckreg.solvers.shared import SharedGram

# A scaled eigenvalue below this may be only the rounding of narrow floats.
_NEVER_ALIASED = 1e-6

# An eigenvalue has about nine digits while it is above this share of the largest.
_CLEAR = 1e-7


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
    values *= values > _CLEAR * values[:, -1:]
    if (values.count_nonzero(-1) < rank).any():
        values = without_rounding(torch.linalg.svdvals(loss.x)) ** 2
    # What rounding hides may belong to the term on the smallest scale.
    hidden = _least(loss.squares[:, :-1]).masked_fill_(values.count_nonzero(-1) >= rank, torch.inf)
    return values.amax(-1), _least(values).minimum(hidden)


def _least(values: Tensor) -> Tensor:
    return values.masked_fill(values == 0, torch.inf).amin(-1)
