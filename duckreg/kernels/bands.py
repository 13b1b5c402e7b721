"""Products and Cholesky factors of many hundreds of columns, in one triangle that threads share.

A *band* holds BAND columns side by side, one line after another. A lower triangle is stored as
bands too, each with a line for every column up to its own last, so that a factor which overwrites
it can be multiplied as it lies. Each thread writes to the `bands` that it is given.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from duckreg.kernels.block import STRIDE, Rows, log_weight, open_block, pack
from duckreg.kernels.double_double import add, add_into, packed, scale
from duckreg.kernels.jit import ZERO, Pointer, kernel, routine
from duckreg.kernels.simd import LANES, at, fma, load, on_stack, pointer, prefetch, splat, store
from duckreg.kernels.transpose import transpose

# A tile of LANES lines of a band takes three quarters of the vector registers.
BAND = 3 * LANES
_TILE = BAND * LANES

# This many lines of a few bands, 400 KB, stay in cache while the other bands stream past.
DEPTH, _CACHED_BANDS = 512, 96 // BAND


@register_jitable  # type: ignore[untyped-decorator]
def band_start(band: Any) -> Any:
    """Where a band of a triangle begins."""
    return BAND * BAND * (band * (band + 1) // 2)


@routine
def _line(triangle: np.ndarray, band: int, j: int) -> Pointer:
    """Column j of a band's rows."""
    return at(pointer(triangle), band_start(band) + BAND * j)


@routine
def _tile(out: Pointer, a: Pointer, b: Pointer, depth: int, sign: float, ahead: Pointer) -> None:
    """Line c of `out` gains sign * a's line k * b[k, c], for every k, and c under LANES.

    Meanwhile it asks for 2 * depth values from `ahead`.
    """
    sums = on_stack(_TILE)  # the fixed loops unroll, which leaves these in registers
    for place in range(0, _TILE, LANES):
        store(sums, place, splat(0.0))
        prefetch(out, place)
    for k in range(depth):
        prefetch(ahead, 2 * k)
        x, y, z = load(a, BAND * k), load(a, BAND * k + LANES), load(a, BAND * k + 2 * LANES)
        for c in range(LANES):
            factor, line = splat(b[BAND * k + c]), at(sums, BAND * c)
            store(line, 0, fma(x, factor, load(line, 0)))
            store(line, LANES, fma(y, factor, load(line, LANES)))
            store(line, 2 * LANES, fma(z, factor, load(line, 2 * LANES)))
    for place in range(0, _TILE, LANES):
        store(out, place, fma(load(sums, place), splat(sign), load(out, place)))


@kernel
def multiply(
    triangle: np.ndarray,
    bands: np.ndarray,
    first: int,
    source: np.ndarray,
    starts: np.ndarray,
    depth: int,
    sign: float,
) -> None:
    """Add sign * the products of the lines at source[starts[band]…], from band `first` on."""
    lines = pointer(source)
    for cached in range(first, len(starts), _CACHED_BANDS):
        for k in range(len(bands)):
            i, ahead = bands[k], at(lines, starts[bands[min(k + 1, len(bands) - 1)]])
            for j in range(cached, min(cached + _CACHED_BANDS, i + 1)):
                for c in range(0, BAND, LANES):
                    a, b = at(lines, starts[i]), at(lines, starts[j] + c)
                    _tile(_line(triangle, i, BAND * j + c), a, b, depth, sign, ahead)
                    ahead = at(ahead, 2 * depth)


@kernel
def pack_block(
    rows: Rows,
    start: int,
    count: int,
    shift: np.ndarray,
    faults: np.ndarray,
    out: np.ndarray,
    line: int,
) -> tuple[int, float, bool]:
    """Into out[band, line…]. Returns the rows kept, their log weight, and if any has slots."""
    block = open_block(rows)
    kept, sparse = pack(block, start, count, pointer(shift), pointer(faults))
    for j in range(0, block.width, LANES):
        source, left = at(block.values, j * STRIDE), min(LANES, block.width - j)
        target = at(pointer(out), (j // BAND * DEPTH + line) * BAND + j % BAND)
        if left == LANES:
            transpose(source, STRIDE + ZERO, left, count, target, BAND + ZERO)
        else:
            for i in range(count):
                for c in range(left):
                    target[i * BAND + c] = source[c * STRIDE + i]
    return kept, log_weight(block, count), sparse


@kernel
def pack_lines(values: np.ndarray, out: np.ndarray, line: int) -> None:
    """Rows of a matrix into out[band, line…]."""
    width = values.shape[1]
    for k in range(len(values)):
        source = at(pointer(values), k * width)
        for j in range(0, width, BAND):
            target = at(pointer(out), (j // BAND * DEPTH + line + k) * BAND)
            if j + BAND <= width:
                for part in range(0, BAND, LANES):
                    store(target, part, load(source, j + part))
            else:
                for c in range(width - j):
                    target[c] = source[j + c]


@kernel
def to_square(triangle: np.ndarray, bands: np.ndarray, out: np.ndarray) -> None:
    for band in bands:
        top, stop = BAND * band, min(BAND * band + BAND, len(out))
        for j in range(stop):
            for i in range(max(top, j), stop):
                out[i, j] = out[j, i] = _line(triangle, band, j)[i - top]


@kernel
def lowered(
    triangle: np.ndarray,
    bands: np.ndarray,
    high: np.ndarray,
    width: int,
    by: float,
    out: np.ndarray,
) -> None:
    """The triangle plus packed sums, with the diagonal lowered `by` a share of itself."""
    for band in bands:
        top = BAND * band
        for j in range(top + BAND):
            source, target = _line(triangle, band, j), _line(out, band, j)
            for c in range(BAND):
                inside = j <= top + c < width
                target[c] = source[c] + pointer(high)[packed(top + c, j)] if inside else 0.0
            if j >= top:  # a constant column is summed without error
                entry = target[j - top]
                target[j - top] = entry * (1 - by) if entry != 0 else 1.0


@kernel
def factor(triangle: np.ndarray, bands: np.ndarray, first: int, stop: int) -> bool:
    """Cholesky steps on the columns of bands first…stop, once earlier ones are taken out of them.

    Those bands themselves must be done before any other. False on a pivot that is not positive.
    """
    for band in bands:
        done = _line(triangle, band, BAND * first)
        for j in range(BAND * first, BAND * min(stop, band + 1)):
            line, strip = _line(triangle, band, j), j - j % LANES
            row = at(_line(triangle, j // BAND, ZERO), j % BAND)
            if j == strip:
                _tile(line, done, at(row, BAND * BAND * first), j - BAND * first, -1.0, line)
            for k in range(strip, j):
                earlier, share = _line(triangle, band, k), splat(-row[BAND * k])
                for part in range(0, BAND, LANES):
                    store(line, part, fma(load(earlier, part), share, load(line, part)))
            pivot = row[BAND * j]
            if not 0 < pivot < np.inf:
                return False
            inverse = splat(1 / (math.sqrt(pivot) if j // BAND == band else pivot))
            for part in range(0, BAND, LANES):
                store(line, part, load(line, part) * inverse)
    return True


@kernel
def accept(
    triangle: np.ndarray,
    bands: np.ndarray,
    width: int,
    high: np.ndarray,
    low: np.ndarray,
    empty: bool,
) -> None:
    """Add the triangle to a cell's packed sums. If `empty`, their low parts need take no memory."""
    for band in bands:
        for i in range(BAND * band, min(BAND * band + BAND, width)):
            row, first = at(_line(triangle, band, ZERO), i % BAND), packed(i, ZERO)
            for j in range(i + 1):
                if empty:
                    high[first + j] = row[BAND * j]
                else:
                    add_into(pointer(high), pointer(low), first + j, row[BAND * j], 0.0)


@kernel
def project(
    high: np.ndarray,
    low: np.ndarray,
    bands: np.ndarray,
    totals: np.ndarray,
    moves: np.ndarray,
    units: np.ndarray,
    out: np.ndarray,
) -> None:
    """`transform.project` for all numbers of a cell without gaps, with no copy of its sums.

    `totals` has the numbers' sums, high and low.
    """
    for band in bands:
        top, stop = BAND * band, min(BAND * band + BAND, len(out))
        for i in range(top, stop):
            move, unit, first = moves[i], units[i], packed(i + 1, ZERO) + 1
            part, part_low = scale(high[0], low[0], move)
            after, after_low = add(totals[0, i], totals[1, i], part, part_low)
            sums, sums_low = at(pointer(high), first), at(pointer(low), first)
            for j in range(i + 1):
                a, a_low = scale(totals[0, j], totals[1, j], move)
                b, b_low = scale(after, after_low, moves[j])
                a, a_low = add(a, a_low, b, b_low)
                out[i, j] = add(sums[j], sums_low[j], a, a_low)[0] * (unit * units[j])
        for j in range(stop):
            for i in range(max(top, j + 1), stop):
                out[j, i] = out[i, j]
