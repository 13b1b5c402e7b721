"""A loss and a penalty's shape, solved at any strengths by whichever solver suits them."""

import math

import torch
from torch import Tensor

from duckreg.solvers.active_set import RESOLUTION
from duckreg.solvers.gap import Solution
from duckreg.solvers.linalg import reciprocal
from duckreg.solvers.loss import Loss
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.ridge import quick_errors, ridge_path
from duckreg.solvers.sparse import Advance, signed_least_squares, sparse_path
from duckreg.solvers.spectrum import spectrum_ends

# With more terms than rows a cold start is slow, so it is approached in steps of this ratio.
_APPROACH = 0.6


class Problem:
    def __init__(
        self, loss: Loss, weights: Penalty, free: Tensor | None, l1_ratio: float, even: bool = False
    ) -> None:
        """`weights` holds each term's factors [1 or B, P], which are 1 if `even`.

        `free` lists the terms with none.
        """
        if free is not None and weights.signs is not None:
            free = free[weights.signs[free] == 0]  # only these have a best value in closed form
        self._ratio, self._free = l1_ratio, free if free is not None and len(free) else None
        self._smooth = l1_ratio == 0 and weights.signs is None
        self._scale = None
        if self._free is not None:
            loss, self._free_fit = loss.eliminate(self._free)
        if self._smooth and not even:
            self._scale = reciprocal(weights.l2.sqrt())
            loss = loss.rescaled(self._scale)
        self._loss, self._weights = loss, weights

    def path(
        self,
        strength: Tensor,
        advance: Advance,
        underdetermined: bool = False,
        start: Tensor | None = None,
    ) -> Solution:
        """The fits at positive, falling strengths [B, K]. `start` [B, P] is near the first."""
        # A penalty already holds back what is only rounding, and beside an outlier it may be real.
        loss = self._loss.literal()
        if self._smooth:
            found = ridge_path(loss, strength, advance)
        else:
            count = strength.shape[1]
            if underdetermined and self._ratio > 0:
                strength = self._approached(strength)
            l1, l2 = strength * self._ratio, strength * (1 - self._ratio)
            found = sparse_path(loss, self._weights, l1, l2, advance, l1.shape[1] - count, start)
        w = found.w
        if self._scale is not None:
            w = w * self._scale[:, None]
        if self._free is not None:
            fit = self._free_fit
            w[:, :, self._free] = fit[:, None, :, -1] - w @ fit[:, :, :-1].mT
        return found._replace(w=w)

    def quick_errors(self, held_out: Loss, strength: Tensor) -> Tensor | None:
        """[B, K]: the errors of `path` on other rows, if they can be had without it."""
        if not self._smooth or self._free is not None:
            return None
        held_out = held_out if self._scale is None else held_out.rescaled(self._scale)
        return quick_errors(self._loss, held_out, strength)

    def _approached(self, strength: Tensor) -> Tensor:
        first = strength[:, :1]
        rise = (self.zeroing_strength()[:, None] / first).clamp(min=1.0)
        steps = min(40, int(math.log(float(rise.max())) / -math.log(_APPROACH)))
        powers = torch.arange(steps, 0, -1, dtype=first.dtype, device=first.device) / (steps + 1)
        return torch.cat([first * rise**powers, strength], 1)

    def zeroing_strength(self) -> Tensor:
        """[B]: the least strength at which every penalised term is zero."""
        loss, weights = self._loss, self._weights
        w = loss.zeros()[:, None]
        if weights.signs is not None and (free := (weights.l1 == 0) & (weights.signs != 0)).any():
            w = signed_least_squares(loss.rescaled(free.double()), weights.signs).w
        pull = weights.pull(loss.descent(w)[:, 0])
        # Rounded up, so that the solver's own error leaves no term that just gets in.
        noise = RESOLUTION * loss.reach(w) * weights.total(loss.squares[:, :-1]).sqrt()
        pull += noise * (pull > 0)
        return (pull * reciprocal(weights.l1)).amax(-1) / self._ratio

    def spectrum(self, rank: Tensor, few_rows: Tensor) -> tuple[Tensor, Tensor]:
        """[B] each: the largest and least strengths at which ridge halves some direction."""
        loss = self._loss
        if not self._smooth:
            loss = loss.rescaled(reciprocal(self._weights.l2.sqrt()))
        return spectrum_ends(loss, rank, few_rows)

    def faintest_strength(self, residual: Tensor) -> Tensor:
        """[B]: the strength above which the term on the smallest scale cannot matter.

        `residual` [B, 1] is the length of what is left for it to explain.
        """
        loss, weights = self._loss, self._weights
        if self._ratio == 0:
            each = loss.squares[:, :-1] * (1.0 if self._smooth else reciprocal(weights.l2))
        else:
            each = loss.lengths[:, :-1] * residual * reciprocal(weights.l1) / self._ratio
        return each.masked_fill(each == 0, torch.inf).amin(-1).nan_to_num(posinf=1.0)
