"""Sums over sliding windows, without ever subtracting a row that has left.

A window is the tail of a *front* stretch, whose tails are all summed in advance, plus a *back*
stretch that grows row by row. So an outlier leaves no trace once it is out of the window.
"""

from typing import NamedTuple

import numpy as np

from duckreg.kernels.accumulate import Cells
from duckreg.kernels.double_double import add, add_scaled, product, scale
from duckreg.kernels.jit import Pointer, kernel, routine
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


class Timeline(NamedTuple):
    """Rows in order, and the window that ends at each."""

    rows: np.ndarray  # [n, width], the root of the weight first
    times: np.ndarray  # in half-lives; empty without decay
    starts: np.ndarray
    ends: np.ndarray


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
