"""A job that takes rows from many of DuckDB's threads at once."""

import threading
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from duckreg.columns.batches import concatenate
from duckreg.errors import DuckregError
from duckreg.frontends.sql import interrupts
from duckreg.jobs import Job
from duckreg.limits import has_room

# A thread hands its rows over once they hold this many values; more would fall out of its cache.
BATCH_VALUES = 5 * 2**17

# Once the threads' own jobs hold this much together, they share one.
_MOST_OWN_BYTES = 2**28

_SECONDS_BETWEEN_LOOKS = 0.025


class Lane:
    """One thread's way in: through a job of its own while that is small, then the shared one."""

    def __init__(self, feeding: "Feeding", own: Job | None) -> None:
        self.feeding, self.own = feeding, own
        self.rows = 0
        self._parts: list[Any] = []

    def hand_over(self) -> None:
        """Pass on whatever has been gathered."""

    def update(self, batch: pa.RecordBatch) -> None:
        self.rows += batch.num_rows
        self.feeding.look_for_interrupt()
        if self.own is None:
            with self.feeding.lock:
                self.feeding.job.update(batch)
            return
        self.own.update(batch)
        held = self.own.footprint() * len(self.feeding.readers)
        if held > _MOST_OWN_BYTES or not has_room(8 * held):
            self._parts, self.own = [self.own.part()], None

    def end(self) -> list[Any]:
        """The parts to merge."""
        self.hand_over()
        return self._parts if self.own is None else [self.own.part()]


class ArrowLane(Lane):
    """Gathers the vectors that a Python function gets."""

    def __init__(self, feeding: "Feeding") -> None:
        super().__init__(feeding, feeding.job.sibling())
        self._waiting: list[pa.RecordBatch] = []
        self._values = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._values += batch.num_rows * batch.num_columns
        if self._values >= BATCH_VALUES:
            self.hand_over()

    def hand_over(self) -> None:
        waiting, self._waiting, self._values = self._waiting, [], 0
        if waiting:
            self.update(concatenate(waiting).select(self.feeding.job.task.reads))


class Feeding:
    def __init__(self, job: Job, listens: bool, time_zone: str) -> None:
        """`listens` is what `interrupts.listen` said on the caller's thread."""
        self.job, self.listens, self.time_zone = job, listens, time_zone
        self.lock = threading.Lock()
        self.readers: dict[int, Any] = {}  # by thread; lanes, unless the job predicts
        self.fields: Any = None  # what the native route has found out about the rows
        self._stop: Callable[[], None] = lambda: None
        self._closed = False
        self.failure: BaseException | None = None
        self._next_look = 0.0

    def look_for_interrupt(self) -> None:
        if self.listens and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            if interrupts.heard():
                raise DuckregError("Interrupted by Ctrl-C.")

    def when_scan_ends(self, stop: Callable[[], None]) -> None:
        """`stop` keeps the threads from reading on."""
        self._stop = stop
        if self._closed:
            stop()

    def gather(self) -> int:
        """Merge the lanes into the job, once every row has been fed. Returns the row count."""
        self._stop()
        lanes: list[Lane] = list(self.readers.values())
        self.readers = {}
        if lanes:
            runtime = self.job.runtime
            shares = [lanes[a:b] for a, b in runtime.split(len(lanes), 1)]
            ends = runtime.map(lambda own: [p for lane in own for p in lane.end()], shares)
            self.job.merge(*(part for parts in ends for part in parts))
        return sum(lane.rows for lane in lanes)

    def close(self) -> None:
        self._closed = True
        self._stop()
        self.readers = {}
