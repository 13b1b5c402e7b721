"""The kernel that applies a model to DuckDB's vectors where they lie.

It leaves a vector to Python if that has a new key or level, or anything that may be a fault.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from duckreg.kernels.jit import ZERO, Pointer, routine
from duckreg.kernels.likelihood import BINOMIAL, POISSON
from duckreg.kernels.memo import KNOWN, MEMO, recall
from duckreg.kernels.scores import add_numbers, filled
from duckreg.kernels.simd import at, pointer, typed
from duckreg.kernels.vectors import (
    data_of,
    matrix,
    nan_to_null,
    record,
    record_at,
    size_of,
    vector,
    vector_of,
    view_columns,
)

# The first views are of the numbers that have slopes, and the others of what `steps` read.
# `memos` has the address of each category's memo, and last that of the keys' if there are any.
# A row of `steps` is an operation, the register that it writes, and those of its operands.
PREDICTING = record(
    "rows rows_between_visits undone family keyed",
    "sources views divisors intercepts slopes fills memos categories steps registers itself space",
)
# The addresses of [groups, cells] arrays, and the register that the effects multiply, or -1.
CATEGORY = record("effects fills cells register")

READ, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, NEGATE, LOG, LOG1P, EXP, SQRT, ABS = range(12)
OPERATIONS = {
    "+": ADD, "-": SUBTRACT, "*": MULTIPLY, "/": DIVIDE, "**": POWER, "negate": NEGATE,
    "log": LOG, "log1p": LOG1P, "exp": EXP, "sqrt": SQRT, "abs": ABS,
}  # fmt: skip
NO_FAMILY = -1
FAMILIES = (NO_FAMILY, BINOMIAL, POISSON)

# Why a vector is undone, beside what `memo.recall` returns.
NOT_FINITE = -1

_CATEGORY_BYTES = CATEGORY.itemsize


@routine
def _operate(operation: int, a: float, b: float) -> float:
    if operation == ADD:
        return a + b
    if operation == SUBTRACT:
        return a - b
    if operation == MULTIPLY:
        return a * b
    if operation == DIVIDE:
        return a / b
    if operation == POWER:
        return np.nan if math.isnan(a + b) else a**b
    if operation == LOG:
        return math.log(a)
    if operation == LOG1P:
        return math.log1p(a)
    if operation == EXP:
        return math.exp(a)
    if operation == SQRT:
        return math.sqrt(a)
    return -a if operation == NEGATE else abs(a)


@routine
def _compute(operation: int, a: Pointer, b: Pointer, count: int, out: Pointer) -> bool:
    """Whether only gaps have led to anything but a finite number."""
    if operation == MULTIPLY:  # the usual one gets a loop of vectors
        for i in range(count):
            out[i] = a[i] * b[i]
    else:
        for i in range(count):
            out[i] = _operate(operation, a[i], b[i])
    faults = 0
    for i in range(count):
        faults += not (abs(out[i]) < np.inf) | math.isnan(a[i]) | math.isnan(b[i])
    return faults == 0


@routine
def _add(
    state: Any, first: int, groups: np.ndarray, by: tuple[np.ndarray, np.ndarray], out: np.ndarray
) -> bool:
    """Slope times number, for the views from `first` on. False if one holds infinity."""
    views, divisors = matrix(state.views, np.int64), vector(state.divisors, np.float64)
    stop, space = first + by[0].shape[1], vector(state.space, np.float64)
    numbers = views[first:stop], ZERO, len(out), divisors[first:stop]
    return add_numbers(*numbers, groups, by[0], by[1], space, out) < 0


@routine
def _run_steps(state: Any, count: int) -> bool:
    steps, registers = matrix(state.steps, np.int64), matrix(state.registers, np.float64)
    itself = matrix(state.itself, np.float64)  # a slope of 1, and no fill
    one_model = carray(typed(state.steps[0], np.int32), (0,))
    for k in range(len(steps)):
        operation, out, a, b = steps[k, 0], registers[steps[k, 1]], steps[k, 2], steps[k, 3]
        if operation == READ:
            for i in range(count):
                out[i] = 0.0
            fine = _add(state, a, one_model, (itself[:1], itself[1:]), out[:count])
        else:
            operands = pointer(registers[a]), pointer(registers[b])
            fine = _compute(operation, operands[0], operands[1], count, pointer(out))
        if not fine:
            return False
    return True


@routine
def _answers(state: Any, memo: int) -> Pointer:
    return typed(record_at(vector(state.memos, np.int64)[memo], MEMO).answers[0], np.int32)


@routine
def _add_categories(state: Any, groups: np.ndarray, out: np.ndarray) -> None:
    registers = typed(state.registers[0], np.float64)
    for c in range(state.categories[1]):
        own, cells = (
            record_at(state.categories[0] + c * _CATEGORY_BYTES, CATEGORY),
            _answers(state, c),
        )
        effects, fills = typed(own.effects, np.float64), typed(own.fills, np.float64)
        numbers, width = at(registers, own.register * state.registers[2]), own.cells
        scaled = own.register >= 0
        for i in range(len(out)):
            cell = (groups[i] * width if len(groups) else 0) + cells[i]
            out[i] += effects[cell] * (filled(numbers[i], fills[cell]) if scaled else 1.0)


@routine
def _predict(state: Any, chunk: int, out: np.ndarray) -> int:
    memos, count, worst = vector(state.memos, np.int64), len(out), KNOWN
    for k in range(len(memos)):
        worst = max(worst, recall(record_at(memos[k], MEMO), vector_of(chunk, 1), count))
    if worst != KNOWN:
        return worst
    view_columns(chunk, state)
    if not _run_steps(state, count):
        return NOT_FINITE
    intercepts, found = vector(state.intercepts, np.float64), typed(state.memos[0], np.int32)
    if state.keyed:
        found = _answers(state, len(memos) - 1)
        for i in range(count):
            out[i], found[i] = np.nan if found[i] < 0 else intercepts[found[i]], max(found[i], 0)
    else:
        out[:] = intercepts[0]
    groups = carray(found, (count * state.keyed,))
    _add_categories(state, groups, out)
    by = matrix(state.slopes, np.float64), matrix(state.fills, np.float64)
    if not _add(state, ZERO, groups, by, out):
        return NOT_FINITE
    for i in range(0 if state.family == NO_FAMILY else count):
        out[i] = 1 / (1 + math.exp(-out[i])) if state.family == BINOMIAL else math.exp(out[i])
    return KNOWN


def predict_rows(address: int, chunk: int, out: int) -> int:
    state, count = record_at(address, PREDICTING), size_of(chunk)
    state.undone = _predict(state, chunk, carray(typed(data_of(out), np.float64), (count,)))
    if state.undone:
        return 1
    nan_to_null(out, count)
    state.rows += count
    return state.rows >= state.rows_between_visits
