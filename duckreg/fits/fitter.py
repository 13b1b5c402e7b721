"""What fits the penalised functions' models, for one batch of groups after another."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from duckreg.fits.estimator import Estimator, Validated
from duckreg.fits.tables import Fit
from duckreg.problems.design import Design, Designs
from duckreg.request.parse import Request
from duckreg.request.penalties import StatedPenalty


class HeldOut(NamedTuple):
    """Some training sets' paths, each scored on its fold."""

    owner: np.ndarray  # position among the groups that were asked for
    weight: np.ndarray  # of the fold
    rows: np.ndarray  # of the training set
    paths: Validated


class _PathEnds(NamedTuple):
    groups: np.ndarray  # each training set's
    stated: StatedPenalty
    penalties: np.ndarray
    coefficients: Tensor | None

    def start_for(
        self, groups: np.ndarray, stated: StatedPenalty, penalties: np.ndarray
    ) -> Tensor | None:
        """The coefficients, if these paths continue those."""
        same = stated is self.stated and np.array_equal(groups, self.groups)
        return self.coefficients if same and (penalties[:, 0] < self.penalties).all() else None


class Fitter:
    """For least squares. Other losses override the methods."""

    perfect = 1e-28  # an error under this share of the target's variance is only rounding

    def __init__(self, designs: Designs, request: Request) -> None:
        self.designs, self.request = designs, request
        self._ends: dict[int, _PathEnds] = {}  # of the latest paths, by split

    def design(self, groups: np.ndarray) -> Design:
        """Begin a batch."""
        return self.designs.design(groups, self.request.options.intercept)

    def estimator(self, design: Design, stated: StatedPenalty) -> Estimator:
        return Estimator(design, stated, self.designs.runtime.progress)

    def held_out(
        self, groups: np.ndarray, stated: StatedPenalty, penalties: np.ndarray
    ) -> Iterator[HeldOut]:
        """For some groups of the batch, at penalties [groups, K]."""
        options = self.request.options
        splits = self.designs.splits(groups, options.intercept, options.split == "forward")
        for k, split in enumerate(splits):
            own, owners, ends = penalties[split.owner], groups[split.owner], self._ends.get(k)
            start = ends and ends.start_for(owners, stated, own)
            paths = self.estimator(split.training, stated).validated(split.held_out, own, start)
            self._ends[k] = _PathEnds(owners, stated, own[:, -1], paths.last)
            yield HeldOut(split.owner, split.held_weight, split.training.rows, paths)

    def complete(self, design: Design, fit: Fit) -> None:
        """End a batch: make its fit ready for the table."""
