"""Row kernels for logistic and Poisson models: many models' deviance and gradient in one look.

A model is a factor for each slot. Its score on a row is their sum of products, plus the offset.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckreg.kernels.accumulate import KEPT, Cells, accept_plain
from duckreg.kernels.arrow import ABSENT, read_column, view_at
from duckreg.kernels.block import (
    ROWS,
    STRIDE,
    Block,
    Rows,
    aligned_zeros,
    next_rows,
    open_block,
    pack,
    slot_values_of,
    slots_of,
    source_row,
)
from duckreg.kernels.elementary import exp, larger, log1p, over, smaller
from duckreg.kernels.gram import add_plain, tile
from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import (
    LANES,
    at,
    fma,
    if_above,
    lane,
    load,
    magnitude,
    pointer,
    prefetch,
    splat,
    store,
    total,
)

BINOMIAL, POISSON = range(2)

# Rows of `Outcomes.views`.
OUTCOMES = 3
TARGET, OFFSET, FOLD = range(OUTCOMES)

# Columns of a model's totals. VARIANCE sums the working weights, and WEIGHT those of the source.
TOTALS = 4
DEVIANCE, PEARSON, VARIANCE, WEIGHT = range(TOTALS)

# A run's survey has each slot's largest magnitude, and then these.
SURVEYED = 3
LEAST_OFFSET, MOST_OFFSET, WRONG_TARGET = range(-SURVEYED, 0)

# Columns of what `probe` finds, each a maximum over rows.
PROBED = 3
CHANGE, GAIN, HARM = range(PROBED)

# Means stay above e^-500, so that a working weight and its reciprocal can both be squared with a
# root to spare. A Poisson mean past e^300 has an infinite deviance.
_LEAST_SCORE, _MOST_SCORE = -500.0, 300.0

# A row's share of Pearson's statistic is capped, since it only sets a scale.
_LEAST_VARIANCE = 1e-8

# Six terms of a series reach rounding while a logarithm misses by less than this.
_CLOSE = 0.01

_TOGETHER = 4


class Outcomes(NamedTuple):
    family: int
    views: np.ndarray
    divisor: float  # of the target as it is stored
    # If above 0, Poisson means are taken to be the targets plus this, which needs no start.
    guess: float


class Models(NamedTuple):
    """Run r has the models first[r]…first[r + 1]."""

    first: np.ndarray
    shifts: np.ndarray  # [runs, width]
    usual_offsets: np.ndarray  # [runs], taken off the offset
    factors: np.ndarray  # [models, slots]
    held_out: np.ndarray  # [models, 2]: the first and last fold that a model leaves out
    layers: np.ndarray  # [models]: which row of `Found.weights` it writes, or -1


class Found(NamedTuple):
    totals: np.ndarray  # [models, TOTALS]
    descent: np.ndarray  # [models, slots]: minus the gradient of half the deviance
    weights: np.ndarray  # [layers, rows]: working weights
    residuals: np.ndarray  # [rows] or empty: the working residuals of layer 0
    survey: np.ndarray  # [runs, slots + SURVEYED], or empty
    tiles: np.ndarray  # empty, or the numbers' products under the weights of the only model


class Lines(NamedTuple):
    """Scratch space, with a value for each row of a block."""

    target: Pointer
    offset: Pointer
    fold: Pointer
    unweigh: Pointer  # 1 over the root of the weight; 0 for a dropped row
    log_target: Pointer
    weights: Pointer
    scores: Pointer  # _TOGETHER of them, which then become residuals
    tile: Pointer


def workspace() -> np.ndarray:
    return aligned_zeros((7 + _TOGETHER) * STRIDE)


@routine
def _open_lines(work: np.ndarray) -> Lines:
    space = pointer(work)
    return Lines(
        space, at(space, STRIDE), at(space, 2 * STRIDE), at(space, 3 * STRIDE),
        at(space, 4 * STRIDE), at(space, 5 * STRIDE), at(space, 7 * STRIDE), at(space, 6 * STRIDE),
    )  # fmt: skip


@routine
def _read_outcomes(
    block: Block, start: int, count: int, outcomes: Outcomes, usual: float, lines: Lines
) -> None:
    """All zero on the rows that are dropped."""
    zero = splat(0.0)
    for k in range(OUTCOMES):
        view, line = view_at(pointer(outcomes.views), k), at(lines.target, k * STRIDE)
        if view.storage != ABSENT:
            shift = usual if k == OFFSET else 0.0
            read_column(view, start, block.order, block.gather, count, shift, line)
            for i in range(0, count, LANES):
                store(line, i, if_above(load(block.values, i), zero, load(line, i), zero))
    for i in range(0, count, LANES):
        root = load(block.values, i)
        inverse = if_above(root, zero, over(splat(1.0), root), zero) if block.weighted else root
        store(lines.unweigh, i, inverse)
    if outcomes.divisor != 1:
        for i in range(count):
            lines.target[i] /= outcomes.divisor
    if outcomes.family == POISSON:
        store(lines.log_target, count, zero)
        for i in range(count):
            y = lines.target[i]
            lines.log_target[i] = math.log(y) if y > 0 and y != 1 else 0.0


@routine
def _largest(column: Pointer, unweigh: Pointer, count: int) -> float:
    most = splat(0.0)
    for i in range(0, count, LANES):
        most = larger(most, magnitude(load(column, i) * load(unweigh, i)))
    largest = 0.0
    for k in range(LANES):
        largest = max(largest, lane(most, k))
    return largest


@routine
def _survey(
    block: Block, count: int, sparse: bool, family: int, lines: Lines, out: Pointer, end: Pointer
) -> None:
    for j in range(block.width):
        out[j] = max(out[j], _largest(at(block.values, j * STRIDE), lines.unweigh, count))
    least, most = end[LEAST_OFFSET], end[MOST_OFFSET]
    for i in range(count):
        y = lines.target[i]
        if (y * (1 - y) != 0) if family == BINOMIAL else y < 0:
            end[WRONG_TARGET] = y
        if block.values[i] > 0:
            least, most = min(least, lines.offset[i]), max(most, lines.offset[i])
    end[LEAST_OFFSET], end[MOST_OFFSET] = least, most
    for i in range(count if sparse else 0):
        for k in range(block.slot_counts[i]):
            slot = slots_of(block, i)[k]
            out[slot] = max(out[slot], abs(slot_values_of(block, i)[k]) * lines.unweigh[i])


@routine
def _score_one(block: Block, count: int, factors: Pointer, out: Pointer) -> None:
    for i in range(0, count, 4 * LANES):
        a = b = c = d = splat(0.0)
        for j in range(block.width - 1):
            f, x = splat(factors[j]), at(block.values, j * STRIDE + i)
            a, b = fma(f, load(x, 0), a), fma(f, load(x, LANES), b)
            c, d = fma(f, load(x, 2 * LANES), c), fma(f, load(x, 3 * LANES), d)
        _store_four(out, i, a, b, c, d)


@routine
def _store_four(out: Pointer, i: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(out, i, a)
    store(out, i + LANES, b)
    store(out, i + 2 * LANES, c)
    store(out, i + 3 * LANES, d)


@routine
def _score_several(
    block: Block, count: int, factors: Pointer, slots: int, models: int, out: Pointer
) -> None:
    """Two to four models, of which the last stands in for any that are lacking."""
    second, third = at(factors, slots), at(factors, min(2, models - 1) * slots)
    fourth = at(factors, (models - 1) * slots)
    for i in range(0, count, 4 * LANES):
        s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = splat(0.0)
        s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = splat(0.0)
        for j in range(block.width - 1):
            x = at(block.values, j * STRIDE + i)
            x0, x1, x2, x3 = load(x, 0), load(x, LANES), load(x, 2 * LANES), load(x, 3 * LANES)
            f = splat(factors[j])
            s00, s01, s02, s03 = fma(f, x0, s00), fma(f, x1, s01), fma(f, x2, s02), fma(f, x3, s03)
            f = splat(second[j])
            s10, s11, s12, s13 = fma(f, x0, s10), fma(f, x1, s11), fma(f, x2, s12), fma(f, x3, s13)
            f = splat(third[j])
            s20, s21, s22, s23 = fma(f, x0, s20), fma(f, x1, s21), fma(f, x2, s22), fma(f, x3, s23)
            f = splat(fourth[j])
            s30, s31, s32, s33 = fma(f, x0, s30), fma(f, x1, s31), fma(f, x2, s32), fma(f, x3, s33)
        _store_four(out, i, s00, s01, s02, s03)
        _store_four(out, STRIDE + i, s10, s11, s12, s13)
        _store_four(out, 2 * STRIDE + i, s20, s21, s22, s23)
        _store_four(out, 3 * STRIDE + i, s30, s31, s32, s33)


@routine
def _score_slots(block: Block, count: int, factors: Pointer, out: Pointer) -> None:
    for i in range(count):
        for k in range(block.slot_counts[i]):
            out[i] += factors[slots_of(block, i)[k]] * slot_values_of(block, i)[k]


@routine
def _binomial(score: Any, target: Any) -> tuple[Any, Any, Any]:
    """Half the deviance, the target less the mean, and the variance. None of them cancels."""
    zero, sign = splat(0.0), target + target - splat(1.0)
    margin = sign * score
    odds = exp(larger(zero - magnitude(margin), splat(_LEAST_SCORE)))
    likelier = over(splat(1.0), splat(1.0) + odds)
    rarer = odds * likelier
    loss = log1p(odds) - smaller(margin, zero)
    return loss, sign * if_above(margin, zero, rarer, likelier), rarer * likelier


@routine
def _poisson(score: Any, target: Any, log_target: Any) -> tuple[Any, Any, Any]:
    """As `_binomial`."""
    mean = exp(smaller(larger(score, splat(_LEAST_SCORE)), splat(_MOST_SCORE)))
    miss = log_target - score
    # Where the mean is close to the target, the plain form cancels. This is miss + exp(-miss) - 1.
    series = splat(1 / 120) - miss * (splat(1 / 720) - miss * splat(1 / 5040))
    series = splat(1 / 2) - miss * (splat(1 / 6) - miss * (splat(1 / 24) - miss * series))
    distance = if_above(target, splat(0.0), magnitude(miss), splat(1.0))
    plain, close = fma(target, miss, mean - target), target * miss * miss * series
    loss = if_above(distance, splat(_CLOSE), plain, close)
    return if_above(score, splat(_MOST_SCORE), splat(np.inf), loss), target - mean, mean


@routine
def _training_roots(block: Block, lines: Lines, i: int, held_out: Pointer) -> Any:
    root, fold = load(block.values, i), load(lines.fold, i)
    later = if_above(fold, splat(held_out[1]), root, splat(0.0))
    return if_above(splat(held_out[0]), fold, root, later)


@routine
def _judge(
    block: Block,
    count: int,
    family: int,
    lines: Lines,
    held_out: Pointer,
    scores: Pointer,
    totals: Pointer,
) -> None:
    """Turn weighted scores into weighted residuals, and leave the working weights in `lines`."""
    zero = losses = squares = variances = weights = splat(0.0)
    for i in range(0, count, LANES):
        root, target = _training_roots(block, lines, i, held_out), load(lines.target, i)
        score = fma(load(scores, i), load(lines.unweigh, i), load(lines.offset, i))
        score = if_above(root, zero, score, zero)
        if family == BINOMIAL:
            loss, residual, variance = _binomial(score, target)
        else:
            loss, residual, variance = _poisson(score, target, load(lines.log_target, i))
        weight, floor = root * root, splat(_LEAST_VARIANCE) * magnitude(residual)
        losses, weights = fma(weight, loss, losses), weights + weight
        squares = fma(weight * residual, over(residual, larger(variance, floor)), squares)
        variances = fma(weight, variance, variances)
        store(scores, i, root * residual)
        store(lines.weights, i, weight * variance)
    totals[DEVIANCE] += 2 * total(losses)
    totals[PEARSON] += total(squares)
    totals[VARIANCE] += total(variances)
    totals[WEIGHT] += total(weights)


@routine
def _judge_guess(
    block: Block,
    count: int,
    guess: float,
    lines: Lines,
    held_out: Pointer,
    scores: Pointer,
    totals: Pointer,
) -> None:
    """As `_judge`, for the quadratic that touches the Poisson loss where means are guessed."""
    for i in range(count):
        root = 0.0 if held_out[0] <= lines.fold[i] <= held_out[1] else block.values[i]
        mean = lines.target[i] + guess
        residual = math.log(mean) - guess / mean - scores[i] * lines.unweigh[i] - lines.offset[i]
        scores[i], lines.weights[i] = root * mean * residual, root * root * mean
        totals[PEARSON] += lines.weights[i] * residual * residual
        totals[VARIANCE] += lines.weights[i]
        totals[WEIGHT] += root * root
    store(scores, count, splat(0.0))


@routine
def _descend_one(block: Block, start: int, count: int, residuals: Pointer, out: Pointer) -> None:
    for j in range(0, block.width, 2):
        x, a, b = at(block.values, j * STRIDE), splat(0.0), splat(0.0)
        ahead, also = next_rows(block, j + 1, start), next_rows(block, j + 2, start)
        for i in range(0, count, LANES):
            prefetch(ahead, i)
            prefetch(also, i)
            residual = load(residuals, i)
            a, b = fma(residual, load(x, i), a), fma(residual, load(x, STRIDE + i), b)
        out[j] += total(a)
        if j + 1 < block.width:
            out[j + 1] += total(b)


@routine
def _descend_several(
    block: Block, start: int, count: int, lines: Lines, models: int, done: int, out: np.ndarray
) -> None:
    """For the rows of `out` from `done` on."""
    for j in range(0, block.width - 1, 4):
        for k in range(16):
            lines.tile[k] = 0.0
        ahead = next_rows(block, j + 1 + (done >> 2 & 3), start)
        tile(lines.scores, at(block.values, j * STRIDE), STRIDE, count, ahead, lines.tile)
        for m in range(models):
            for k in range(min(4, block.width - j)):
                out[done + m, j + k] += lines.tile[4 * m + k]


@routine
def _descend_slots(block: Block, count: int, residuals: Pointer, out: Pointer) -> None:
    for i in range(count):
        for k in range(block.slot_counts[i]):
            out[slots_of(block, i)[k]] += residuals[i] * slot_values_of(block, i)[k]


@routine
def _write_rows(
    block: Block, start: int, count: int, lines: Lines, residuals: Pointer, layer: int, found: Found
) -> None:
    weights = at(pointer(found.weights), layer * found.weights.shape[1])
    for i in range(count):
        weights[source_row(block, start + i)] = lines.weights[i]
    for i in range(count if len(found.residuals) else 0):
        if lines.weights[i] > 0:
            working = residuals[i] * block.values[i] / lines.weights[i]
            found.residuals[source_row(block, start + i)] = working


@routine
def _add_products(block: Block, start: int, count: int, lines: Lines, tiles: Pointer) -> None:
    """While the block is at hand. This spoils it, and takes its target as 0."""
    roots = lines.weights
    for i in range(count):
        roots[i] = math.sqrt(roots[i]) * lines.unweigh[i]
    for j in range(block.width):
        column, kept = at(block.values, j * STRIDE), splat(1.0 if j < block.width - 1 else 0.0)
        for i in range(0, count, LANES):
            store(column, i, load(column, i) * kept * load(roots, i))
    add_plain(block, start, count, tiles)


@kernel
def accept_tiles(tiles: np.ndarray, cells: Cells, check: np.ndarray) -> bool:
    """Add plain products to the first cell, if the row kernel would have kept them."""
    high, low = pointer(cells.high), pointer(cells.low)
    cells.counts[0, KEPT] += 1
    return accept_plain(pointer(tiles), cells.shift.shape[1], pointer(check), high, low)


@kernel
def evaluate(
    rows: Rows,
    starts: np.ndarray,
    outcomes: Outcomes,
    models: Models,
    found: Found,
    work: np.ndarray,
) -> None:
    """Add rows starts[r]…starts[r + 1] to what is `found` of the models of run r, for every r."""
    block, lines, slots = open_block(rows), _open_lines(work), models.factors.shape[1]
    factors, descent = pointer(models.factors), pointer(found.descent)
    for run in range(len(starts) - 1):
        shift, last = at(pointer(models.shifts), run * block.width), models.first[run + 1]
        for start in range(starts[run], starts[run + 1], ROWS):
            count = min(ROWS, starts[run + 1] - start)
            _, sparse = pack(block, start, count, shift, block.unused_faults)
            _read_outcomes(block, start, count, outcomes, models.usual_offsets[run], lines)
            if len(found.survey):
                own = at(pointer(found.survey), run * (slots + SURVEYED))
                end = at(own, slots + SURVEYED)
                _survey(block, count, sparse, outcomes.family, lines, own, end)
            for done in range(models.first[run], last, _TOGETHER):
                together, first = min(_TOGETHER, last - done), at(factors, done * slots)
                if together == 1:
                    _score_one(block, count, first, lines.scores)
                else:
                    _score_several(block, count, first, slots, together, lines.scores)
                for m in range(done, done + together):
                    scores = at(lines.scores, (m - done) * STRIDE)
                    totals = at(pointer(found.totals), m * TOTALS)
                    if sparse:
                        _score_slots(block, count, at(factors, m * slots), scores)
                    held_out = at(pointer(models.held_out), 2 * m)
                    if outcomes.guess > 0:
                        _judge_guess(block, count, outcomes.guess, lines, held_out, scores, totals)
                    else:
                        _judge(block, count, outcomes.family, lines, held_out, scores, totals)
                    if sparse:
                        _descend_slots(block, count, scores, at(descent, m * slots))
                    if models.layers[m] >= 0:
                        _write_rows(block, start, count, lines, scores, models.layers[m], found)
                if together == 1:
                    _descend_one(block, start, count, lines.scores, at(descent, done * slots))
                else:
                    _descend_several(block, start, count, lines, together, done, found.descent)
            if len(found.tiles):
                _add_products(block, start, count, lines, pointer(found.tiles))


@routine
def _size_of_parts(block: Block, count: int, sparse: bool, factors: Pointer, out: Pointer) -> None:
    for i in range(count):
        out[i] = 0.0
    for j in range(block.width - 1):
        factor, column = factors[j], at(block.values, j * STRIDE)
        for i in range(count):
            out[i] += abs(factor * column[i])
    for i in range(count if sparse else 0):
        for k in range(block.slot_counts[i]):
            out[i] += abs(factors[slots_of(block, i)[k]] * slot_values_of(block, i)[k])


@kernel
def probe(
    rows: Rows,
    starts: np.ndarray,
    outcomes: Outcomes,
    models: Models,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Models come in threes: a model, a step from it, and a direction. `out` has a row per three.

    CHANGE is how far the step moves a row's score; as a share of it, where the variance is nil.
    GAIN is how far the direction does, if however far it went on, the row's deviance would fall.
    HARM is any other move by it, as a share of the parts that make that up.
    """
    block, lines, slots = open_block(rows), _open_lines(work), models.factors.shape[1]
    scores, steps, moves = lines.scores, at(lines.scores, STRIDE), at(lines.scores, 2 * STRIDE)
    for run in range(len(starts) - 1):
        shift = at(pointer(models.shifts), run * block.width)
        for start in range(starts[run], starts[run + 1], ROWS):
            count = min(ROWS, starts[run + 1] - start)
            _, sparse = pack(block, start, count, shift, block.unused_faults)
            _read_outcomes(block, start, count, outcomes, models.usual_offsets[run], lines)
            for m in range(models.first[run], models.first[run + 1], 3):
                factors, parts = at(pointer(models.factors), m * slots), lines.weights
                for k in range(3):
                    _score_one(block, count, at(factors, k * slots), at(scores, k * STRIDE))
                    if sparse:
                        _score_slots(block, count, at(factors, k * slots), at(scores, k * STRIDE))
                _size_of_parts(block, count, sparse, at(factors, 2 * slots), parts)
                own = at(pointer(out), m // 3 * PROBED)
                change, gain, harm = own[CHANGE], own[GAIN], own[HARM]
                for i in range(count):
                    if models.held_out[m, 0] <= lines.fold[i] <= models.held_out[m, 1]:
                        continue
                    unweigh, move = lines.unweigh[i], moves[i]
                    score = abs(scores[i] * unweigh + lines.offset[i])
                    scale = score if score > -_LEAST_SCORE else 1.0
                    change = max(change, abs(steps[i]) * unweigh / scale)
                    rises = move > 0 and outcomes.family == BINOMIAL
                    if rises if lines.target[i] > 0 else move < 0:
                        gain = max(gain, abs(move) * unweigh)
                    elif move != 0:
                        harm = max(harm, abs(move) / parts[i])
                own[CHANGE], own[GAIN], own[HARM] = change, gain, harm
