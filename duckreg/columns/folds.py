"""Deal rows into random folds that depend on their values alone, not on their order."""

import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa

from duckreg.columns.batches import filtered
from duckreg.columns.encoder import Chunk, Encoder
from duckreg.columns.keys import tally
from duckreg.columns.labels import labels
from duckreg.columns.matching import common_spelling
from duckreg.columns.types import PER_SECOND, value_type
from duckreg.kernels import hashing
from duckreg.runtime import Runtime

# A group of up to this many rows is held, sorted by hash and dealt like cards, into exactly equal
# folds. Beyond it chance makes ten folds equal to about 2%, and rows are dealt as they come.
_HELD_ROWS = 20_000

# 128 MB. A fuller table forgets rare rows; frequent ones, which matter, are still spread.
_MOST_COUNTERS = 2**24

HELD = -1

# The column in which rows that are kept for a second look have their fold.
FOLD = "__duckreg_fold"


class Dealer:
    def __init__(self, encoder: Encoder, runtime: Runtime) -> None:
        self._encoder, self._runtime = encoder, runtime
        self._folds = encoder.layout.folds or 1
        self._rows = np.zeros(0, np.int64)
        self._copies, self._counted = np.zeros(1024, np.int64), 0
        self._slot_hashes = np.zeros(0, np.int64)
        self.held: list[pa.RecordBatch] = []

    def count(self, rows_by_group: np.ndarray) -> None:
        self._rows = rows_by_group + np.pad(self._rows, (0, len(rows_by_group) - len(self._rows)))

    def deal(self, batch: pa.RecordBatch, chunk: Chunk) -> np.ndarray:
        """Each row's fold, or HELD while its group may yet turn out small."""
        hashes, groups = self._hash(chunk), chunk.group_ids()
        kept = hashes >= 0
        self.count(tally(groups if kept.all() else groups[kept], self._encoder.group_count))
        small = self._rows <= _HELD_ROWS
        if not small.any():
            return self._deal_copies(hashes, groups)
        hold = kept & small[groups]
        self.held.append(filtered(batch, hold))
        return np.where(hold, HELD, self._deal_copies(np.where(hold, -1, hashes), groups))

    def deal_held(self, chunk: Chunk) -> np.ndarray:
        hashes, groups = self._hash(chunk), chunk.group_ids()
        small = (self._rows <= _HELD_ROWS)[groups]
        folds = self._deal_copies(np.where(small, -1, hashes), groups)
        order = np.flatnonzero(small)[np.lexsort((hashes[small], groups[small]))]
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        folds[order] = ranks % self._folds
        return folds

    def _deal_copies(self, hashes: np.ndarray, groups: np.ndarray) -> np.ndarray:
        coming = self._counted + np.count_nonzero(hashes >= 0)
        wanted = min(_MOST_COUNTERS, 1 << int(3 * coming).bit_length())
        if wanted > len(self._copies):
            old, self._copies = self._copies, np.zeros(wanted, np.int64)
            hashing.move_copies(old, self._copies)
        folds = np.empty(len(hashes), np.int32)
        self._counted += hashing.deal_copies(self._copies, hashes, groups, self._folds, folds)
        return folds

    def _hash(self, chunk: Chunk) -> np.ndarray:
        encoder = self._encoder
        if len(self._slot_hashes) < encoder.slots:
            self._slot_hashes = np.arange(encoder.slots)
            for cells in encoder.crossed_cells():  # their categories tell them apart
                self._slot_hashes[cells.slots] = 0
            for name, levels in zip(encoder.layout.categories, encoder.levels(), strict=True):
                kind = value_type(levels.values.type)
                spelt = (common_spelling(label, kind) for label in labels(levels.values, name))
                self._slot_hashes[levels.slots] = [zlib.crc32(repr(s).encode()) for s in spelt]
        hashes = np.empty(chunk.size, np.int64)
        seed, divisors = encoder.layout.seed, encoder.numbers.divisors
        if PER_SECOND["ns"] in divisors:  # too many digits to become seconds in one rounding
            buffers, divisors = encoder.numbers.read_in_microseconds(chunk.batch)
            chunk = replace(chunk, buffers=buffers)

        def hash_part(part: tuple[int, int]) -> None:
            hashing.hash_rows(chunk.rows(), *part, seed, divisors, self._slot_hashes, hashes)

        self._runtime.map(hash_part, self._runtime.split(chunk.size, 10_000))
        return hashes
