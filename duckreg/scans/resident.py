"""Sums that stay on the GPU that made them, so that the solver needs no upload of them.

They are a copy. The host's sums stay whole: the conditioning check and the exact route read those,
and a job whose GPU fails goes on from them.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

Values = TypeVar("Values", np.ndarray, Tensor)


def _exact_sum(a: Values, b: Values) -> tuple[Values, Values]:
    """The rounded sum and its error."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


class Resident(NamedTuple):
    """The products of some rows' block columns. They have passed the conditioning check."""

    high: Tensor  # [width, width]
    low: Tensor
    shift: np.ndarray
    kept: int

    def plus(self, earlier: "Resident") -> "Resident":
        """Both must have the same shift."""
        high, error = _exact_sum(self.high, earlier.high)
        return Resident(high, error + self.low + earlier.low, self.shift, self.kept + earlier.kept)


def project(
    cells: Sequence[Sequence[Resident]],
    shifts: np.ndarray,
    pick: np.ndarray,
    moves: np.ndarray,
    units: np.ndarray,
) -> Tensor:
    """As `Sums.project`, for cells that are each the total of some residents.

    Doubles are enough, since the check has bounded what centring can cancel.
    """
    parts = [(b, part) for b, cell in enumerate(cells) for part in cell]
    owners, like = [b for b, _ in parts], parts[0][1].high
    own_shifts = np.array([part.shift for _, part in parts])
    apart, error = np.nan_to_num(_exact_sum(own_shifts[:, pick], -shifts[owners][:, pick]))
    own_moves = like.new_tensor(apart + moves[owners] + error)
    picked, scale = torch.from_numpy(pick).to(like.device), like.new_tensor(units)
    out = like.new_zeros((len(cells), len(pick), len(pick)))
    for (b, part), move in zip(parts, own_moves, strict=True):
        products = part.high + part.low
        half = torch.outer(products[0, picked] + products[0, 0] / 2 * move, move)
        out[b] += products[picked[:, None], picked] + (half + half.T)
    return out.mul_(scale[:, :, None] * scale[:, None, :])
