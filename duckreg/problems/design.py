"""A batch of least-squares problems, and the interface of whatever supplies them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.gaps import Gaps
from duckreg.columns.values import group_order, sort_order
from duckreg.errors import DuckregError
from duckreg.limits import require_memory
from duckreg.problems.terms import Terms
from duckreg.runtime import Runtime
from duckreg.solvers.loss import Loss

# Problems are solved in batches of about this many values, which bounds memory with many groups.
BATCH_VALUES = 2**21

# Squares must stay well inside the range of doubles, low parts included.
_LARGEST, SMALLEST = 1e140, 1e-130


class EffectRows(NamedTuple):
    model: np.ndarray  # each one's, among the B × K
    names: pl.DataFrame  # term, feature and level
    estimate: np.ndarray


class Absorbed(NamedTuple):
    """Effects that have been taken out of a design's loss. They stand for its intercept."""

    beyond_constant: np.ndarray  # [B] their rank less 1, which `Design.rows` has lost
    explained: np.ndarray  # [B, P] terms of which they leave nothing
    effects: Callable[[np.ndarray], EffectRows]  # beside the coefficients [B, K, P]


@dataclass
class Design:
    """B problems in P terms. Arrays of P + 1 columns end with the target."""

    terms: Terms
    intercept: bool  # if so, the loss is centred
    loss: Loss
    rows: np.ndarray  # [B]
    weight: np.ndarray  # [B]
    mean: np.ndarray  # [B, P + 1], which also fills the gaps
    spread: np.ndarray  # [B, P + 1] squares about the mean, exactly 0 for a constant
    present: np.ndarray  # [B, P] false for a level that these rows lack
    null_loss: np.ndarray | None = None  # [B] what `r2` is a share of, if not the target's squares
    cell_fills: np.ndarray | None = None  # [B, P] fills the number that a cell multiplies
    absorbed: Absorbed | None = None

    @property
    def observations(self) -> np.ndarray:
        """[B]: `rows`, with those that absorbed effects use up."""
        return self.rows if self.absorbed is None else self.rows + self.absorbed.beyond_constant

    @property
    def shows_intercept(self) -> bool:
        return self.intercept and self.absorbed is None


class Split(NamedTuple):
    """Training sets, each with the loss on its held-out fold."""

    owner: np.ndarray  # position among the groups that were asked for
    fold: np.ndarray
    training: Design
    held_out: Loss
    held_weight: np.ndarray


class Designs(ABC):
    """Every group of a source, ready to be fitted."""

    kept: np.ndarray  # rows by group
    dropped: np.ndarray
    most_folds = 1
    held_bytes = 0

    def __init__(
        self,
        terms: Terms,
        keys: pa.RecordBatch | None,
        gaps: Gaps,
        runtime: Runtime,
    ) -> None:
        self.terms, self.layout, self.keys = terms, terms.layout, keys
        self.gaps, self.runtime = gaps, runtime

    def require_rows(self, may_drop_most: bool) -> None:
        """Refuse a source in which no group has a row to fit, or gaps take most of them."""
        if np.count_nonzero(self.kept) and not np.count_nonzero(self.dropped):
            return
        kept, dropped = int(self.kept.sum()), int(self.dropped.sum())
        if not kept and not dropped:
            raise no_rows()
        if not self.layout.by and not kept:
            raise self.gaps.nothing_left(self.layout, dropped)
        if self.layout.guards_loss and not may_drop_most:
            self.gaps.require_half(self.layout, kept, dropped)

    def require_room(self, rows_per_group: int) -> None:
        """For a result, beside the sums."""
        rows = len(self.kept) * rows_per_group
        size = self.held_bytes + rows * self.runtime.bytes_per_result_row
        require_memory(size, f"A result of {rows:,} rows", "Use fewer groups, terms or penalties.")

    def batches(self, values_per_group: int) -> Iterator[np.ndarray]:
        """Group numbers in key order."""
        order = group_order(self.keys)
        step = self.batch_size(values_per_group)
        return (order[k : k + step] for k in range(0, len(order), step))

    def batch_size(self, values_per_group: int) -> int:
        return max(1, BATCH_VALUES // max(values_per_group, (len(self.terms) + 1) ** 2))

    @abstractmethod
    def design(self, groups: np.ndarray, intercept: bool) -> Design: ...

    @abstractmethod
    def splits(self, groups: np.ndarray, intercept: bool, forward: bool) -> Iterator[Split]: ...


def require_squarable(terms: Terms, size: np.ndarray, smallest: float = SMALLEST) -> None:
    """`size` [B, P + 1] is each column's magnitude."""
    extreme = ~(size < _LARGEST) | ((size > 0) & (size < smallest))
    if np.count_nonzero(extreme):
        layout, slot = terms.layout, terms.pick[extreme.any(0).argmax()]
        name = layout.numbers[slot - 1] if 0 < slot < layout.width else layout.weights
        name = name or terms.names["feature"][1 + int(extreme.any(0).argmax())]
        raise DuckregError(
            f"Column {name!r} is too large or too small to square: its magnitude must be "
            f"between {SMALLEST:.0e} and {_LARGEST:.0e}. Change its units."
        )


def no_rows() -> DuckregError:
    return DuckregError("The source has no rows. Check its filters.")


def fold_ranks(values: pa.Array) -> np.ndarray:
    """Each value's place in sorted order."""
    return np.argsort(sort_order([values]))
