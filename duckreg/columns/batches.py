"""Batches of a useful size, and a place to keep them for a second look."""

import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from duckreg.columns.layout import Layout
from duckreg.columns.values import takeable
from duckreg.columns.widening import same_encoding, unite
from duckreg.limits import require_memory

# Kept rows beyond this many bytes go to an unnamed temporary file.
_MOST_KEPT_BYTES = 2**29

_ENCODED = {pa.dictionary(pa.int8(), pa.int8()).id, pa.run_end_encoded(pa.int32(), pa.int8()).id}


def concatenate(batches: Sequence[pa.RecordBatch], keys: Collection[str] = ()) -> pa.RecordBatch:
    """Also of batches whose types differ. The values of `keys` must go on matching."""
    if len(batches) == 1:
        return batches[0]
    schema = batches[0].schema
    if all(batch.schema.equals(schema) for batch in batches):
        coded = (k for k, kind in enumerate(schema.types) if kind.id in _ENCODED)
        if all(same_encoding([batch.column(k) for batch in batches]) for k in coded):
            return pa.concat_batches(batches)
    return pa.record_batch(
        {n: unite([batch.column(n) for batch in batches], n, n in keys) for n in schema.names}
    )


def filtered(batch: pa.RecordBatch, wanted: np.ndarray) -> pa.RecordBatch:
    return batch if wanted.all() else _takeable(batch).filter(wanted)


def taken(batch: pa.RecordBatch, order: np.ndarray) -> pa.RecordBatch:
    return _takeable(batch).take(order)


def _takeable(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch(list(map(takeable, batch.columns)), batch.schema.names)


class Rebatcher:
    """Joins small batches and cuts large ones, which are never copied."""

    def __init__(self) -> None:
        self._waiting: list[pa.RecordBatch] = []
        self._rows = 0

    def push(self, batch: pa.RecordBatch, least: int, most: int) -> Iterator[pa.RecordBatch]:
        size = batch.num_rows
        if size >= least:
            parts = -(-size // max(most, 2 * least))
            step = -(-size // parts)
            yield from (
                (batch,) if parts == 1 else (batch[k : k + step] for k in range(0, size, step))
            )
        elif size:
            if self._waiting and not batch.schema.equals(self._waiting[0].schema):
                yield from self.drain()
            self._waiting.append(batch)
            self._rows += size
            if self._rows >= least:
                yield from self.drain()

    def drain(self) -> list[pa.RecordBatch]:
        waiting, self._waiting, self._rows = self._waiting, [], 0
        return [concatenate(waiting)] if waiting else []


class HeldRows:
    """Rows that must all be in memory at once."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._batches: list[pa.RecordBatch] = []
        self.rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self.rows += batch.num_rows
        what = f"Holding {self.rows:,} rows of {len(self._layout.features):,} features"
        require_memory(40 * self.rows * self._layout.width, what, "Use fewer rows or features.")

    def release(self) -> list[pa.RecordBatch]:
        batches, self._batches, self.rows = self._batches, [], 0
        return batches

    def release_as_one(self) -> pa.RecordBatch:
        return concatenate(self.release(), self._layout.matched)


class RowStore:
    """The rows of a scan, for jobs that must see exactly those rows again."""

    def __init__(self, resident: bool) -> None:
        self._resident = resident  # the caller holds them in memory anyway
        self.in_memory: list[pa.RecordBatch] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None
        self._writer: pa.ipc.RecordBatchStreamWriter
        self._streams: list[tuple[int, pa.Schema]] = []  # where each run of one schema starts
        self._lock = threading.Lock()  # the jobs of a query's threads share one store

    def add(self, batch: pa.RecordBatch) -> None:
        with self._lock:
            self._add(batch)

    def _add(self, batch: pa.RecordBatch) -> None:
        self._bytes += 0 if self._resident else batch.get_total_buffer_size()
        if self._bytes <= _MOST_KEPT_BYTES:
            self.in_memory.append(batch)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115  # closed by `close`
        if not self._streams or not batch.schema.equals(self._streams[-1][1]):
            if self._streams:
                self._writer.close()
            self._streams.append((self._file.tell(), batch.schema))
            self._writer = pa.ipc.new_stream(self._file, batch.schema)
        self._writer.write_batch(batch)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self.in_memory
        yield from self.spilled()

    @property
    def has_spilled(self) -> bool:
        return self._file is not None

    def spilled(self) -> Iterator[pa.RecordBatch]:
        for start, _ in self._streams:
            assert self._file is not None
            self._file.seek(start)
            yield from pa.ipc.open_stream(self._file)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
