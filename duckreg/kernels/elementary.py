"""exp and log1p for vectors, each right to about two units in the last place."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from duckreg.kernels.jit import routine
from duckreg.kernels.simd import LANES, fma, if_above, splat, vector

_WORDS = ir.VectorType(ir.IntType(64), LANES)

# Adding this rounds a double to a whole number, which is then in its lowest bits.
_ROUNDER = 1.5 * 2.0**52

_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17

# The series of exp on |x| ≤ ln(2) / 2, and of 2 atanh(s) / s in s² on |s| ≤ 0.172.
_EXP = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH = tuple(2 / k for k in range(21, 0, -2))


@intrinsic  # type: ignore[untyped-decorator]
def over(_: Any, a: Any, b: Any) -> Any:
    """a / b"""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fdiv(*arguments)

    return vector(vector, vector), build


@intrinsic  # type: ignore[untyped-decorator]
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2^k, from k + _ROUNDER."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.add(builder.bitcast(arguments[0], _WORDS), _WORDS([1023] * LANES))
        return builder.bitcast(builder.shl(biased, _WORDS([52] * LANES)), arguments[0].type)

    return vector(vector), build


@routine
def larger(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@routine
def smaller(a: Any, b: Any) -> Any:
    return if_above(a, b, b, a)


@routine
def exp(x: Any) -> Any:
    """For |x| ≤ 700."""
    rounded = fma(x, splat(1 / _LN2), splat(_ROUNDER))
    k = rounded - splat(_ROUNDER)
    rest, series = fma(k, splat(-_LN2_REST), fma(k, splat(-_LN2), x)), splat(0.0)
    for factor in _EXP:
        series = fma(series, rest, splat(factor))
    return series * _power_of_two(rounded)


@routine
def log1p(x: Any) -> Any:
    """For x from 0 to 1. Past √2, 1 + x is halved first."""
    halved = if_above(x, splat(math.sqrt(2) - 1), splat(1.0), splat(0.0))
    s = over(x - halved, x + splat(2.0) + halved)
    square, series = s * s, splat(0.0)
    for factor in _ATANH:
        series = fma(series, square, splat(factor))
    return fma(series, s, halved * splat(_LN2))
