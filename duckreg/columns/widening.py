"""One type for a column whose batches, partitions or moments disagree about it."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.labels import labels
from duckreg.columns.matching import read_decimal
from duckreg.columns.types import PER_SECOND, Kind, arrow_kind
from duckreg.columns.values import decoded, plain, sort_order, takeable
from duckreg.errors import DuckregError


def clash(name: str, first: object, second: object) -> DuckregError:
    return DuckregError(
        f"Column {name!r} has type {first} in some rows and {second} in others, and their values "
        "cannot be matched. Cast it to one type."
    )


def _common_number(kinds: Sequence[pa.DataType]) -> pa.DataType:
    kinds = [pa.uint8() if kind == pa.bool_() else kind for kind in kinds]
    if any(map(pa.types.is_floating, kinds)):
        return pa.float64()
    if all(map(pa.types.is_integer, kinds)):
        whole = np.result_type(*(kind.to_pandas_dtype() for kind in kinds))
        if whole.kind != "f":  # NumPy's answer for unsigned and signed 64 bits
            return pa.from_numpy_dtype(whole)
    return pa.decimal128(38, max(getattr(kind, "scale", 0) for kind in kinds))


def _common_time(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    zones = {getattr(kind, "tz", None) for kind in kinds}
    if None in zones and len(zones) > 1:  # a wall clock's time is no instant
        return None
    unit = max((getattr(kind, "unit", "s") for kind in kinds), key=PER_SECOND.__getitem__)
    return pa.timestamp(unit, zones.pop() if len(zones) == 1 else "UTC")


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    kinds = first, second
    if all(arrow_kind(kind) == Kind.NUMBER for kind in kinds):
        return _common_number(kinds)
    if all(arrow_kind(kind).temporal for kind in kinds):
        return _common_time(kinds)
    try:
        schemas = [pa.schema({"value": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if array.type == pa.bool_() and kind != pa.bool_():
        array = array.cast(pa.uint8())
    if pa.types.is_decimal(array.type) and pa.types.is_floating(kind):
        array = array.cast(pa.string())  # Arrow's direct cast can miss the nearest double
    return array.cast(kind)


def _still_matches(before: pa.Array, after: pa.Array, name: str) -> bool:
    """Whether each value still has its label, as the FLOAT 0.1 has not once it is a DOUBLE."""
    if before.type == after.type or not pa.types.is_floating(after.type):
        return True
    distinct = before.unique().drop_null()
    old, new = (
        [read_decimal(str(label)) for label in labels(values, name)]
        for values in (distinct, _cast(distinct, after.type))
    )
    return old == new


def alike(arrays: Sequence[pa.Array], name: str, keys: bool = True) -> list[pa.Array]:
    """Plain arrays in one type. NULLs go with any. `keys` must go on matching what they did."""
    typed = [array.type for array in arrays if array.null_count < len(array)]
    kinds = list(dict.fromkeys(typed)) or [
        next((array.type for array in arrays if array.type != pa.null()), pa.null())
    ]
    common = kinds[0]
    for kind in kinds[1:]:
        wider = common if kind == common else _common_type(common, kind)
        if wider is None:
            raise clash(name, common, kind)
        common = wider
    try:
        cast = [array if array.type == common else _cast(array, common) for array in arrays]
    except pa.ArrowException:
        raise clash(name, kinds[0], kinds[-1]) from None
    if keys and not all(_still_matches(*pair, name) for pair in zip(arrays, cast, strict=True)):
        raise clash(name, kinds[0], kinds[-1])
    return cast


def declared_values(dictionary: pa.Array) -> pa.Array:
    return takeable(dictionary).drop_null().unique()


def _ascends(values: pa.Array) -> bool:
    return bool((np.diff(sort_order([values])) > 0).all())


def merge_orders(first: pa.Array, second: pa.Array) -> pa.Array:
    """The values of two dictionaries of one type, in an order that keeps both where one can."""
    known = pc.index_in(second, first)
    if not known.null_count:
        return first
    both = pa.concat_arrays([first, second.filter(known.is_null())])
    if _ascends(first) and _ascends(second):
        return both.take(sort_order([both]))
    # A new value goes before the next one that is known.
    before = pc.fill_null_backward(known).fill_null(len(first)).filter(known.is_null())
    return both.take(np.argsort(np.r_[: len(first), before.to_numpy() - 0.5], kind="stable"))


def same_encoding(arrays: Sequence[pa.Array]) -> bool:
    """Whether Arrow can join them as they are."""
    first = arrays[0]
    if pa.types.is_run_end_encoded(first.type) or any(a.type != first.type for a in arrays):
        return False
    return not pa.types.is_dictionary(first.type) or (
        not first.dictionary.null_count
        and all(array.dictionary.equals(first.dictionary) for array in arrays)
    )


def unite(arrays: Sequence[pa.Array], name: str, keys: bool) -> pa.Array:
    """A column's parts as one array."""
    if same_encoding(arrays):
        return pa.concat_arrays(arrays)
    arrays = [takeable(plain(array, name)) for array in arrays]
    filled = [array for array in arrays if array.null_count < len(array)]
    if not filled or not all(pa.types.is_dictionary(array.type) for array in filled):
        return pa.concat_arrays(alike(list(map(decoded, arrays)), name, keys))
    dictionaries = alike([takeable(array.dictionary) for array in filled], name, keys)
    united = reduce(merge_orders, map(declared_values, dictionaries))
    places = (pc.index_in(dictionary, united) for dictionary in dictionaries)
    indices = [
        next(places).take(array.indices)
        if array.null_count < len(array)
        else pa.nulls(len(array), pa.int32())
        for array in arrays
    ]
    ordered = all(array.type.ordered for array in filled)
    return pa.DictionaryArray.from_arrays(pa.concat_arrays(indices), united, ordered=ordered)
