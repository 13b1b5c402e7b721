"""Add summaries that were made apart."""

from collections.abc import Sequence
from dataclasses import fields, replace

import pyarrow as pa

from duckreg.columns.types import Column, Kind
from duckreg.columns.values import decoded
from duckreg.errors import DuckregError
from duckreg.runtime import Runtime
from duckreg.summaries.scan import Scan
from duckreg.summaries.summary import Summary


def _alike(name: str, arrays: Sequence[pa.Array]) -> Sequence[pa.Array]:
    """Cast to one type, as when yesterday's keys were 32-bit integers and today's are 64-bit."""
    if all(pa.types.is_dictionary(array.type) for array in arrays if len(array)):
        return arrays
    plain = list(map(decoded, arrays))
    try:
        schemas = [pa.schema({name: array.type}) for array in plain]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        return [array.cast(common) for array in plain]
    except pa.ArrowException as error:
        raise DuckregError(f"Column {name!r} has types that cannot be added ({error}).") from None


def with_common_types(parts: Sequence[Summary]) -> list[Summary]:
    layout, parts = parts[0].layout, [replace(part, levels=list(part.levels)) for part in parts]
    for k, name in enumerate(layout.categories):
        for part, values in zip(
            parts, _alike(name, [p.levels[k].values for p in parts]), strict=True
        ):
            part.levels[k] = part.levels[k]._replace(values=values)
    keys = [part.keys for part in parts if part.keys is not None]
    columns = [_alike(name, [batch.column(name) for batch in keys]) for name in layout.by]
    for part, arrays in zip(parts, zip(*columns, strict=True), strict=False):
        part.keys = pa.record_batch(list(arrays), names=list(layout.by))
    if layout.fold_column is not None:
        for part, values in zip(
            parts, _alike(layout.fold_column, [p.fold_values for p in parts]), strict=True
        ):
            part.fold_values = values
    return parts


def merge_all(parts: Sequence[Summary], runtime: Runtime) -> Summary:
    layout = parts[0].layout
    for part in parts:
        for name in (
            field.name for field in fields(layout) if field.name not in ("guarded", "enums")
        ):
            ours, theirs = getattr(layout, name), getattr(part.layout, name)
            if ours != theirs:
                raise DuckregError(
                    f"Moments add only if made alike, but their {name} differ: "
                    f"{ours!r} and {theirs!r}."
                )
    layout = replace(
        layout,
        guarded=tuple(
            name for name in layout.guarded if all(name in p.layout.guarded for p in parts)
        ),
        enums=tuple(name for name in layout.enums if all(name in p.layout.enums for p in parts)),
    )
    names = filter(None, (layout.weights, *layout.numbers))
    scan = Scan(layout, {name: Column(name, Kind.NUMBER, "") for name in names}, runtime)
    for part in with_common_types(parts):
        scan.merge(part)
    return scan.finish()
