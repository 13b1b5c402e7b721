"""Thousands of tiny systems, eliminated side by side. LAPACK would take them one at a time."""

import torch
from torch import Tensor

_MOST_TERMS, _LEAST_SYSTEMS = 12, 500


def suits(systems: int, terms: int) -> bool:
    return 0 < terms <= _MOST_TERMS and systems >= _LEAST_SYSTEMS


def _triangle(matrix: Tensor, entries: Tensor) -> list[Tensor]:
    """The rows [P − j, ...] of U in matrix = U' D⁻¹ U, given that it has these diagonal entries."""
    rows: list[Tensor] = []
    for j, row in enumerate(matrix.movedim((-2, -1), (0, 1))):
        own = entries.new_empty((len(row) - j, *entries.shape[:-1]))
        own[0], own[1:] = entries[..., j], row[j + 1 :]
        for i, earlier in enumerate(rows):
            own.addcmul_(earlier[j - i] / earlier[0], earlier[j - i :], value=-1)
        rows.append(own)
    return rows


def solve(matrix: Tensor, entries: Tensor, right: Tensor) -> Tensor:
    """For symmetric matrices [..., P, P] whose diagonals are replaced by `entries` [..., P]."""
    rows = _triangle(matrix, entries)
    x = right.movedim(-1, 0).clone(memory_format=torch.contiguous_format)
    for j, row in enumerate(rows):
        x[j + 1 :].addcmul_(row[1:], x[j].div_(row[0]), value=-1)
    for j, row in reversed(list(enumerate(rows))):
        x[j].addcdiv_((row[1:] * x[j + 1 :]).sum(0), row[0], value=-1)
    return x.movedim(0, -1).contiguous()


def is_definite(matrix: Tensor, entries: Tensor) -> Tensor:
    return torch.stack([row[0] for row in _triangle(matrix, entries)]).amin(0) > 0
