"""Problems of several targets that keep one copy of their terms' sums."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from duckreg.columns.layout import Layout
from duckreg.problems.design import BATCH_VALUES, Design, Designs, Split
from duckreg.problems.tall import TallDesigns
from duckreg.problems.terms import Terms
from duckreg.runtime import Runtime
from duckreg.scans.summary import Summary
from duckreg.scans.targets import own_gaps
from duckreg.solvers.loss import Gram, Loss
from duckreg.solvers.shared import SharedGram


class SharedDesigns(Designs):
    """Its group g * targets + t is the joint summary's group g with target t."""

    def __init__(
        self, joint: Summary, alone: Layout, keys: pa.RecordBatch, steps: int, runtime: Runtime
    ) -> None:
        """`steps` is the number of penalties that each target is solved at."""
        super().__init__(Terms(alone, joint.levels), keys, own_gaps(joint, alone), runtime)
        self._joint, self._steps = TallDesigns(joint, runtime), steps
        self._targets = joint.layout.width - alone.width + 1
        self.kept = self._joint.kept.repeat(self._targets)
        self.dropped = self._joint.dropped.repeat(self._targets)
        self.most_folds, self.held_bytes = self._joint.most_folds, self._joint.held_bytes

    def batches(self, values_per_group: int) -> Iterator[np.ndarray]:
        """Targets of one group, each of which takes no more than its path."""
        step = max(1, 8 * BATCH_VALUES // (len(self.terms) * self._steps))
        for groups in np.arange(len(self.kept)).reshape(-1, self._targets):
            yield from (groups[k : k + step] for k in range(0, len(groups), step))

    def _shared(self, joint: Loss, problem: int, targets: np.ndarray) -> SharedGram:
        assert isinstance(joint, Gram)
        chosen = torch.from_numpy(targets).to(joint.device)
        return SharedGram(joint.one(problem), len(self.terms), chosen)

    def _design(self, joint: Design, problem: int, targets: np.ndarray) -> Design:
        count, terms = len(targets), len(self.terms)

        def own(values: np.ndarray) -> np.ndarray:
            return np.c_[
                np.tile(values[problem, :terms], (count, 1)), values[problem, terms + targets]
            ]

        return Design(
            self.terms,
            joint.intercept,
            self._shared(joint.loss, problem, targets),
            rows=joint.rows[problem].repeat(count),
            weight=joint.weight[problem].repeat(count),
            mean=own(joint.mean),
            spread=own(joint.spread),
            present=np.tile(joint.present[problem, :terms], (count, 1)),
        )

    def design(self, groups: np.ndarray, intercept: bool) -> Design:
        joint = self._joint.design(groups[:1] // self._targets, intercept)
        return self._design(joint, 0, groups % self._targets)

    def splits(self, groups: np.ndarray, intercept: bool, forward: bool) -> Iterator[Split]:
        owner, targets = np.arange(len(groups)), groups % self._targets
        for joint in self._joint.splits(groups[:1] // self._targets, intercept, forward):
            for k, (fold, weight) in enumerate(zip(joint.fold, joint.held_weight, strict=True)):
                training = self._design(joint.training, k, targets)
                held_out = self._shared(joint.held_out, k, targets)
                yield Split(
                    owner, fold.repeat(len(owner)), training, held_out, weight.repeat(len(owner))
                )
