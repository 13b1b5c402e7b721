"""One running call of a table function. DuckDB pushes rows; the arithmetic runs beside it."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent import futures
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg import jobs
from duckreg.columns.layout import Names
from duckreg.columns.types import Column, Kind, from_duckdb
from duckreg.errors import DuckregError
from duckreg.frontends.sql import interrupts
from duckreg.frontends.sql.plans import ESTIMATES, KEY, LATERAL, ROW
from duckreg.models.predict import Predictor, check_output, model_inputs
from duckreg.models.score import Scorer
from duckreg.models.stored import StoredModel
from duckreg.progress import Progress
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.threads import submit

# Rows are handed over once they hold this many values; more would fall out of the CPU's cache.
_HANDOVER_VALUES = 2**19

# With fewer columns than this DuckDB is the slower side, so its thread keeps a core to itself.
_ARITHMETIC_BOUND = 128

# The query waits in turns of this many seconds. If it has not come back after `_PATIENCE`, it was
# probably interrupted, so solving stops; should the query come back after all, solving starts over.
_TURN, _PATIENCE = 0.05, 0.5


class _Abandoned(Exception):
    pass


class _Watch(Progress):
    deadline, closed = float("inf"), False

    def advance(self, count: int = 0) -> None:
        if self.closed or time.monotonic() > self.deadline:
            raise _Abandoned


def _as_batch(parts: list[pa.ChunkedArray]) -> pa.RecordBatch:
    chunks = [chunk for part in parts for chunk in part.chunks]
    return pa.RecordBatch.from_struct_array(
        chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    )


class Call(ABC):
    """Subclasses say what to do with the rows; this class keeps DuckDB's threads from waiting."""

    def __init__(self, request: Request, columns: dict[str, Column], threads: int) -> None:
        self.request, self._columns = request, columns
        self._names = Names(list(columns), ignore_case=True)
        self._watch, self._lock = _Watch(), threading.Lock()
        self._runtime = Runtime.start(request.options.device, threads, self._watch)
        self._threads = self._runtime.threads
        self._waiting: list[pa.ChunkedArray] = []
        self._rows = self._values = self._width = 0
        self._next_look = float("inf")
        self._feeding: futures.Future[None] | None = None
        self._solving: futures.Future[pl.DataFrame] | None = None

    @abstractmethod
    def _update(self, batch: pa.RecordBatch) -> None: ...

    def _end_scan(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _finish(self) -> pl.DataFrame: ...

    def require_fed(self, counts: list[int]) -> None:
        """Under a lateral join, DuckDB feeds one job the rows of every outer row."""
        if counts != [self._rows]:
            raise DuckregError(LATERAL)

    def listen(self) -> None:
        interrupts.heard()  # an earlier Ctrl-C was not meant for this call
        self._next_look = 0.0

    def _look_for_interrupt(self) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _TURN / 2
            if interrupts.heard():
                raise KeyboardInterrupt

    def feed(self, rows: pa.ChunkedArray) -> None:
        with self._lock:
            self._waiting.append(rows)
            self._rows += len(rows)
            self._width = self._width or rows.type.num_fields
            self._values += len(rows) * self._width
            if self._values >= _HANDOVER_VALUES:
                self._hand_over(beside=self._threads > 1)

    def _hand_over(self, beside: bool = False) -> None:
        """At most one batch is in work and one filling, which bounds memory."""
        self._look_for_interrupt()
        if self._feeding is not None:
            self._feeding.result()
        parts, self._waiting, self._values = self._waiting, [], 0
        self._runtime.threads = self._threads - (beside and self._width < _ARITHMETIC_BOUND)
        if beside:
            self._feeding = submit(lambda: self._update(_as_batch(parts)))
        elif parts:
            self._update(_as_batch(parts))

    def wait(self, last: bool) -> bool:
        """Whether the result is ready after one more turn. The last turn lasts until it is."""
        self._look_for_interrupt()
        self._watch.deadline = float("inf")
        if self._solving is None:
            self._started = time.monotonic()
            self._hand_over()
            self._end_scan()
        if self._solving is None or (self._solving.done() and self._gave_up()):
            self._solving = submit(self._finish)
        # Turns lengthen slowly, so that the plan's fixed number of them covers a day.
        turn = max(_TURN, (time.monotonic() - self._started) / 200)
        futures.wait([self._solving], None if last else turn)
        self._watch.deadline = time.monotonic() + _PATIENCE
        return self._solving.done() and not self._gave_up()

    def _gave_up(self) -> bool:
        return self._solving is not None and isinstance(self._solving.exception(), _Abandoned)

    def result(self) -> pa.Table:
        assert self._solving is not None
        return self._solving.result().to_arrow(compat_level=pl.CompatLevel.newest())

    def close(self) -> None:
        self._watch.closed = True


class FitCall(Call):
    def __init__(self, request: Request, columns: dict[str, Column], threads: int) -> None:
        super().__init__(request, columns, threads)
        task = jobs.prepare(request, self._names)
        request = task.request
        if request.options.by:
            request = replace(request, options=replace(request.options, by=(KEY,)))
        task = replace(task, request=request, keys=[ROW])
        self._job = jobs.start(
            task, columns | {KEY: Column(KEY, Kind.OTHER, "BLOB")}, self._runtime
        )

    def _update(self, batch: pa.RecordBatch) -> None:
        self._job.update(batch)

    def _end_scan(self) -> None:
        self._job.end_scan()

    def _finish(self) -> pl.DataFrame:
        table = self._job.finish()
        if not self._job.row_for_row:
            return table.hstack([pl.Series(ROW, np.arange(len(table)))])
        rows, *estimates, counts = table.get_columns()
        packed = pl.select(pl.concat_arr(estimates).arr.to_list()).to_series()
        return pl.DataFrame({ROW: rows, ESTIMATES: packed, "n_obs": counts})

    def close(self) -> None:
        super().close()
        self._job.close()


class ModelCall(Call):
    """Is fed the model first, then the rows to predict or score."""

    def __init__(self, request: Request, columns: dict[str, Column], threads: int) -> None:
        super().__init__(request, columns, threads)
        self._model_rows: list[pa.RecordBatch] = []
        self._scorer: Scorer | None = None

    def _update(self, batch: pa.RecordBatch) -> None:
        if self._scorer is None:
            self._model_rows.append(batch)
        else:
            self._scorer.update(batch)

    def load_model(self) -> None:
        self._hand_over()
        table = pa.Table.from_batches(self._model_rows) if self._model_rows else pa.table({})
        model, options = StoredModel(table, self._runtime), self.request.options
        self._predictor = Predictor(
            model, model_inputs(model, self._names), self._columns, self._runtime
        )
        self._model_rows, self._rows, self._width = [], 0, 0
        if options.target is None:
            check_output(options.output, self._names)
            return
        target = self._names.find(options.target, "target")
        self._scorer = Scorer(model, self._predictor, target, self._columns, self._runtime)
        self._a_row_of_each = table[ROW].to_numpy()[
            np.unique(model.row_group, return_index=True)[1]
        ]

    def predict(self, rows: pa.ChunkedArray) -> pa.Array:
        self._look_for_interrupt()
        with self._lock:
            return pa.array(self._predictor.predict(_as_batch([rows]))[0], from_pandas=True)

    def _finish(self) -> pl.DataFrame:
        assert self._scorer is not None
        measures = self._scorer.measures(np.arange(len(self._a_row_of_each)))
        return pl.DataFrame({ROW: self._a_row_of_each, **measures})


def start_call(request: Request, schema: list[list[str]], threads: int) -> Call:
    kind: Callable[..., Call] = ModelCall if "model" in request.function.required else FitCall
    return kind(
        request, {name: from_duckdb(name, type_name) for name, type_name in schema}, threads
    )
