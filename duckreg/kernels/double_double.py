"""Numbers held as high + low, good to about 31 digits. Sums and products also take vectors."""

import math
from typing import Any

from duckreg.kernels.jit import Pointer, routine
from duckreg.kernels.simd import fma, negative

Pair = tuple[Any, Any]


@routine
def add(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    high = a + b
    from_b = high - a
    low = ((a - (high - from_b)) + (b - from_b)) + (a_low + b_low)
    rounded = high + low
    return rounded, low - (rounded - high)


@routine
def product(a: Any, b: Any) -> Pair:
    high = a * b
    return high, fma(a, b, negative(high))


@routine
def scale(a: Any, a_low: Any, factor: Any) -> Pair:
    high, low = product(a, factor)
    return high, fma(a_low, factor, low)


@routine
def multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    high, low = product(a, b)
    return high, fma(a, b_low, fma(a_low, b, low))


@routine
def add_scaled(a: float, a_low: float, b: float, b_low: float, factor: float) -> Pair:
    high, low = scale(b, b_low, factor)
    return add(a, a_low, high, low)


@routine
def divide(a: float, a_low: float, b: float, b_low: float) -> Pair:
    first = a / b
    rest, _ = add_scaled(a, a_low, b, b_low, -first)
    return add(first, 0.0, rest / b, 0.0)


@routine
def square_root(a: float, a_low: float) -> Pair:
    first = math.sqrt(a)
    return add(first, 0.0, (fma(-first, first, a) + a_low) / (2 * first), 0.0)


@routine
def add_into(high: Pointer, low: Pointer, index: int, b: float, b_low: float) -> None:
    high[index], low[index] = add(high[index], low[index], b, b_low)


@routine
def packed(i: int, j: int) -> int:
    """Where entry (i, j) of a symmetric matrix lies in its lower triangle, stored row by row."""
    row = max(i, j)
    return (row * (row + 1) >> 1) + min(i, j)


@routine
def add_column(high: Pointer, low: Pointer, slots: int, j: int, k: int, factor: float) -> None:
    """In a packed triangle of sums of products: column j += factor * column k."""
    for step in range(slots + 1):
        # The diagonal takes the (j, k) entry twice: before its own update and after.
        i = j if step in (0, slots) else step - 1 + (step > j)
        part, part_low = scale(high[packed(i, k)], low[packed(i, k)], factor)
        add_into(high, low, packed(i, j), part, part_low)
