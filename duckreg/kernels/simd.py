"""Pointers and a vector of doubles for Numba.

Error-free arithmetic forbids `fastmath`, without which LLVM will not vectorise a sum by itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
PAIRED = 16

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"double{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


vector = VectorType()


def _emit(signature: Any, build: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, signature, arguments: build(builder, *arguments)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _splat(builder: Any, x: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(x.type, LANES), None), x, _INT(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _vector_at(builder: Any, base: Any, index: Any, kind: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(base, [index]), kind.as_pointer())


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The first element of a contiguous array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def typed(_: Any, address: Any, scalar: Any) -> Any:
    """An integer address, or another pointer, as a pointer to `scalar`."""
    result = types.CPointer(scalar.instance_type)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        return convert(arguments[0], context.get_value_type(result))

    return result(address, scalar), build


@intrinsic
def address_of(_: Any, base: Any) -> Any:
    return _emit(types.int64(base), lambda builder, p: builder.ptrtoint(p, ir.IntType(64)))


@intrinsic
def call_at(_: Any, address: Any, first: Any, second: Any) -> Any:
    """Call the C function of one or two pointers that lies there. Its result is an int, if any."""

    def build(builder: Any, function: Any, *words: Any) -> Any:
        kind = ir.FunctionType(_INT, [word.type for word in words])
        return builder.call(builder.inttoptr(function, kind.as_pointer()), words)

    return _emit(types.int32(types.int64, types.int64, types.int64), build)


@intrinsic
def at(_: Any, base: Any, index: Any) -> Any:
    return _emit(base(base, types.int64), lambda builder, p, i: builder.gep(p, [i]))


@intrinsic(prefer_literal=True)
def on_stack(_: Any, count: Any) -> Any:
    """Room for a constant number of doubles, until the calling function returns."""

    def build(builder: Any, _: Any) -> Any:
        room = cgutils.alloca_once(builder, _DOUBLE, count.literal_value)
        room.align = 64
        return room

    return _emit(types.CPointer(types.float64)(count), build)


@intrinsic
def prefetch(_: Any, base: Any, index: Any) -> Any:
    """Ask for a cache line. The address need not be valid."""

    def build(builder: Any, p: Any, i: Any) -> None:
        line = builder.bitcast(builder.gep(p, [i]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INT(0), _INT(2), _INT(1))

    return _emit(types.void(base, types.int64), build)


@intrinsic
def load(_: Any, base: Any, index: Any) -> Any:
    def build(builder: Any, p: Any, i: Any) -> Any:
        return builder.load(_vector_at(builder, p, i), align=8)

    return _emit(vector(base, types.int64), build)


def _as_doubles(builder: Any, values: Any, base: Any) -> Any:
    if isinstance(base.dtype, types.Integer):
        return (builder.sitofp if base.dtype.signed else builder.uitofp)(values, _VECTOR)
    return values if values.type == _VECTOR else builder.fpext(values, _VECTOR)


@intrinsic
def load_as_doubles(_: Any, base: Any, index: Any) -> Any:
    """From floats of any size, or integers."""

    def build(builder: Any, p: Any, i: Any) -> Any:
        kind = ir.VectorType(p.type.pointee, LANES)
        return _as_doubles(builder, builder.load(_vector_at(builder, p, i, kind), align=1), base)

    return _emit(vector(base, types.int64), build)


@intrinsic
def gather_as_doubles(_: Any, base: Any, rows: Any) -> Any:
    """base[rows[0]], base[rows[1]]…, loaded one by one, which is faster than a gather."""

    def build(builder: Any, p: Any, places: Any) -> Any:
        values = ir.VectorType(p.type.pointee, LANES)(None)
        for k in map(_INT, range(LANES)):
            row = builder.load(builder.gep(places, [k]))
            values = builder.insert_element(values, builder.load(builder.gep(p, [row])), k)
        return _as_doubles(builder, values, base)

    return _emit(vector(base, rows), build)


@intrinsic
def load_one(_: Any, base: Any, index: Any) -> Any:
    """base[index], which keeps its loop from being vectorised, and so short to compile."""

    def build(builder: Any, p: Any, i: Any) -> Any:
        nothing = ir.FunctionType(ir.VoidType(), [])
        builder.asm(nothing, "", "", [], side_effect=True)
        return builder.load(builder.gep(p, [i]))

    return _emit(base.dtype(base, types.int64), build)


@intrinsic
def load_word(_: Any, address: Any) -> Any:
    """Eight bytes from any address."""

    def build(builder: Any, word: Any) -> Any:
        return builder.load(builder.inttoptr(word, word.type.as_pointer()), align=1)

    return _emit(types.int64(types.int64), build)


@intrinsic
def load_first(_: Any, base: Any, index: Any, count: Any) -> Any:
    """Lanes from `count` on are 0, whatever lies there."""

    def build(builder: Any, p: Any, i: Any, n: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(n.type, LANES), list(range(LANES)))
        wanted = builder.icmp_signed("<", lanes, _splat(builder, n))
        whole = builder.load(_vector_at(builder, p, i), align=8)
        return builder.select(wanted, whole, ir.Constant(_VECTOR, None))

    return _emit(vector(base, types.int64, types.int64), build)


@intrinsic
def load_between(_: Any, base: Any, index: Any, first: Any, stop: Any) -> Any:
    """Lanes outside first…stop are 0, and their memory is not touched."""

    def build(builder: Any, p: Any, i: Any, a: Any, b: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(a.type, LANES), list(range(LANES)))
        wanted = builder.and_(
            builder.icmp_signed(">=", lanes, _splat(builder, a)),
            builder.icmp_signed("<", lanes, _splat(builder, b)),
        )
        arguments = _vector_at(builder, p, i), _INT(8), wanted, ir.Constant(_VECTOR, None)
        return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _VECTOR, *arguments)

    return _emit(vector(base, types.int64, types.int64, types.int64), build)


def _factors(builder: Any, row: Any, entries: list[tuple[int, int]]) -> list[Any]:
    needed = ir.VectorType(_DOUBLE, (entries[-1][0] // LANES + 1) * LANES)
    values = builder.load(builder.bitcast(row, needed.as_pointer()), align=8)
    return [_shuffle(builder, values, values, list(side)) for side in zip(*entries, strict=True)]


def over_products(step: Callable[..., None]) -> Any:
    """Makes `f(row, row_low, size, extra)`, for a row of up to PAIRED doubles as high + low.

    It calls `step(k, a, b, a_low, b_low, extra)` with the factors of the entries k… of the row's
    packed triangle, for each vector of its first `size`. The calls are written out: from a loop,
    LLVM would hoist the shuffles of the widest triangle, and make them for every row.
    """
    entries = [(i, j) for i in range(PAIRED) for j in range(i + 1)]

    @intrinsic
    def each(_: Any, row: Any, row_low: Any, size: Any, extra: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            *rows, count, passed = arguments
            signature = types.void(types.int64, *[vector] * 4, extra)
            done = builder.append_basic_block()
            for k in range(0, len(entries), LANES):
                body, place = builder.append_basic_block(), count.type(k)
                builder.cbranch(builder.icmp_signed("<", place, count), body, done)
                builder.position_at_end(body)
                factors = [
                    f for own in rows for f in _factors(builder, own, entries[k : k + LANES])
                ]
                context.compile_internal(builder, step, signature, [place, *factors, passed])
            builder.branch(done)
            builder.position_at_end(done)

        return types.void(row, row_low, types.int64, extra), build

    return each


@intrinsic
def within(_: Any, a: Any, b: Any) -> Any:
    """Whether |a| ≤ |b| in every lane."""

    def build(builder: Any, *both: Any) -> Any:
        sizes = [_call(builder, f"llvm.fabs.v{LANES}f64", _VECTOR, each) for each in both]
        bits = builder.bitcast(builder.fcmp_ordered("<=", *sizes), ir.IntType(LANES))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return _emit(types.boolean(vector, vector), build)


@intrinsic
def magnitude(_: Any, value: Any) -> Any:
    name = f"llvm.fabs.v{LANES}f64"
    return _emit(vector(vector), lambda builder, v: _call(builder, name, _VECTOR, v))


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if a > b."""

    def build(builder: Any, x: Any, y: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), *choices)

    return _emit(vector(vector, vector, vector, vector), build)


@intrinsic
def if_nan(_: Any, a: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, x: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_unordered("!=", x, x), *choices)

    return _emit(vector(vector, vector, vector), build)


@intrinsic
def if_set(_: Any, bits: Any, then: Any, otherwise: Any) -> Any:
    """In lane k, `then` if bit k is set."""

    def build(builder: Any, word: Any, *choices: Any) -> Any:
        own = builder.trunc(word, ir.IntType(LANES))
        return builder.select(builder.bitcast(own, ir.VectorType(ir.IntType(1), LANES)), *choices)

    return _emit(vector(types.int64, vector, vector), build)


@intrinsic
def store(_: Any, base: Any, index: Any, value: Any) -> Any:
    def build(builder: Any, p: Any, i: Any, v: Any) -> None:
        builder.store(v, _vector_at(builder, p, i), align=8)

    return _emit(types.void(base, types.int64, vector), build)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _emit(vector(types.float64), _splat)


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    signature = types.float64(vector, types.int64)
    return _emit(signature, lambda builder, v, i: builder.extract_element(v, i))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding, for doubles and for vectors."""
    kind, name = (vector, f"v{LANES}f64") if a == vector else (types.float64, "f64")

    def build(builder: Any, *terms: Any) -> Any:
        return _call(builder, f"llvm.fma.{name}", terms[0].type, *terms)

    return _emit(kind(kind, kind, kind), build)


def _add_neighbours(builder: Any, a: Any, b: Any) -> Any:
    """Sums of adjacent lanes of a, then of b."""
    lanes = list(range(a.type.count * (1 if b is None else 2)))
    b = a if b is None else b
    return builder.fadd(_shuffle(builder, a, b, lanes[::2]), _shuffle(builder, a, b, lanes[1::2]))


@intrinsic
def total(_: Any, value: Any) -> Any:
    def build(builder: Any, v: Any) -> Any:
        while v.type.count > 1:
            v = _add_neighbours(builder, v, None)
        return builder.extract_element(v, _INT(0))

    return _emit(types.float64(vector), build)


@intrinsic
def add_totals(_: Any, base: Any, index: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add the totals of four vectors to four adjacent doubles."""

    def build(builder: Any, p: Any, i: Any, *v: Any) -> None:
        left, right = _add_neighbours(builder, *v[:2]), _add_neighbours(builder, *v[2:])
        sums = _add_neighbours(builder, left, right)
        while sums.type.count > 4:
            sums = _add_neighbours(builder, sums, None)
        place = _vector_at(builder, p, i, sums.type)
        builder.store(builder.fadd(builder.load(place, align=8), sums), place, align=8)

    return _emit(types.void(base, types.int64, vector, vector, vector, vector), build)


def _define_arithmetic(symbol: Any, instruction: str) -> None:
    @type_callable(symbol)
    def _(context: Any) -> Any:
        return lambda a, b: vector if a == vector and b == vector else None

    @lower_builtin(symbol, VectorType, VectorType)
    def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")


@intrinsic
def negative(_: Any, value: Any) -> Any:
    return _emit(value(value), lambda builder, v: builder.fneg(v))
