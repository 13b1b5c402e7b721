"""The penalty Σ l1_g ‖w_g‖ + ½ Σ l2_j w_j². Every term carries its group's value."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Penalty:
    l1: Tensor  # [..., P]
    l2: Tensor
    group: Tensor | None  # [P], each below P; None if every term stands alone
    signs: Tensor | None = (
        None  # [P]: 1 or -1 for a term that keeps that sign, else 0. Not in groups
    )

    def total(self, values: Tensor) -> Tensor:
        """For each term, the sum over its group."""
        if self.group is None:
            return values
        index, sums = self.group.expand_as(values), torch.zeros_like(values)
        if values.is_cpu:
            sums.scatter_add_(-1, index, values)
        else:  # there `scatter_add_` adds in no fixed order, and this sorts first
            sums.movedim(-1, 0).index_put_((self.group,), values.movedim(-1, 0), accumulate=True)
        return sums.gather(-1, index)

    def norm(self, values: Tensor) -> Tensor:
        return values.abs() if self.group is None else self.total(values * values).sqrt_()

    def pull(self, descent: Tensor) -> Tensor:
        """How hard the loss pulls a group away from zero, in the directions that are allowed."""
        return self.norm(descent) if self.signs is None else self.lean(descent).clamp_(min=0)

    def lean(self, descent: Tensor) -> Tensor:
        """As `pull`, but negative for a term that the loss presses against its sign's limit."""
        if self.signs is None:
            return self.norm(descent)
        return torch.where(self.signs == 0, descent.abs(), descent * self.signs)

    def at_corners(self, terms: Tensor) -> Tensor:
        """Those of the marked terms that cannot pass smoothly through zero."""
        return terms if self.signs is None else terms & ((self.signs != 0) | (self.l1 > 0))

    def feasible(self, w: Tensor) -> Tensor:
        """With 0 for a coefficient of the wrong sign."""
        return w if self.signs is None else w.masked_fill(w * self.signs < 0, 0.0)

    def sum_groups(self, values: Tensor) -> Tensor:
        """The sum over groups of a value that each of their terms repeats."""
        if self.group is not None:
            values = values / self.total(torch.ones_like(self.group))
        return values.sum(-1)

    def value(self, w: Tensor) -> Tensor:
        return self.sum_groups(self.l1 * self.norm(w)) + 0.5 * (self.l2 * w * w).sum(-1)

    def scaled(self, l1: Tensor, l2: Tensor) -> "Penalty":
        """Weights [B, P] times strengths [B, K]."""
        l1, l2 = self.l1.unsqueeze(1) * l1.unsqueeze(2), self.l2.unsqueeze(1) * l2.unsqueeze(2)
        return Penalty(l1, l2, self.group, self.signs)

    def __getitem__(self, index: object) -> "Penalty":
        return Penalty(self.l1[index], self.l2[index], self.group, self.signs)  # type: ignore[index]

    def restricted(self, index: Tensor) -> "Penalty":
        """Only the terms index[k], which must be whole groups."""
        group = None if self.group is None else self.group[index].unique(return_inverse=True)[1]
        signs = None if self.signs is None else self.signs[index]
        return Penalty(self.l1[..., index], self.l2[..., index], group, signs)
