"""Turn columns into rows, and back, a square of vectors at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from duckreg.kernels.jit import Pointer, routine
from duckreg.kernels.simd import LANES, at

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def _square(_: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def places(base: Any, stride: Any) -> list[Any]:
            starts = (
                builder.gep(base, [builder.mul(stride, stride.type(k))]) for k in range(LANES)
            )
            return [builder.bitcast(start, _VECTOR.as_pointer()) for start in starts]

        vectors, half = [builder.load(p, align=8) for p in places(*arguments[:2])], LANES // 2
        woven = [k // 2 + k % 2 * LANES for k in range(LANES)]
        masks = [
            ir.Constant(ir.VectorType(ir.IntType(32), LANES), [lane + start for lane in woven])
            for start in (0, half)
        ]
        for _ in range(half.bit_length()):  # so many perfect shuffles make a transpose
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for vector, place in zip(vectors, places(*arguments[2:]), strict=True):
            builder.store(vector, place, align=8)

    return types.void(source, types.int64, target, types.int64), build


@routine
def transpose(
    source: Pointer, stride: int, lines: int, length: int, target: Pointer, target_stride: int
) -> None:
    """Both sides must have room to round `lines` and their `length` up to whole vectors."""
    for i in range(0, lines, LANES):
        for j in range(0, length, LANES):
            into = at(target, j * target_stride + i)
            _square(at(source, i * stride + j), stride, into, target_stride)
