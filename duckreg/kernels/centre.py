"""Take wide data a column at a time, so that each is finished while it is in cache."""

import math
from typing import NamedTuple

import numpy as np

from duckreg.kernels.arrow import View, read_column, view_at
from duckreg.kernels.jit import ZERO, Pointer, kernel, routine
from duckreg.kernels.simd import LANES, at, fma, load_between, pointer, splat, total, typed

# About a shift taken from the data, only a constant has less than this share of its squares left.
_CONSTANT = 1e-24

# So many rows give most columns their shift.
_FIRST_ROWS = 8


class Source(NamedTuple):
    """Some rows of every term, and of the target."""

    views: np.ndarray  # of the block's columns
    codes: np.ndarray  # [categories, all rows]
    slots: np.ndarray  # each term's
    categories: np.ndarray  # each term's, or -1 for a number
    order: np.ndarray  # empty to take the rows as they lie
    weights: np.ndarray  # of the rows taken
    roots: np.ndarray
    units: np.ndarray


class Centres(NamedTuple):
    """By term, in stored units. The mean is shift + offset. All start as 0."""

    shift: np.ndarray
    offset: np.ndarray
    spread: np.ndarray


@routine
def _dot(a: Pointer, b: Pointer, count: int) -> float:
    even = odd = splat(0.0)
    for i in range(0, count, 2 * LANES):
        left, k = count - i, i + LANES
        even = fma(load_between(a, i, 0, left), load_between(b, i, 0, left), even)
        odd = fma(load_between(a, k, 0, left - LANES), load_between(b, k, 0, left - LANES), odd)
    return total(even + odd)


@kernel
def mark_unclean(
    views: np.ndarray, start: int, stop: int, work: np.ndarray, out: np.ndarray
) -> None:
    """Mark the columns that may have a gap or an infinity. `work` has a place for each row."""
    column, none = pointer(work), typed(ZERO, np.int32)
    for j in range(start, stop):
        read_column(view_at(pointer(views), j), ZERO, none, ZERO > 0, len(work), 0.0, column)
        out[j] = not _dot(column, column, len(work)) < np.inf


@routine
def _shift(view: View, order: Pointer, gather: bool, count: int, column: Pointer) -> float:
    """A value of least magnitude, as `block.anchor` takes."""
    least = np.inf
    for looked in (min(_FIRST_ROWS, count), count):
        read_column(view, ZERO, order, gather, looked, 0.0, column)
        for i in range(looked):
            least = column[i] if abs(column[i]) < abs(least) else least
        if least < np.inf:
            return least
    return 0.0


@routine
def _mean(column: Pointer, weights: Pointer, count: int, weight: float) -> float:
    summed = _dot(column, weights, count)
    if math.isnan(summed):
        summed = weight = 0.0
        for i in range(count):
            if not math.isnan(column[i]):
                summed, weight = summed + column[i] * weights[i], weight + weights[i]
    return summed / weight if weight > 0 else 0.0


@kernel
def centre(
    source: Source,
    start: int,
    stop: int,
    centres: Centres,
    training: bool,
    intercept: bool,
    out: np.ndarray,
) -> None:
    """Fill out[start:stop] with weighted terms, gaps at their mean; centred, with an `intercept`.

    Rows for `training` set the centres, and others use them.
    """
    views, codes, slots, categories, rows, weights, row_roots, units = source
    shifts, offsets, spreads = centres
    count, order, gather, roots = len(row_roots), pointer(rows), len(rows) > 0, pointer(row_roots)
    weight = _dot(roots, roots, count)
    for j in range(start, stop):
        column = at(pointer(out), j * count)
        if categories[j] >= 0:
            for i in range(count):
                column[i] = codes[categories[j], order[i] if gather else i] == slots[j]
        else:
            view = view_at(pointer(views), slots[j])
            if training:
                shifts[j] = _shift(view, order, gather, count, column)
            read_column(view, ZERO, order, gather, count, shifts[j], column)
        if training:
            offsets[j] = _mean(column, pointer(weights), count, weight)
        offset, unit = offsets[j], units[j]
        for i in range(count):
            value = (column[i] - offset) * roots[i]
            column[i] = 0.0 if math.isnan(value) else value
        kept = 1.0
        if training:
            spreads[j] = _dot(column, column, count)
            if spreads[j] <= _CONSTANT * offset * offset * weight:
                spreads[j] = kept = 0.0
        if kept == 0 or unit != 1 or not intercept:
            mean = 0.0 if intercept else shifts[j] + offset
            for i in range(count):
                column[i] = (column[i] * kept + mean * roots[i]) * unit
