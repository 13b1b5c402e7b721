"""The squared error, held as a Gram matrix or, for more terms than rows, as the rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from duckreg.solvers.factor import Factor
from duckreg.solvers.linalg import (
    EPSILON,
    REGULAR,
    Spectrum,
    column_spectrum,
    diagonal,
    exceeds,
    least_norm_fit,
    masked,
    null_projector,
    scaled_spectrum,
    solve_damped,
    solve_regular,
    space_for,
)
from duckreg.solvers.nullspace import NullSpace, null_space

# (problems, columns used, ridge, literal) -> Cholesky factors in higher precision than `matrix` has
ExactFactor = Callable[[np.ndarray, np.ndarray, np.ndarray, bool], np.ndarray]

# What a group adds to the Hessian besides its diagonal: minus the outer product of a vector
# [B, P], between terms that have the same group number [P].
Coupling = tuple[Tensor, Tensor]

# The error of a sum of products, as a share of the lengths that were multiplied.
ROUNDING = 4 * EPSILON

# A column that keeps less than this share of its parts' length after elimination keeps only noise.
_ELIMINATED = 64 * EPSILON

# Eliminating terms from a Gram matrix costs it as many digits as its columns lose of their squares.
_KEEPS_DIGITS = 1e-2

# With fewer terms than this, skipping those whose coefficient is 0 costs more than it saves.
_MANY_TERMS = 192

# A sum of squares is taken from the Gram matrix while that gives it to this share.
_RSS_ERROR = 1e-10


class Loss(ABC):
    """‖y − Xw‖² for B problems. The last row of `matrix` belongs to y."""

    matrix: Tensor

    @property
    def terms(self) -> int:
        return self.matrix.shape[1] - 1

    @functools.cached_property
    @abstractmethod
    def squares(self) -> Tensor:
        """[B, P + 1]: each column's sum of squares, then y's."""

    @functools.cached_property
    def lengths(self) -> Tensor:
        return self.squares.sqrt()

    @property
    def device(self) -> torch.device:
        return self.squares.device

    def zeros(self) -> Tensor:
        return self.squares.new_zeros((len(self.squares), self.terms))

    def reach(self, w: Tensor) -> Tensor:
        """[B, K]: the size of the parts that add up to the residual, which sets its rounding."""
        terms, target = self.squares.unsqueeze(2).split_with_sizes((self.terms, 1), 1)
        return torch.baddbmm(target, w * w, terms).squeeze(2).sqrt_()

    @abstractmethod
    def rows(self, problems: Tensor) -> "Observations":
        """The chosen problems as rows, which hold twice the digits that a Gram matrix does."""

    def literal(self) -> "Loss":
        """With narrow floats taken at their word, so that their rounding aliases nothing."""
        return self

    def accurate_rss(self, w: Tensor, beside: Tensor | float = 0.0) -> Tensor:
        """[B, K], right to ten digits of itself plus `beside`, however much of y cancels."""
        return self.rss(w)

    @abstractmethod
    def descent(self, w: Tensor) -> Tensor:
        """X'(y − Xw), with w and the result [B, K, P]."""

    @abstractmethod
    def rss(self, w: Tensor) -> Tensor:
        """[B, K]"""

    @abstractmethod
    def cross(self, index: Tensor) -> Tensor:
        """[B, k, P + 1]: rows index[B, k] of the Gram matrix."""

    @abstractmethod
    def block(self, index: Tensor) -> Tensor:
        """[B, k, k]: the Gram matrix of columns index[B, k]."""

    @abstractmethod
    def rescaled(self, scale: Tensor) -> "Loss":
        """With each term multiplied by scale[B, P]."""

    @abstractmethod
    def eliminate(self, free: Tensor) -> tuple["Loss", Tensor]:
        """The loss once the terms `free` [k] are at their best, and their fit [B, k, P + 1]."""

    @abstractmethod
    def spectrum(self, index: Tensor, mix: Callable[[Tensor], Tensor]) -> Spectrum | None:
        """Of the columns index[B, k], once `mix` has combined them; None if clearly independent."""

    @abstractmethod
    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        """Solve (X'X + diag(extra) − coupling) d = right on the support; d is 0 off it."""

    def subset(self, problems: Tensor) -> "Loss":
        if len(self.matrix) == len(problems) == 1:
            return self
        return type(self)(self.matrix[problems])  # type: ignore[call-arg]


def _with_target(scale: Tensor) -> Tensor:
    return torch.nn.functional.pad(scale, (0, 1), value=1.0)


def take_rows(matrix: Tensor, index: Tensor) -> Tensor:
    if len(matrix) == 1:
        return matrix.index_select(1, index[0])
    return matrix[torch.arange(len(matrix), device=matrix.device)[:, None], index]


def _factor_rows(rows: Callable[[Tensor, bool], "Observations"], like: Tensor) -> ExactFactor:
    """Factors by QR of some problems' rows, which lie on the same device as `like`."""

    def factor(which: np.ndarray, used: np.ndarray, ridge: np.ndarray, literal: bool) -> np.ndarray:
        matrix = rows(torch.from_numpy(which).to(like.device), literal).matrix
        scaled, extra = matrix * matrix.new_tensor(used)[:, :, None], matrix.new_tensor(ridge)
        stacked = torch.cat([scaled, torch.diag_embed(extra.sqrt())], -1)
        lower = torch.linalg.qr(stacked.mT, mode="r").R.mT
        return (lower * torch.where(diagonal(lower) < 0, -1, 1)[:, None]).cpu().numpy()

    return factor


def leading(mask: Tensor) -> Tensor:
    """[B, k]: the true positions of each row, padded with false ones to the longest."""
    if len(mask) == 1:
        return mask[0].nonzero().mT
    return mask.argsort(dim=-1, descending=True, stable=True)[:, : int(mask.sum(-1).max())]


def _few_in_use(w: Tensor) -> Tensor | None:
    """[B, k]: the terms that some w [B, K, P] uses, if reading only their columns pays."""
    if w.shape[2] < _MANY_TERMS:
        return None
    used = w.any(1)
    return leading(used) if 4 * int(used.sum(-1).max()) < w.shape[2] else None


def _cut(w: Tensor, index: Tensor) -> Tensor:
    return w.gather(2, index[:, None].expand(-1, w.shape[1], -1))


class Gram(Loss):
    """`matrix` is [X y]'[X y]."""

    def __init__(
        self, matrix: Tensor, exact: ExactFactor | None = None, literal: bool = False
    ) -> None:
        self.matrix, self._exact, self._literal = matrix, exact, literal
        terms = matrix.shape[1] - 1
        self.xx, self.xy = matrix.narrow(2, 0, terms).split_with_sizes((terms, 1), 1)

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
        if (index := _few_in_use(w)) is not None:
            return torch.baddbmm(self.xy, _cut(w, index), self.cross(index)[..., :-1], alpha=-1)
        return torch.baddbmm(self.xy, w, self.xx, alpha=-1)

    def rss(self, w: Tensor) -> Tensor:
        explained = torch.linalg.vecdot(w, self.xy + self.descent(w))
        return (self.squares[:, -1:] - explained).clamp_(min=0)

    def cross(self, index: Tensor) -> Tensor:
        return take_rows(self.matrix, index)

    def block(self, index: Tensor) -> Tensor:
        return self.cross(index).gather(2, index[:, None, :].expand(-1, index.shape[1], -1))

    def rescaled(self, scale: Tensor) -> "Gram":
        scale, exact = _with_target(scale), self._exact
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
        which, scale, added = (part.cpu().numpy() for part in (problems, _with_target(used), extra))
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

    def rows(self, problems: Tensor) -> "Observations":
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
        reduced, fit = self.rows(problems).rescaled(unaliased).eliminate(free)
        return reduced.gram(), fit - null_projector(*column_spectrum(alone[:, free])) @ fit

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


class Observations(Loss):
    """`matrix` is [X y]', one row per column of the data."""

    def __init__(self, matrix: Tensor, products: Callable[[Tensor], Tensor] | None = None) -> None:
        """`products` is a quicker way to x'x, for an x that lies as this one does."""
        self.matrix, self._products = matrix, products
        self.x, self.y = matrix[:, :-1], matrix[:, -1:]

    @functools.cached_property
    def row_products(self) -> Tensor:
        """[B, n, n]: the rows' own Gram matrix."""
        return self.x.mT @ self.x if self._products is None else self._products(self.x)

    @functools.cached_property
    def squares(self) -> Tensor:
        return torch.linalg.vector_norm(self.matrix, dim=-1) ** 2

    def residual(self, w: Tensor) -> Tensor:
        if (index := _few_in_use(w)) is not None:
            return torch.baddbmm(self.y, _cut(w, index), self.columns(index), alpha=-1)
        return torch.baddbmm(self.y, w, self.x, alpha=-1)

    def correlate(self, residual: Tensor) -> Tensor:
        return residual @ self.x.mT

    def descent(self, w: Tensor) -> Tensor:
        return self.correlate(self.residual(w))

    def rss(self, w: Tensor) -> Tensor:
        return self.residual(w).square().sum(-1)

    def cross(self, index: Tensor) -> Tensor:
        return self.columns(index) @ self.matrix.mT

    def block(self, index: Tensor) -> Tensor:
        chosen = self.columns(index)
        return chosen @ chosen.mT

    def restricted(self, index: Tensor) -> "Observations":
        """Only the terms index[k]."""
        return Observations(torch.cat([self.x.index_select(1, index), self.y], 1))

    def gram(self) -> Gram:
        exact = _factor_rows(lambda problems, _: self.rows(problems), self.matrix)
        return Gram(self.matrix @ self.matrix.mT, exact)

    def rescaled(self, scale: Tensor) -> "Observations":
        matrix = torch.mul(self.matrix, _with_target(scale)[:, :, None], out=space_for(self.matrix))
        return Observations(matrix, self._products)

    def rows(self, problems: Tensor) -> "Observations":
        return self if len(self.matrix) == 1 else Observations(self.matrix[problems])

    def eliminate(self, free: Tensor) -> tuple["Observations", Tensor]:
        columns = self.matrix[:, free]
        fit = least_norm_fit(columns, self.matrix)
        reduced = Observations(torch.baddbmm(self.matrix, fit.mT, columns, alpha=-1))
        parts = self.lengths + (self.lengths[:, None, free] @ fit.abs())[:, 0]
        alive = (reduced.lengths > _ELIMINATED * parts).index_fill_(1, free, False)
        return Observations(reduced.matrix.mul_(alive[:, :, None])), fit

    def spectrum(self, index: Tensor, mix: Callable[[Tensor], Tensor]) -> Spectrum | None:
        columns = mix(self.columns(index))
        return None if exceeds(columns @ columns.mT, REGULAR).all() else column_spectrum(columns)

    def columns(self, index: Tensor) -> Tensor:
        """[B, k, n]: the columns index[B, k]."""
        return take_rows(self.matrix, index)

    def newton(
        self, support: Tensor, extra: Tensor, coupling: Coupling | None, right: Tensor
    ) -> Tensor:
        """By Woodbury's identity, in a system of one equation per row."""
        assert coupling is None
        # An unpenalised term gets a little curvature; the next steps correct for it.
        inverse = support / torch.where(extra > 0, extra, 1e-6 * self.squares[:, :-1] + 1e-300)
        scaled = self.x * inverse.sqrt()[:, :, None]
        system = scaled.mT @ scaled
        diagonal(system).add_(1.0)
        through = solve_damped(system, ((inverse * right)[:, None] @ self.x)[:, 0])
        return inverse * (right - self.correlate(through[:, None])[:, 0])
