"""What Python does for the aggregates: load their kernels, word their faults, and solve."""

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import pyarrow as pa

from duckreg.columns import numbers
from duckreg.columns.gaps import Gaps
from duckreg.columns.layout import Layout
from duckreg.errors import DuckregError
from duckreg.fits import compact
from duckreg.fits.tables import NO_ROWS
from duckreg.frontends.sql.aggregates import AGGREGATES, Aggregate
from duckreg.frontends.sql.native import exchange
from duckreg.frontends.sql.native.capi import VECTOR, TypeId, duckdb
from duckreg.frontends.sql.native.fields import NUMBER_STORAGE
from duckreg.frontends.sql.native.shared import keep_for_good, shared
from duckreg.kernels import arrow, state_layout, states, vectors
from duckreg.kernels.state_layout import CALL, HEADER, MOST_FEATURES
from duckreg.limits import refusing_when_out_of_memory
from duckreg.problems.tall import TallDesigns
from duckreg.progress import Progress
from duckreg.request.functions import FUNCTIONS
from duckreg.request.parse import Request, parse
from duckreg.runtime import Runtime
from duckreg.scans.summary import Summary
from duckreg.scans.sums import Sums
from duckreg.threads import submit

vectors.link({name: getattr(duckdb, name).address for name in vectors.IMPORTS})


@functools.cache
def link() -> None:
    """Fill the slots that the stubs look in."""
    storages = np.full(state_layout.TYPE_NUMBERS, state_layout.NOT_A_NUMBER, np.int64)
    storages[list(NUMBER_STORAGE)] = list(NUMBER_STORAGE.values())
    storages[TypeId.NULL], storages[TypeId.DECIMAL] = arrow.NULL, state_layout.DECIMAL
    storages[TypeId.LIST], storages[TypeId.ARRAY] = state_layout.LIST, state_layout.ARRAY
    update, combine = vectors.compiled(states.update), vectors.compiled(states.combine)
    keep_for_good((storages, update, combine))
    shared.types = storages.ctypes.data
    shared.update, shared.combine = update.address, combine.address


@functools.lru_cache(64)
def _request(aggregate: Aggregate, penalty: float, l1_ratio: float) -> Request:
    settings = dict(zip(aggregate.settings, (penalty, l1_ratio), strict=False))
    return parse(FUNCTIONS[aggregate.function], {"target": "y", **settings})


def _refuse(aggregate: Aggregate, fault: int, first: float, second: float) -> NoReturn:
    name = aggregate.name
    if fault == state_layout.INFINITE:
        raise numbers.infinity_error("y" if first > second else f"xs[{first:.0f}]")
    if fault == state_layout.BAD_SETTING:
        for setting, value in zip(aggregate.settings, (first, second), strict=False):
            if math.isnan(value):
                raise DuckregError(f"{name} needs a number as its {setting}, but got NULL or NaN.")
        _request(aggregate, first, second)
    least, most = sorted((first, second))
    varies = f"must be the same in all rows of a group or window, but is {least!r} and {most!r}."
    raise DuckregError(
        {
            state_layout.BAD_TARGET: f"{name} takes a number as y. Cast it to DOUBLE.",
            state_layout.BAD_FEATURES: f"{name} takes a list of numbers as xs, such as [x1, x2] "
            f"or [x]. For categories and dates, use {aggregate.function}_fit with by.",
            state_layout.BAD_LENGTH: f"{name} takes 1 to {MOST_FEATURES} features, but xs has "
            f"{first:,.0f}." + f" For more, use {aggregate.function}_fit with by." * (first > 0),
            state_layout.LENGTH_VARIES: f"{name} needs lists of one length in a group or window, "
            f"but xs has {least:.0f} numbers in one row and {most:.0f} in another.",
            state_layout.PENALTY_VARIES: f"The penalty of {name} {varies}",
            state_layout.RATIO_VARIES: f"The l1_ratio of {name} {varies}",
        }[fault]
    )


@functools.cache
def _layout(features: int) -> Layout:
    names = tuple(f"xs[{j + 1}]" for j in range(features))
    return Layout(
        target="y", features=names, categories=(), guarded=(), enums=(), time_units={},
        weights=None, by=(), missing="drop", folds=None, seed=0, fold_column=None, cluster=(),
    )  # fmt: skip


def _summary(addresses: np.ndarray, header: np.void) -> Summary:
    """A copy of states that have the width and the types of this header."""
    width, count = int(header["width"]), len(addresses)
    sums = Sums(_layout(width - 2), count, width)
    states.read_sums(addresses, sums.cells)

    def by_column(name: str) -> np.ndarray:
        return np.repeat([0, header[f"x_{name}"], header[f"y_{name}"]], [1, width - 2, 1])

    return Summary(
        layout=sums.layout,
        keys=None,
        levels=[],
        fold_values=None,
        divisors=np.array([10.0**scale for scale in by_column("scale").tolist()]),
        rounding=numbers.TYPE_ROUNDING[by_column("storage")],
        gaps=Gaps(),
        cell_group=np.arange(count),
        cell_fold=np.zeros(count, np.int64),
        sums=sums,
    )


def _solve(summary: Summary, request: Request, penalties: np.ndarray) -> pa.Array:
    with refusing_when_out_of_memory():
        designs = TallDesigns(summary, Runtime.start("cpu", 1, Progress()))
        return compact.as_structs(compact.fit_models(designs, request, penalties=penalties))


def _without_rows(aggregate: Aggregate, count: int) -> pa.Array:
    nothing, lists = np.full(count, np.nan), np.empty((count, 0))
    errors = lists if "std_errors" in aggregate.fields else None
    counts, status = np.zeros(count, np.int64), np.full(count, NO_ROWS)
    return compact.as_structs(compact.Models(nothing, lists, counts, nothing, status, errors))


def _alike(headers: np.ndarray) -> Iterator[np.ndarray]:
    """The places of states that can be solved together. Most often that is all."""
    left = np.arange(len(headers))
    # A state that has had no row holds nothing else that is defined.
    widths, ratios = (np.where(headers["kept"], headers[name], 0) for name in ("width", "l1_ratio"))
    while len(left):
        same = (widths[left] == widths[left[0]]) & (ratios[left] == ratios[left[0]])
        yield left[same]
        left = left[~same]


def _models(aggregate: Aggregate, addresses: np.ndarray) -> pa.Array:
    headers, places, parts = np.empty(len(addresses), HEADER), [], []
    states.read_headers(addresses, headers.view(np.uint8))
    for own in _alike(headers):
        first = headers[own[0]]
        places.append(own)
        if not first["kept"]:
            parts.append(_without_rows(aggregate, len(own)))
            continue
        # Each group's own penalty takes the place of this 0.
        request = _request(aggregate, 0.0, float(first["l1_ratio"]))
        summary, penalties = _summary(addresses[own], first), headers["penalty"][own]
        # Python waits at exit for our own threads to leave torch, but knows nothing of DuckDB's.
        parts.append(submit(functools.partial(_solve, summary, request, penalties)).result())
    if len(parts) == 1:
        return parts[0]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places)))


def _finalize(aggregate: Aggregate, state_list: int, out: int, count: int, offset: int) -> None:
    addresses = np.frombuffer(ctypes.string_at(state_list, 8 * count), np.int64).copy()
    for start in range(0, count, VECTOR):
        exchange.write(_models(aggregate, addresses[start : start + VECTOR]), out, offset + start)


def serve(function: int, wanted: int, call_address: int, state_list: int, out: int) -> None:
    """`wanted` is FINALIZE, a kernel's fault, or LINK for nothing more than `link`."""
    aggregate = AGGREGATES[function]
    call = np.frombuffer(ctypes.string_at(call_address, CALL.itemsize), CALL)[0]
    if wanted == state_layout.FINALIZE:
        _finalize(aggregate, state_list, out, int(call["count"]), int(call["offset"]))
    elif wanted != state_layout.LINK:
        _refuse(aggregate, wanted, float(call["first"]), float(call["second"]))
