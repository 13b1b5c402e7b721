"""Squared errors of several targets on the same terms, which ridge solves with one factor."""

import functools

import torch
from torch import Tensor

from duckreg.solvers.loss import Gram


class SharedGram(Gram):
    """A problem for each `chosen` target. The one problem of `joint` has the terms, then those.

    It never builds a `matrix` for each, so it serves ridge alone.
    """

    def __init__(self, joint: Gram, terms: int, chosen: Tensor) -> None:
        self.joint, self._terms, self._chosen = joint, terms, chosen
        self._places = terms + chosen
        self.xx = joint.matrix[:, :terms, :terms]
        self.xy = joint.matrix[0, self._places, None, :terms]

    def _from(self, joint: Gram) -> "SharedGram":
        return SharedGram(joint, self._terms, self._chosen)

    def _own(self, values: Tensor) -> Tensor:
        """Values by joint column (the last axis) as [B, …, P + 1]."""
        terms = values[..., : self._terms].expand(len(self._places), *values.shape[1:-1], -1)
        return torch.cat([terms, values[0][..., self._places].movedim(-1, 0)[..., None]], -1)

    def _padded(self, by_term: Tensor, value: float) -> Tensor:
        """[1, P] as a value for each of the joint problem's terms."""
        return torch.nn.functional.pad(by_term, (0, self.joint.terms - self._terms), value=value)

    @property
    def terms(self) -> int:
        return self._terms

    @functools.cached_property
    def squares(self) -> Tensor:
        return self._own(self.joint.squares)

    def descent(self, w: Tensor) -> Tensor:
        return torch.sub(self.xy, product := w @ self.xx[0], out=product)

    def rescaled(self, scale: Tensor) -> "SharedGram":
        return self._from(self.joint.rescaled(self._padded(scale[:1], 1.0)))

    def literal(self) -> "SharedGram":
        return self._from(self.joint.literal())

    def subset(self, problems: Tensor) -> "SharedGram":
        return SharedGram(self.joint, self._terms, self._chosen[problems])

    def eliminate(self, free: Tensor) -> tuple["SharedGram", Tensor]:
        joint, fit = self.joint.eliminate(free)
        return self._from(joint), self._own(fit)

    def first(self) -> Gram:
        """The first problem alone, for what depends on the terms only."""
        places = torch.cat([torch.arange(self._terms, device=self.device), self._places[:1]])
        return self.joint.restricted(places)

    def factor_parts(
        self, problems: Tensor, used: Tensor, ridge: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The problems must agree in `used` and `ridge`, and get one triangle."""
        used, ridge = self._padded(used[:1], True), self._padded(ridge[:1], 0.0)
        full, terms = self.joint.factor(problems.new_zeros(1), used, ridge), self._terms
        own = full[0, self._places[problems]]
        return full[:, :terms, :terms], own[:, :terms], own[:, terms:].square().sum(-1)

    def term_rows(self, problems: Tensor) -> Tensor:
        return self.first().term_rows(problems.new_zeros(1))

    def exact_rss(self, problems: Tensor, w: Tensor) -> Tensor:
        rows = self.joint.literal().rows(problems.new_zeros(1)).matrix[0]
        return (rows[self._places[problems], None] - w @ rows[: self._terms]).square().sum(-1)
