"""Add summaries that were made apart."""

from collections.abc import Sequence
from dataclasses import fields, replace

from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.runtime import Runtime
from duckreg.scans.scan import Scan
from duckreg.scans.summary import Summary
from duckreg.terms.expressions import columns_of
from duckreg.terms.reader import parse_arithmetic

# What follows from a part's types or defaults, and so may differ.
_MAY_DIFFER = ("guarded", "enums", "guards_loss")


def merge_all(parts: Sequence[Summary], runtime: Runtime) -> Summary:
    layout = parts[0].layout
    for part in parts:
        for name in (field.name for field in fields(layout) if field.name not in _MAY_DIFFER):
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
        guards_loss=all(part.layout.guards_loss for part in parts),
    )
    inputs = (n for text in layout.derived.values() for n in columns_of(parse_arithmetic(text)))
    names = filter(None, (layout.weights, *layout.numbers, *inputs))
    scan = Scan(layout, {name: Column(name, Kind.NUMBER, "") for name in names}, runtime)
    for part in parts:
        scan.merge(part)
    return scan.finish()
