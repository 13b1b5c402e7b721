"""What one thread does with its vectors: a kernel, its state, and its occasional need of Python."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from duckreg.columns.types import is_scaled
from duckreg.frontends.sql.feeding import BATCH_VALUES, Feeding, Lane
from duckreg.frontends.sql.native import exchange
from duckreg.frontends.sql.native.capi import VECTOR, TypeId, destroy, duckdb, words
from duckreg.frontends.sql.native.fields import Field, in_place, schema_of
from duckreg.jobs import Job
from duckreg.jobs.fit import FitJob
from duckreg.kernels import accumulate, arrow, block, vectors

vectors.link({name: getattr(duckdb, name).address for name in vectors.IMPORTS})

# A kernel that needs nothing of Python still calls it after this many values, some 10 ms of work,
# so that faults and Ctrl-C are noticed.
VALUES_BETWEEN_VISITS = 2**23


class Reader(Protocol):
    kernel: Any
    state: vectors.State

    def visit(self, chunk: int, out: int) -> None:
        """The kernel has dealt with a vector, and asks for Python."""


class SummingLane(Lane):
    """Adds numbers to its job's sums from where they lie."""

    def __init__(
        self, feeding: Feeding, own: Job | None, fields: dict[str, Field], sources: np.ndarray
    ) -> None:
        super().__init__(feeding, own)
        assert isinstance(self.own, FitJob)
        layout, scan = self.own.layout, self.own.scan()
        self._encoder, self._faults = scan.encoder, scan.encoder.new_faults()
        self._encoder.numbers.bind(schema_of(fields))
        self.kernel = vectors.compiled(vectors.sum_rows)
        self.state = vectors.State(
            vectors.SUMMING,
            sources=sources,
            views=arrow.new_views(layout.width),
            space=block.scratch(layout.width, layout.imputed),
            imputed=layout.imputed,
            faults=self._faults,
            starts=np.zeros(2, np.int64),
            rows_between_visits=VALUES_BETWEEN_VISITS // layout.width,
            **scan.sums.cells._asdict(),
            **accumulate.workspace(layout.width)._asdict(),
        )

    def hand_over(self) -> None:
        rows = self.state.take("rows")
        self.rows += rows
        self._encoder.report(self._faults)
        self._faults[:] = 0
        self.feeding.job.runtime.progress.advance(rows)

    def visit(self, chunk: int, out: int) -> None:
        self.hand_over()
        self.feeding.look_for_interrupt()


class Copier:
    """Makes batches of vectors: by a plain copy where it can, or else by DuckDB's converter."""

    def __init__(self, fields: dict[str, Field], least_rows: int) -> None:
        self._names = list(fields)
        self._copied = {name: field for name, field in fields.items() if field.bytes_to_copy}
        converted = {name: field for name, field in fields.items() if not field.bytes_to_copy}
        self._schema = schema_of(converted)
        self._enums = {
            name: exchange.enum_values(field.type.handle)
            for name, field in fields.items()
            if field.type.id == TypeId.ENUM
        }
        self._capacity = (least_rows + 2 * VECTOR - 1) // VECTOR * VECTOR
        self._sources = np.zeros(len(self._copied), vectors.COPIED)
        self._sources["position"] = [field.position for field in self._copied.values()]
        self._sources["size"] = sizes = [field.bytes_to_copy for field in self._copied.values()]
        # A column is its validity bits, then its values.
        self._ends = np.cumsum(
            [0, *(self._capacity // 8 + self._capacity * size for size in sizes)]
        )
        self._arrays = np.zeros((self._capacity // 64, exchange.ARRAY_WORDS), np.int64)
        handles = [field.type.handle for field in converted.values()]
        self._chunk = duckdb.create_data_chunk(words(handles), len(handles)) if handles else 0
        self.kernel = vectors.compiled(vectors.copy_rows)
        self.state = vectors.State(
            vectors.COPYING,
            copied=self._sources,
            converted=np.array([field.position for field in converted.values()], np.int64),
            chunk=self._chunk,
            options=exchange.converter().options,
            arrays=self._arrays,
            least_rows=least_rows,
        )
        self._new_buffer()

    def _new_buffer(self) -> None:
        """A job may keep its batches. Arrow's pool spares us the page faults of fresh memory."""
        self._buffer = pa.allocate_buffer(int(self._ends[-1]))
        self._sources["validity"] = self._buffer.address + self._ends[:-1]
        self._sources["data"] = self._sources["validity"] + self._capacity // 8
        self._sources["has_nulls"] = 0

    def _converted(self) -> list[pa.RecordBatch]:
        arrays = self._arrays[: self.state.take("array_count")]
        return [exchange.take_batch(array, self._schema) for array in arrays]

    def take(self) -> pa.RecordBatch | None:
        rows, parts, columns = self.state.take("rows"), self._converted(), {}
        exchange.check(self.state.take("error"))
        if not rows:
            return None
        if parts:
            converted = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
            columns = dict(zip(self._schema.names, converted.columns, strict=True))
        places = zip(self._ends.tolist(), self._sources["has_nulls"].tolist(), strict=False)
        for (name, field), (start, has_nulls) in zip(self._copied.items(), places, strict=True):
            bits, kind = self._capacity // 8, field.arrow_type
            validity = self._buffer.slice(start, bits) if has_nulls else None
            buffers = [validity, self._buffer.slice(start + bits, rows * kind.bit_width // 8)]
            if name in self._enums:
                columns[name] = pa.DictionaryArray.from_buffers(
                    kind, rows, buffers, self._enums[name]
                )
            else:
                columns[name] = pa.Array.from_buffers(kind, rows, buffers)
        self._new_buffer()
        return pa.record_batch([columns[name] for name in self._names], self._names)

    def __del__(self) -> None:
        self._converted()
        destroy("error_data", self.state.take("error"))
        destroy("data_chunk", self._chunk)


class CopyingLane(Lane):
    def __init__(self, feeding: Feeding, own: Job | None, fields: dict[str, Field]) -> None:
        super().__init__(feeding, own)
        self.copier = Copier(fields, BATCH_VALUES // len(fields) + 1)
        self.kernel, self.state = self.copier.kernel, self.copier.state

    def hand_over(self) -> None:
        if (batch := self.copier.take()) is not None:
            self.update(batch)

    def visit(self, chunk: int, out: int) -> None:
        self.hand_over()


def start_lane(feeding: Feeding, fields: dict[str, Field]) -> SummingLane | CopyingLane:
    own, sources = feeding.job.sibling(), None
    if isinstance(own, FitJob) and own.store is None:
        layout = own.layout
        # The kernels take weights as they are stored, so an encoder must convert decimal ones.
        encodes_weights = layout.weights and is_scaled(fields[layout.weights].arrow_type)
        if layout.has_only_numbers and not encodes_weights:
            sources = in_place(fields, (layout.weights, *layout.numbers))
    if sources is None:
        return CopyingLane(feeding, own, fields)
    return SummingLane(feeding, own, fields, sources)
