"""The rows that `score` and `importance` judge a model on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.types import Column
from duckreg.models.linear import LinearScores, Rows
from duckreg.models.outcomes import Outcome, OutcomeReader
from duckreg.models.stored import StoredModel
from duckreg.runtime import Runtime

# Arrays of this many rows stay in the cache.
_BLOCK_ROWS = 2**16


class Judged(NamedTuple):
    variant: int
    actual: np.ndarray
    scores: np.ndarray


class Judge:
    """Reads each outcome beside the scores of the variants that predict it."""

    def __init__(
        self,
        model: StoredModel,
        inputs: Mapping[str, str],
        outcomes: Sequence[Outcome],
        columns: Mapping[str, Column],
        runtime: Runtime,
    ) -> None:
        self.scores = LinearScores(model, inputs, columns, runtime)
        self.variants = [variant for outcome in outcomes for variant in outcome.variants]
        self._outcomes, self._runtime = outcomes, runtime
        self._readers = [OutcomeReader(own, model.family, columns, runtime) for own in outcomes]
        usual = max(_BLOCK_ROWS, model.shape[1])  # each block adds to every group
        self._block_rows = min(usual, self.scores.block_rows(self.variants))

    def blocks(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(batch), self._block_rows):
            yield (block := batch.slice(start, self._block_rows))
            self._runtime.progress.advance(len(block))

    def judged(self, batch: pa.RecordBatch, rows: Rows) -> Iterator[Judged]:
        scores = self.scores.scores(rows, self.variants)
        for outcome, reader in zip(self._outcomes, self._readers, strict=True):
            actual = reader.read(batch)
            for variant in outcome.variants:
                yield Judged(variant, actual, next(scores))

    @property
    def other_levels(self) -> list[set[str]]:
        """By outcome: what a text target has held, other than its event."""
        return [reader.other_levels for reader in self._readers]

    def note_levels(self, others: list[set[str]]) -> None:
        for reader, own in zip(self._readers, others, strict=True):
            reader.note_levels(own)


def groups_of(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows.batch), np.int32) if rows.unknown is None else rows.groups
