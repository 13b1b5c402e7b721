"""How one thread predicts for its vectors: by a kernel where it can, or else in Python."""

import ctypes
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from duckreg.columns.numbers import Numbers
from duckreg.frontends.sql.feeding import Feeding
from duckreg.frontends.sql.native import exchange
from duckreg.frontends.sql.native.capi import VECTOR, TypeId, duckdb
from duckreg.frontends.sql.native.fields import Field, in_place, schema_of
from duckreg.frontends.sql.native.readers import VALUES_BETWEEN_VISITS, Copier
from duckreg.jobs.apply import PredictJob
from duckreg.kernels import arrow, memo, predictions, vectors
from duckreg.models.linear import LinearScores
from duckreg.models.predict import Predictor
from duckreg.terms.expressions import Expression, Operation

# Past these, each thread's memos or registers would take much memory.
_MOST_VALUES, _MOST_REGISTERS = 2**18, 2**10

# The room for long text doubles from the one to the other.
_LEAST_TEXT_BYTES, _MOST_TEXT_BYTES = 2**19, 2**26


class _Unsuited(Exception):
    """The kernel cannot apply this model to these types."""


class BatchPredictor:
    """Copies each vector for Python."""

    def __init__(self, feeding: Feeding, predictor: Predictor, fields: dict[str, Field]) -> None:
        self._feeding, self._predictor = feeding, predictor
        self.copier = Copier(fields, least_rows=0)
        self.kernel, self.state = self.copier.kernel, self.copier.state

    def visit(self, chunk: int, out: int) -> None:
        self._feeding.look_for_interrupt()
        if (batch := self.copier.take()) is not None:
            _write(self._predictor, batch, out)


def _write(predictor: Predictor, batch: pa.RecordBatch, out: int) -> None:
    if len(predictor.outputs.names) > 1:
        exchange.write(predictor.as_lists(batch), out)
    else:
        values = predictor.predict(batch)[0]
        ctypes.memmove(duckdb.vector_get_data(out), values.ctypes.data, values.nbytes)
        vectors.nan_to_null(out, len(values))


def _bytes_per_value(field: Field) -> int:
    if field.type.id == TypeId.VARCHAR:
        return memo.TEXT
    if size := 1 if field.type.id == TypeId.BOOLEAN else field.bytes_to_copy:
        return size
    raise _Unsuited


class _Memo:
    """Has room for the model's `known` combinations of these columns, and for some strangers."""

    def __init__(self, columns: Sequence[Field], known: int) -> None:
        if known * len(columns) > _MOST_VALUES:
            raise _Unsuited
        size = 2 << ((known + VECTOR) * len(columns)).bit_length()
        self._table = np.zeros((size, memo.WORDS), np.int64)
        self._text_bytes = max(_LEAST_TEXT_BYTES, 16 * size)
        self._places = np.empty(VECTOR, np.int64)
        self.state = vectors.State(
            memo.MEMO,
            columns=np.array([(own.position, _bytes_per_value(own)) for own in columns], np.int64),
            table=self._table,
            text=np.empty(self._text_bytes, np.uint8),
            places=self._places,
            answers=np.empty(VECTOR, np.int32),
        )

    def learn(self, answers: np.ndarray) -> None:
        """For the rows of the last vector."""
        self._table[self._places[: len(answers)], memo.ANSWER] = answers + memo.RAISED

    def clear(self) -> None:
        self._table[:] = 0
        if 2 * self.state.take("text_bytes") > self._text_bytes:
            self._text_bytes = min(2 * self._text_bytes, _MOST_TEXT_BYTES)
        self.state.set(entries=0, text=np.empty(self._text_bytes, np.uint8))


class _Arithmetic:
    """A formula's terms as steps on registers, each of which holds a vector."""

    def __init__(self, first_view: int) -> None:
        self._first_view = first_view
        self.registers: dict[Expression, int] = {}
        self.reads: list[str] = []
        self.steps: list[tuple[int, int, int, int]] = []

    def register(self, node: Expression) -> int:
        if node in self.registers:
            return self.registers[node]
        step = None
        if isinstance(node, str):
            step = predictions.READ, self._first_view + len(self.reads), 0
            self.reads.append(node)
        elif isinstance(node, Operation):
            name, first, last = node.name, node.operands[0], node.operands[-1]
            if name == "**" and last == 2.0:
                name, last = "*", first
            if name not in predictions.OPERATIONS:
                raise _Unsuited
            step = predictions.OPERATIONS[name], self.register(first), self.register(last)
        place = self.registers[node] = len(self.registers)
        if place >= _MOST_REGISTERS:
            raise _Unsuited
        if step is not None:
            self.steps.append((step[0], place, step[1], step[2]))
        return place

    def new_registers(self) -> np.ndarray:
        registers = np.empty((len(self.registers), VECTOR))
        for node, place in self.registers.items():
            if isinstance(node, float):
                registers[place] = node
        return registers


def _numbers(scores: LinearScores, variant: int, fields: dict[str, Field]) -> dict[str, np.ndarray]:
    """The arrays of the kernel's state that say where each number comes from."""
    model, arithmetic = scores.model, _Arithmetic(len(scores.names))
    computed = {
        j: arithmetic.register(scores.derived[name])
        for j, name in enumerate(scores.names)
        if name in scores.derived
    }
    categories = np.zeros(len(model.categories), predictions.CATEGORY)
    for k, (own, scale) in enumerate(zip(model.categories, scores.scale_names, strict=True)):
        fills = own.effects if own.fills is None else own.fills
        register = -1 if scale is None else arithmetic.register(scores.derived.get(scale, scale))
        addresses = own.effects[variant].ctypes.data, fills[variant].ctypes.data
        categories[k] = *addresses, own.effects.shape[-1], register
    names = [None if j in computed else name for j, name in enumerate(scores.names)]
    names += arithmetic.reads
    if (sources := in_place(fields, names)) is None:
        raise _Unsuited
    numbers, views = Numbers(names, scores.columns), arrow.new_views(len(names))
    if names:
        numbers.bind(schema_of(fields))
    registers = arithmetic.new_registers()
    for j, place in computed.items():
        views[j] = arrow.View(arrow.FLOAT64, registers[place].ctypes.data, validity=0, first=0)
    return {
        "sources": sources,
        "views": views,
        "divisors": numbers.divisors,
        "categories": categories,
        "steps": np.array(arithmetic.steps, np.int64).reshape(-1, 4),
        "registers": registers,
    }


class VectorPredictor:
    """Needs Python only to learn a new key or level, and to word a fault."""

    def __init__(self, feeding: Feeding, predictor: Predictor, fields: dict[str, Field]) -> None:
        self._feeding, self._predictor, self._fields = feeding, predictor, fields
        scores, variant = predictor.scores, predictor.outputs.variants[0]
        model = scores.model
        family = predictions.NO_FAMILY if model.family is None else model.family.code
        if len(predictor.outputs.names) > 1 or family not in predictions.FAMILIES:
            raise _Unsuited
        matched = [(own.columns, own.effects.shape[-1]) for own in model.categories]
        matched += [(tuple(model.key_names), model.shape[1])] * bool(model.key_names)
        self._memos = [
            _Memo([fields[scores.inputs[name]] for name in names], known)
            for names, known in matched
        ]
        self.state = vectors.State(
            predictions.PREDICTING,
            rows_between_visits=VALUES_BETWEEN_VISITS // (len(fields) + len(scores.names)),
            family=family,
            keyed=bool(model.key_names),
            intercepts=model.intercepts[variant],
            slopes=model.slopes[variant],
            fills=model.fills[variant],
            memos=np.array([own.state.address for own in self._memos], np.int64),
            itself=np.array([[1.0], [np.nan]]),
            space=np.empty(4 * VECTOR),
            **_numbers(scores, variant, fields),
        )
        self.kernel = vectors.compiled(predictions.predict_rows)
        self._copier: Copier | None = None

    def visit(self, chunk: int, out: int) -> None:
        self.state.take("rows")
        self._feeding.look_for_interrupt()
        if not (undone := self.state.take("undone")):
            return
        self._copier = self._copier or Copier(self._fields, least_rows=0)
        self._copier.kernel.ctypes(self._copier.state.address, chunk, out)
        batch = self._copier.take()
        assert batch is not None
        if undone == memo.FULL:
            for own in self._memos:
                own.clear()
            undone = self._again(chunk, out)
        if undone == memo.UNKNOWN:
            rows = self._predictor.scores.read(batch)
            groups = [] if rows.unknown is None else [np.where(rows.unknown, -1, rows.groups)]
            for own, answers in zip(self._memos, [*rows.cells, *groups], strict=True):
                own.learn(answers)
            undone = self._again(chunk, out)
        if undone:
            _write(self._predictor, batch, out)

    def _again(self, chunk: int, out: int) -> int:
        self.kernel.ctypes(self.state.address, chunk, out)
        return self.state.take("undone")


def start_predictor(feeding: Feeding, fields: dict[str, Field]) -> VectorPredictor | BatchPredictor:
    job = feeding.job.sibling()
    assert isinstance(job, PredictJob)
    try:
        return VectorPredictor(feeding, job.predictor, fields)
    except _Unsuited:
        return BatchPredictor(feeding, job.predictor, fields)
