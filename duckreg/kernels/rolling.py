"""Sums over moving windows, without ever subtracting a row that has left.

A sliding window is the tail of a *front* stretch, whose tails are all summed in advance, plus a
*back* stretch that grows row by row. So an outlier leaves no trace once it is out of the window.
An expanding window keeps its sums about its own mean, which each row moves (Welford's update).
"""

from typing import NamedTuple

import numpy as np

from duckreg.kernels.accumulate import Cells
from duckreg.kernels.double_double import add, add_scaled, product, scale
from duckreg.kernels.jit import ONE, Pointer, kernel, routine
from duckreg.kernels.simd import at, pointer

# A window whose columns each keep this share of their squares is solved here, in doubles.
_EASY = 1e-4

# Sums of squares below this have lost digits, or those of their low parts, to underflow.
FADED = 1e-280

# In half-lives. Exact sums take their shift from rows this recent, and renew it this often: about
# a row that has faded, the spread of those that still count would be lost in the offset.
_RECENT = 30.0

# In half-lives: an older row's weight is exactly 0 as a double.
_VANISHED = 2200.0

# Decay would leave smaller values stuck among the subnormal numbers, short of 0.
_LEAST = 1e-300


class Timeline(NamedTuple):
    """Rows in order, and the window that ends at each."""

    rows: np.ndarray  # [n, width], the root of the weight first
    times: np.ndarray  # in half-lives; empty without decay
    starts: np.ndarray
    ends: np.ndarray


class Growth(NamedTuple):
    """An expanding window between two calls. Arrays hold high parts, then low ones."""

    rows: np.ndarray  # the first row that it has summed, and one past the last
    mean: np.ndarray  # [2, width], with the total weight in column 0
    centred: np.ndarray  # [2, packed size]: products about the mean
    work: np.ndarray  # [4, packed size]


def new_growth(width: int) -> Growth:
    size = width * (width + 1) // 2
    return Growth(np.full(2, -1), np.zeros((2, width)), np.zeros((2, size)), np.zeros((4, size)))


@routine
def _choose_shift(timeline: Timeline, start: int, stop: int, exact: bool, shift: Pointer) -> None:
    """The front's last row is in all its windows; exact sums prefer the values of least size."""
    rows, times, latest = timeline.rows, timeline.times, -1
    for i in range(stop - 1, start - 1, -1):
        if latest >= 0 and (not exact or (len(times) > 0 and times[latest] - times[i] > _RECENT)):
            return
        if rows[i, 0] > 0:
            for j in range(1, rows.shape[1]):
                shift[j] = rows[i, j] if latest < 0 or abs(rows[i, j]) < abs(shift[j]) else shift[j]
            latest = max(latest, i)


@routine
def _add_row(
    row: Pointer, root: float, shift: Pointer, width: int, exact: bool,
    before: Pointer, decay: float, after: Pointer, z: Pointer,
) -> None:  # fmt: skip
    """after = decay * before + the row's products. Low parts follow the high ones."""
    size, k = width * (width + 1) // 2, 0
    z[0] = root
    for j in range(1, width):
        z[j] = (row[j] - shift[j]) * root if root > 0 else 0.0
    for i in range(width):
        for j in range(i + 1):
            if exact:
                high, low = product(z[i], z[j])
                after[k], after[size + k] = add_scaled(
                    high, low, before[k], before[size + k], decay
                )
            else:
                after[k] = z[i] * z[j] + decay * before[k]
            k += 1


@routine
def _solve(
    sums: Pointer, width: int, first: int, ridge: Pointer, shift: Pointer, out: Pointer
) -> bool:
    """Coefficients by L D L' in place, from column `first`. False if that would lose digits."""
    target = width - 1
    total, squares = sums[target * (target + 1) // 2], sums[target * (target + 3) // 2]
    if first == 0 and total * (total / sums[0]) > (1 - _EASY) * squares:
        return False  # the target's shift is far from the rows that count
    for i in range(first, width):
        row = at(sums, i * (i + 1) // 2)
        for j in range(first, i):
            other, rest = at(sums, j * (j + 1) // 2), row[j]
            for k in range(first, j):
                rest -= row[k] * other[k]
            row[j] = rest
        whole = pivot = row[i] + ridge[i]
        for j in range(first, i):
            factor = row[j] * sums[j * (j + 3) // 2]
            pivot, row[j] = pivot - factor * row[j], factor
        if 0 < whole < FADED or (i < target and whole != 0 and not _EASY * whole < pivot < np.inf):
            return False
        row[i] = 1 / pivot if whole != 0 else 0.0
    out[0], offset = 0.0, shift[target]
    for i in range(target - 1, first - 1, -1):
        value = sums[target * (target + 1) // 2 + i]
        for j in range(i + 1, target):
            value -= sums[j * (j + 1) // 2 + i] * out[j]
        out[i], offset = value, offset - value * shift[i]
    out[0] += offset
    for i in range(first, target):
        out[i] = out[i] if sums[i * (i + 3) // 2] != 0 else np.nan
    return True


@kernel
def slide(
    timeline: Timeline,
    chosen: np.ndarray,
    intercept: bool,
    ridge: np.ndarray,
    solved: np.ndarray,
    out: np.ndarray,
    cells: Cells,
    work: np.ndarray,
) -> None:
    """Solve the chosen windows into `out`, marking those that were easy enough.

    Given cells, sum window chosen[k] exactly into cell k instead. `work` has a row for each row of
    the longest window and four more.
    """
    rows, times, starts, ends = timeline
    width, exact, decays = rows.shape[1], len(cells.high) > 0, len(times) > 0
    size, stride = width * (width + 1) // 2, work.shape[1]
    shift, z, sums = pointer(work), at(pointer(work), width), at(pointer(work), stride)
    back, tails = at(sums, stride), at(sums, 2 * stride)
    low = split = end = 0
    for k in range(len(chosen)):
        start, stop = starts[chosen[k]], ends[chosen[k]]
        stale = False
        if exact and decays:
            start += np.searchsorted(times[start:stop], times[stop - 1] - _VANISHED)
            stale = split > 0 and times[stop - 1] - times[split - 1] > _RECENT
        if stale or not low <= start < split or stop < end:
            low, split, end = start, stop, stop
            if intercept or exact:
                _choose_shift(timeline, start, stop, exact, shift)
            for entry in range(stride):
                back[entry] = 0.0
            for i in range(stop - 1, start - 1, -1):
                root = rows[i, 0] * (np.exp2((times[i] - times[stop - 1]) / 2) if decays else 1.0)
                shorter, row = at(tails, (stop - 1 - i) * stride), at(pointer(rows), i * width)
                _add_row(row, root, shift, width, exact, shorter, 1.0, at(shorter, stride), z)
        for i in range(end, stop):
            decay = np.exp2(times[i - 1] - times[i]) if decays else 1.0
            _add_row(
                at(pointer(rows), i * width), rows[i, 0], shift, width, exact, back, decay, back, z
            )
        end, tail = stop, at(tails, (split - start) * stride)
        decay = np.exp2(times[split - 1] - times[stop - 1]) if decays else 1.0
        if exact:
            for entry in range(size):
                high, rest = scale(tail[entry], tail[size + entry], decay)
                cells.high[k, entry], cells.low[k, entry] = add(
                    high, rest, back[entry], back[size + entry]
                )
            for j in range(width):
                cells.shift[k, j] = shift[j]
        else:
            for entry in range(size):
                sums[entry] = decay * tail[entry] + back[entry]
            result = at(pointer(out), chosen[k] * (width - 1))
            solved[chosen[k]] = _solve(sums, width, 1 - intercept, pointer(ridge), shift, result)


@routine
def _fade(high: Pointer, low: Pointer, count: int, decay: float) -> None:
    for k in range(count):
        value, rest = scale(high[k], low[k], decay)
        high[k], low[k] = (value, rest) if abs(value) > _LEAST else (0.0, 0.0)


@routine
def _move_mean(row: Pointer, width: int, mean: Pointer, mean_low: Pointer, z: Pointer) -> None:
    """Take in a row. The products about the mean then gain those of `z`."""
    weight, before = row[0] * row[0], mean[0]
    mean[0], mean_low[0] = add(mean[0], mean_low[0], weight, 0.0)
    share, rest = weight / mean[0], before / mean[0]
    z[0], root = 0.0, row[0] * np.sqrt(rest)
    for j in range(1, width):
        distance = (row[j] - mean[j]) - mean_low[j]
        z[j] = distance * root
        # From the heavier side, so that a far value that hardly counts costs no digits.
        if share < rest:
            high, low = add(mean[j], mean_low[j], share * distance, 0.0)
        else:
            high, low = add(row[j], 0.0, -rest * distance, 0.0)
        mean[j], mean_low[j] = high, low if abs(low) > _LEAST else 0.0


@routine
def _add_products(
    z: Pointer, width: int, high: Pointer, low: Pointer, out: Pointer, out_low: Pointer
) -> None:
    k = 0
    for i in range(width):
        for j in range(i + 1):
            value, rest = product(z[i], z[j])
            out[k], out_low[k] = add(value, rest, high[k], low[k])
            k += 1


@kernel
def grow(
    timeline: Timeline,
    chosen: np.ndarray,
    intercept: bool,
    ridge: np.ndarray,
    solved: np.ndarray,
    out: np.ndarray,
    cells: Cells,
    growth: Growth,
) -> None:
    """As `slide`, for expanding windows. It goes on from where its last call ended."""
    rows, times, starts, ends = timeline
    width, exact, size = rows.shape[1], len(cells.high) > 0, growth.centred.shape[1]
    mean, centred, z = pointer(growth.mean), pointer(growth.centred), pointer(growth.work)
    mean_low, centred_low = at(mean, width), at(centred, size)
    shift, sums, sums_low = at(z, size), at(z, 2 * size), at(z, 3 * size)
    first, end = growth.rows[0], growth.rows[1]
    for k in range(len(chosen)):
        start, stop = starts[chosen[k]], ends[chosen[k]]
        if start != first:
            first, end, mean[0], mean_low[0] = start, start, 0.0, 0.0
            for entry in range(2 * size):
                centred[entry] = 0.0
        for i in range(end, stop):
            if len(times) > 0 and i > start:
                decay = np.exp2(times[i - 1] - times[i])
                _fade(mean, mean_low, ONE, decay)
                _fade(centred, centred_low, size, decay)
            if rows[i, 0] > 0:
                _move_mean(at(pointer(rows), i * width), width, mean, mean_low, z)
                _add_products(z, width, centred, centred_low, centred, centred_low)
        # About a shift, the sums gain one row that has all the weight and lies at the mean.
        end, z[0] = stop, np.sqrt(mean[0])
        for j in range(1, width):
            shift[j] = mean[j] if intercept or exact else 0.0
            z[j] = ((mean[j] - shift[j]) + mean_low[j]) * z[0]
        _add_products(z, width, centred, centred_low, sums, sums_low)
        if exact:
            for entry in range(size):
                cells.high[k, entry], cells.low[k, entry] = sums[entry], sums_low[entry]
            for j in range(width):
                cells.shift[k, j] = shift[j]
        elif mean[0] > 0:
            result = at(pointer(out), chosen[k] * (width - 1))
            solved[chosen[k]] = _solve(sums, width, 1 - intercept, pointer(ridge), shift, result)
    growth.rows[0], growth.rows[1] = first, end
