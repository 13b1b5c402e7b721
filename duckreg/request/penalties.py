"""The kinds of penalty, and one as a call states it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class PenaltyKind:
    name: str
    prose: str
    l1_ratio: float | None  # None if the caller chooses it
    options: str  # of every form
    single_options: str = ""  # of the fit at one penalty
    squared: bool = False  # stated as RSS + λ‖w‖², which is twice the solvers' objective
    grouped: bool = False

    @property
    def default_loss(self) -> str:
        return "sum" if self.squared else "mean"


RIDGE = PenaltyKind("ridge", "ridge regression", 0.0, "positive", "bound", squared=True)
KINDS = (
    RIDGE,
    PenaltyKind("lasso", "the lasso", 1.0, "positive", "bound"),
    PenaltyKind("elastic_net", "the elastic net", None, "positive l1_ratio", "l1 l2"),
    PenaltyKind("group_lasso", "the group lasso", 1.0, "groups group_weights", grouped=True),
)


class Signs(NamedTuple):
    """The features whose coefficients keep a sign. True stands for all that the other omits."""

    positive: bool | tuple[str, ...] = False
    negative: bool | tuple[str, ...] = False

    @property
    def any(self) -> bool:
        return bool(self.positive or self.negative)


@dataclass(frozen=True)
class StatedPenalty:
    """All of a penalty but its strength."""

    kind: PenaltyKind
    l1_ratio: float
    mean_loss: bool = False
    standardize: bool = False
    signs: Signs = field(default_factory=Signs)
    factors: Mapping[str, float] = field(default_factory=dict)
    groups: tuple[tuple[str, ...], ...] = ()
    sqrt_size: bool = False  # whether a group weighs by the root of its size
