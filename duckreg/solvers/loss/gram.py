"""The squared error as a Gram matrix, with a more accurate factor to fall back on."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from duckreg.solvers.factor import Factor
from duckreg.solvers.linalg import (
    REGULAR,
    Spectrum,
    column_spectrum,
    diagonal,
    exceeds,
    masked,
    null_projector,
    scaled_spectrum,
    solve_damped,
    solve_regular,
)
from duckreg.solvers.loss.base import (
    ROUNDING,
    Coupling,
    Loss,
    at_terms,
    few_in_use,
    leading,
    take_rows,
    with_target,
)
from duckreg.solvers.loss.observations import Observations
from duckreg.solvers.nullspace import NullSpace, null_space

# (problems, columns used, ridge, literal) -> Cholesky factors in higher precision than `matrix` has
ExactFactor = Callable[[np.ndarray, np.ndarray, np.ndarray, bool], np.ndarray]

# Eliminating terms from a Gram matrix costs it as many digits as its columns lose of their squares.
_KEEPS_DIGITS = 1e-2

# A sum of squares is taken from the Gram matrix while that gives it to this share.
_RSS_ERROR = 1e-10


def _factor_rows(rows: Callable[[Tensor, bool], Observations], like: Tensor) -> ExactFactor:
    """Factors by QR of some problems' rows, which lie on the same device as `like`."""

    def factor(which: np.ndarray, used: np.ndarray, ridge: np.ndarray, literal: bool) -> np.ndarray:
        matrix = rows(torch.from_numpy(which).to(like.device), literal).matrix
        scaled, extra = matrix * matrix.new_tensor(used)[:, :, None], matrix.new_tensor(ridge)
        stacked = torch.cat([scaled, torch.diag_embed(extra.sqrt())], -1)
        lower = torch.linalg.qr(stacked.mT, mode="r").R.mT
        return (lower * torch.where(diagonal(lower) < 0, -1, 1)[:, None]).cpu().numpy()

    return factor


class Gram(Loss):
    """`matrix` is [X y]'[X y]."""

    def __init__(
        self, matrix: Tensor, exact: ExactFactor | None = None, literal: bool = False
    ) -> None:
        self.matrix, self._exact, self._literal = matrix, exact, literal
        terms = matrix.shape[1] - 1
        self.xx, self.xy = matrix.narrow(2, 0, terms).split_with_sizes((terms, 1), 1)

    @staticmethod
    def of(rows: Observations) -> "Gram":
        exact = _factor_rows(lambda problems, _: rows.rows(problems), rows.matrix)
        return Gram(rows.matrix @ rows.matrix.mT, exact)

    @functools.cached_property
    def squares(self) -> Tensor:
        return diagonal(self.matrix).clamp(min=0)

    @functools.cached_property
    def null_space(self) -> NullSpace:
        return null_space(self.xx)

    def repays_null_space(self, marked: Tensor) -> bool:
        """Whether so many terms [..., P] are in play that finding it costs only a few steps."""
        return 3 * int(marked.sum(-1).max()) >= self.terms

    @functools.cached_property
    def apart(self) -> list["Gram"]:
        """Each problem on its own, so that it can keep a `running_factor`."""
        return [Gram(matrix) for matrix in self.matrix.split(1)]

    @functools.cached_property
    def running_factor(self) -> Factor:
        """There must be only one problem."""
        return Factor(self.xx[0])

    def descent(self, w: Tensor) -> Tensor:
        if (index := few_in_use(w)) is not None:
            return torch.baddbmm(self.xy, at_terms(w, index), self.cross(index)[..., :-1], alpha=-1)
        return torch.baddbmm(self.xy, w, self.xx, alpha=-1)

    def rss(self, w: Tensor) -> Tensor:
        explained = torch.linalg.vecdot(w, self.xy + self.descent(w))
        return (self.squares[:, -1:] - explained).clamp_(min=0)

    def cross(self, index: Tensor) -> Tensor:
        return take_rows(self.matrix, index)

    def block(self, index: Tensor) -> Tensor:
        return self.cross(index).gather(2, index[:, None, :].expand(-1, index.shape[1], -1))

    def rescaled(self, scale: Tensor) -> "Gram":
        scale, exact = with_target(scale), self._exact
        matrix = self.matrix * scale[:, :, None] * scale[:, None, :]
        if exact is None:
            return Gram(matrix)
        host = scale.expand(len(matrix), -1).cpu().numpy()
        return Gram(
            matrix,
            lambda which, used, *rest: exact(which, used * host[which], *rest),
            self._literal,
        )

    def literal(self) -> "Gram":
        other = Gram(self.matrix, self._exact, literal=True)
        other.squares = self.squares
        return other

    def factor(self, problems: Tensor, used: Tensor, ridge: Tensor) -> Tensor:
        """Accurate Cholesky factors of the terms `used` [chosen, P], with their ridge, and y."""
        assert self._exact is not None
        extra = torch.nn.functional.pad(ridge, (0, 1))
        which, scale, added = (part.cpu().numpy() for part in (problems, with_target(used), extra))
        return torch.from_numpy(self._exact(which, scale, added, self._literal)).to(ridge.device)

    def factor_parts(
        self, problems: Tensor, used: Tensor, ridge: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`factor` as the terms' triangle, y in their basis, and the squares that are left of y."""
        full = self.factor(problems, used, ridge)
        return full[:, :-1, :-1], full[:, -1, :-1], full[:, -1, -1] ** 2

    def aliased_count(self, problems: Tensor) -> Tensor:
        """How many terms the earlier ones explain in higher precision, apart from zero columns."""
        pivots = diagonal(self.rows(problems).matrix)[:, :-1]
        return ((pivots == 0) & (self.squares[problems, :-1] > 0)).sum(-1)

    def term_rows(self, problems: Tensor) -> Tensor:
        return self.rows(problems).x

    def rows(self, problems: Tensor) -> Observations:
        ridge = self.zeros()[problems]
        return Observations(self.factor(problems, ridge == 0, ridge))

    def accurate_rss(self, w: Tensor, beside: Tensor | float = 0.0) -> Tensor:
        rss = self.rss(w)
        reach = self.reach(w)
        doubtful = torch.addcmul(rss + beside, reach, reach, value=-ROUNDING / _RSS_ERROR) < 0
        if doubtful.any():
            hard = doubtful.any(1).nonzero()[:, 0]
            rss[hard] = self.exact_rss(hard, w[hard])
        return rss

    def exact_rss(self, problems: Tensor, w: Tensor) -> Tensor:
        return self.literal().rows(problems).rss(w)

    def one(self, problem: int) -> "Gram":
        exact = self._exact
        assert exact is not None
        matrix = self.matrix[problem : problem + 1]
        return Gram(matrix, lambda which, *rest: exact(which + problem, *rest), self._literal)

    def restricted(self, places: Tensor) -> "Gram":
        """Only these columns, in their order. The last becomes y."""
        exact, host, size = self._exact, places.cpu().numpy(), self.terms + 1
        assert exact is not None

        def factor(
            which: np.ndarray, used: np.ndarray, ridge: np.ndarray, literal: bool
        ) -> np.ndarray:
            scale, added = np.zeros((2, len(which), size))
            scale[:, host], added[:, host] = used, ridge
            return exact(which, scale, added, literal)[:, host][:, :, host]

        return Gram(self.matrix[:, places][:, :, places], factor, self._literal)

    def eliminate(self, free: Tensor) -> tuple["Gram", Tensor]:
        index = free.expand(len(self.matrix), -1)
        block, cross = self.block(index), self.cross(index)
        others = torch.ones_like(self.squares, dtype=torch.bool).index_fill_(1, free, False)

        def reduced_rows(problems: Tensor, literal: bool) -> Observations:
            return (self.literal() if literal else self).rows(problems).eliminate(free)[0]

        if exceeds(block, _KEEPS_DIGITS).all():
            fit = solve_regular(block, cross)
            matrix = self.matrix - cross.mT @ fit
            if (diagonal(matrix) >= _KEEPS_DIGITS * self.squares * others).all():
                exact = _factor_rows(reduced_rows, free)
                return Gram(masked((matrix + matrix.mT) / 2, others), exact), fit
        # Free terms are aliased among themselves as in OLS, and then share their fit by least norm.
        problems = torch.arange(len(index), device=free.device)
        alone = self.factor(problems, ~others[:, :-1], self.zeros())
        unaliased = (others | (diagonal(alone) > 0))[:, :-1]
        reduced, fit = self.literal().rows(problems).rescaled(unaliased).eliminate(free)
        return Gram.of(reduced), fit - null_projector(*column_spectrum(alone[:, free])) @ fit

    def spectrum(self, index: Tensor, mix: Callable[[Tensor], Tensor]) -> Spectrum | None:
        matrix = mix(mix(self.block(index)).mT)
        return None if exceeds(matrix, REGULAR).all() else scaled_spectrum(matrix)

    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        # Cutting the support out pays only when that saves arithmetic.
        index = leading(support) if self.terms > 16 else None

        def cut(values: Tensor) -> Tensor:
            return values if index is None else values.expand_as(support).gather(1, index)

        keep = cut(support)
        hessian = self.xx if index is None else self.block(index)
        if index is None or len(support) > 1:
            hessian = masked(hessian, keep)
        diagonal(hessian).add_(cut(extra) * keep)
        if coupling is not None:
            vector, group = cut(coupling[0]) * keep, cut(coupling[1][None])
            together = group[:, :, None] == group[:, None, :]
            hessian.addcmul_(vector[:, :, None] * together, vector[:, None, :], value=-1)
        step = solve_damped(hessian, cut(right) * keep)
        return step if index is None else torch.zeros_like(right).scatter_(1, index, step)
