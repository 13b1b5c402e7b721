"""A Cholesky factor that follows the active set, so that a step need not factor it afresh."""

import numpy as np
import torch
from torch import Tensor

from duckreg.solvers.linalg import REGULAR, damped_cholesky, diagonal, solve_factored

# torch copies a triangle that is part of a larger array, so the array is padded to this multiple.
_SPARE = 32

# The share of its diagonal that a matrix gains before it is factored, in case it is singular.
DAMPING = 1e-14


class Factor:
    """Of one Gram matrix plus a ridge, on the terms of the last solve.

    A row depends only on the rows above it. So a term that enters adds a row, and one that leaves
    costs the rows below its own, which is why the terms that may soon leave are put last.
    """

    def __init__(self, gram: Tensor) -> None:
        self._gram, self._ridge = gram, gram.new_zeros(len(gram))
        self._order = np.zeros(0, np.int64)  # each row's term
        self._index = self._on_device(self._order)
        self._lower = gram.new_zeros((0, 0))  # the identity past those rows
        self._sound = 0  # rows past these follow a null direction, and cannot be built on

    def _on_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._gram.device)

    def solve(self, support: Tensor, ridge: Tensor, right: Tensor, safety: Tensor) -> Tensor:
        """As `Loss.newton`, all [P]. `safety` is larger for a term that is further from leaving."""
        wanted = support.cpu().numpy()
        stays = wanted[self._order]
        same_ridge = torch.equal(ridge, self._ridge)
        if not (same_ridge and stays.all() and len(stays) == wanted.sum()):
            kept = min(len(stays) if stays.all() else int(stays.argmin()), self._sound)
            self._ridge = ridge
            # Keeping under half of the rows saves nothing.
            worthwhile = same_ridge and 2 * kept >= wanted.sum()
            self._extend(kept if worthwhile else 0, wanted, safety.cpu().numpy())
        step = solve_factored(self._lower[None], self._padded(right[None]))[0]
        return torch.zeros_like(right).index_copy_(0, self._index, step[: len(self._index)])

    def _padded(self, by_term: Tensor) -> Tensor:
        """Values [m, P] in the order of the rows."""
        spare = len(self._lower) - len(self._index)
        return torch.nn.functional.pad(by_term.index_select(1, self._index), (0, spare))

    def _extend(self, kept: int, wanted: np.ndarray, safety: np.ndarray) -> None:
        """Keep the first rows, and follow them with those of the other wanted terms."""
        row_of = np.full(len(wanted), len(self._order))
        row_of[self._order] = np.arange(len(self._order))
        rest = np.flatnonzero(wanted & (row_of >= kept))
        rest = rest[np.argsort(-safety[rest], kind="stable")]
        index = self._on_device(rest)
        cross = self._gram.index_select(0, index)
        block = cross.gather(1, index.expand(len(rest), -1))
        squares = diagonal(block).add_(self._ridge[index]).clone()
        left = self._left_part(kept, row_of[rest], cross)
        corner = damped_cholesky(block.addmm_(left, left.T, alpha=-1)[None], squares[None])[0]
        weak = (diagonal(corner) ** 2 < REGULAR * squares).cpu().numpy()
        self._sound = kept + (int(weak.argmax()) if weak.any() else len(rest))
        self._store(kept, left, corner)
        self._order = np.concatenate([self._order[:kept], rest])
        self._index = self._on_device(self._order)

    def _left_part(self, kept: int, rows: np.ndarray, cross: Tensor) -> Tensor:
        """[m, kept]: some terms in the basis of the first rows. Only new ones need solving for."""
        if not kept:
            return cross[:, :0]
        is_new = rows == len(self._order)
        left = self._lower[:, :kept].index_select(0, self._on_device(rows * ~is_new))
        if is_new.any():
            new = self._on_device(np.flatnonzero(is_new))
            solved = torch.linalg.solve_triangular(
                self._lower, self._padded(cross.index_select(0, new)).T, upper=False
            )
            left.index_copy_(0, new, solved[:kept].T)
        return left

    def _store(self, kept: int, left: Tensor, corner: Tensor) -> None:
        count, lower = kept + len(corner), self._lower
        if not count <= len(lower) <= count + 2 * _SPARE:
            self._lower = lower.new_zeros((count + _SPARE, count + _SPARE))
            self._lower[:kept, :kept] = lower[:kept, :kept]
        self._lower[kept:count, :kept] = left
        self._lower[kept:count, kept:count] = corner
        self._lower[count:] = 0.0
        diagonal(self._lower)[count:] = 1.0
