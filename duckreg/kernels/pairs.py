"""Kernels on the distinct pairs of two factors' levels."""

from typing import Any, NamedTuple

import numpy as np

from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import LANES, at, fma, load, pointer, prefetch, splat, store, total

_AHEAD = 16

# Tables of more doubles than this are fetched ahead.
_IN_CACHE = 2**17


class Pairs(NamedTuple):
    """Sorted by their first level."""

    starts: np.ndarray  # [first levels + 1]
    second: np.ndarray
    weight: np.ndarray  # of their rows; 0 once those are dropped


@kernel
def place(
    first: np.ndarray,
    second: np.ndarray,
    weight: np.ndarray,
    ends: np.ndarray,
    out: Pairs,
) -> None:
    """The step of a counting sort that moves rows to ends[first level]. Weights may be empty."""
    cursor, last = pointer(ends), len(first) - 1
    for i in range(len(first)):
        prefetch(cursor, first[min(i + 2 * _AHEAD, last)])
        coming, spot = cursor[first[min(i + _AHEAD, last)]], cursor[first[i]]
        prefetch(pointer(out.second), coming)
        pointer(out.second)[spot] = second[i]
        if len(weight):
            prefetch(pointer(out.weight), coming)
            pointer(out.weight)[spot] = weight[i]
        cursor[first[i]] = spot + 1


@kernel
def join_copies(pairs: Pairs, weighted: bool, seen_at: np.ndarray) -> int:
    """Add up equal pairs in place; unless `weighted`, each weighs 1. `seen_at` starts at -1."""
    starts, second, weight = pairs.starts, pointer(pairs.second), pointer(pairs.weight)
    seen, kept = pointer(seen_at), 0
    for level in range(len(starts) - 1):
        start, own = starts[level], kept
        starts[level] = own
        for k in range(start, starts[level + 1]):
            other, more = second[k], weight[k] if weighted else 1.0
            if seen[other] >= own:
                weight[seen[other]] += more
            else:
                seen[other], second[kept], weight[kept] = kept, other, more
                kept += 1
    starts[-1] = kept
    return kept


@routine
def _owner(starts: np.ndarray, pair: int) -> int:
    low, high = 0, len(starts) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if starts[middle] <= pair else (low, middle)
    return low


@kernel
def drop_singletons(
    pairs: Pairs, members: np.ndarray, rows: np.ndarray, only: np.ndarray, waiting: np.ndarray
) -> None:
    """Drop the row of each level that has one, until none has, in linear time.

    `rows` counts by level, the first factor's first. A second level stands for the levels
    members[:, second]. `only` starts at 0, and keeps the XOR of a level's pairs: with one left,
    that pair.
    """
    starts, second, weight = pairs
    count = 0
    for f in range(len(members)):
        own = at(pointer(members), f * members.shape[1])
        for pair in range(len(second)):
            pointer(only)[own[second[pair]]] ^= pair
    for level in range(len(rows)):
        if rows[level] == 1:
            waiting[count] = level
            count += 1
    while count:
        count -= 1
        level = waiting[count]
        if rows[level] != 1:
            continue
        if level < len(starts) - 1:
            pair = starts[level]
            while weight[pair] == 0:
                pair += 1
        else:
            pair = only[level]
        weight[pair] = 0.0
        for f in range(-1, len(members)):
            touched = _owner(starts, pair) if f < 0 else np.int64(members[f, second[pair]])
            rows[touched] -= 1
            only[touched] ^= pair
            if rows[touched] == 1:
                waiting[count] = touched
                count += 1


@routine
def _root(parents: Pointer, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = np.int64(parents[level])  # type: ignore[assignment]
    return level


@kernel
def connect(pairs: Pairs, first_roots: np.ndarray, second_roots: np.ndarray) -> None:
    """Name each level's component by a second level in it; -1 for a first level without pairs."""
    starts, second, weight = pairs.starts, pointer(pairs.second), pointer(pairs.weight)
    parents = pointer(second_roots)
    for level in range(len(second_roots)):
        parents[level] = level
    for level in range(len(first_roots)):
        own = -1
        for pair in range(starts[level], starts[level + 1]):
            if weight[pair] > 0 and parents[second[pair]] != own:
                other = _root(parents, np.int64(second[pair]))  # type: ignore[arg-type]
                if own >= 0:
                    parents[max(own, other)] = other = min(own, other)
                own = other
        first_roots[level] = own
    for level in range(len(second_roots)):
        parents[level] = parents[parents[level]]  # a parent comes before its child
    for level in range(len(first_roots)):
        if first_roots[level] >= 0:
            first_roots[level] = parents[first_roots[level]]


@kernel
def weigh(pairs: Pairs, inverse: np.ndarray, links: np.ndarray, diagonal: np.ndarray) -> None:
    """For each first level 1 / its weight, and whether it has several pairs.

    `diagonal` gains that of the second levels' equations once the first are eliminated.
    """
    starts, second, weight = pairs.starts, pointer(pairs.second), pointer(pairs.weight)
    for level in range(len(inverse)):
        whole, count = 0.0, 0
        for pair in range(starts[level], starts[level + 1]):
            whole, count = whole + weight[pair], count + (weight[pair] > 0)
        share = 1 / whole if count else 0.0
        inverse[level], links[level] = share, count > 1
        for pair in range(starts[level], starts[level + 1] if count > 1 else 0):
            own = weight[pair]
            pointer(diagonal)[second[pair]] += own * max(1 - own * share, 2.0**-52)


@routine
def _total_of(values: Pointer, padded: int, members: Pointer, count: int, second: int) -> Any:
    """Of the `count` levels that a second level stands for. If that is one, it is itself."""
    if count == 1:
        return load(values, second * padded)
    found = splat(0.0)
    for k in range(second * count, (second + 1) * count):
        found = found + load(values, members[k] * padded)
    return found


@kernel
def sweep(
    pairs: Pairs,
    members: np.ndarray,
    levels: np.ndarray,
    inverse: np.ndarray,
    sums: np.ndarray,
    given: np.ndarray,
    effects: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fit some first `levels` to their `sums`, beside the effects `given` to the other levels.

    They go to `effects`, and the sums of the fitted values by other level are added to `out`.
    A second level stands for the levels members[second]. Empty `sums` stand for zeros; then
    `effects` is left alone.
    """
    starts, second, weight = pointer(pairs.starts), pointer(pairs.second), pointer(pairs.weight)
    padded, parts, count = given.shape[1], pointer(members), members.shape[1]
    last = len(pairs.second) - 1
    for level in levels:
        for j in range(0, padded, LANES):
            known, fitted, met = at(pointer(given), j), at(pointer(out), j), splat(0.0)
            for pair in range(starts[level], starts[level + 1]):
                if given.size > _IN_CACHE:
                    prefetch(parts, second[min(pair + _AHEAD, last)] * count)
                    coming = second[min(pair + _AHEAD // 2, last)]
                    for k in range(coming * count, (coming + 1) * count):
                        prefetch(known, parts[k] * padded)
                        prefetch(fitted, parts[k] * padded)
                value = _total_of(known, padded, parts, count, second[pair])
                met = fma(splat(weight[pair]), value, met)
            own = load(pointer(sums), level * padded + j) if len(sums) else splat(0.0)
            own = (own - met) * splat(inverse[level])
            if len(sums):
                store(pointer(effects), level * padded + j, own)
            for pair in range(starts[level], starts[level + 1]):
                other = second[pair]
                value = splat(weight[pair]) * (own + _total_of(known, padded, parts, count, other))
                if count == 1:
                    store(fitted, other * padded, load(fitted, other * padded) + value)
                else:
                    for k in range(other * count, (other + 1) * count):
                        store(fitted, parts[k] * padded, load(fitted, parts[k] * padded) + value)


@kernel
def add_products(
    pairs: Pairs,
    members: np.ndarray,
    levels: np.ndarray,
    inverse: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to each pair the product of two vectors by other level, each less its first's mean."""
    starts, second, weight = pairs
    a, b, parts, count = pointer(left), pointer(right), pointer(members), members.shape[1]
    padded = left.shape[1]  # one vector
    for level in levels:
        mean_a = mean_b = splat(0.0)
        for pair in range(starts[level], starts[level + 1]):
            share = splat(weight[pair] * inverse[level])
            mean_a = fma(share, _total_of(a, padded, parts, count, second[pair]), mean_a)
            mean_b = fma(share, _total_of(b, padded, parts, count, second[pair]), mean_b)
        for pair in range(starts[level], starts[level + 1]):
            own_a = _total_of(a, padded, parts, count, second[pair]) - mean_a
            out[pair] += total(own_a * (_total_of(b, padded, parts, count, second[pair]) - mean_b))


@kernel
def dots(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Of each column of two level tables."""
    width = a.shape[1]
    for j in range(0, width, LANES):
        sums = splat(0.0)
        for k in range(j, a.size, width):
            sums = fma(load(pointer(a), k), load(pointer(b), k), sums)
        store(pointer(out), j, sums)


@kernel
def blend(table: np.ndarray, kept: np.ndarray, other: np.ndarray, added: np.ndarray) -> None:
    """table = kept * table + added * other, with a factor for each column."""
    width = table.shape[1]
    for j in range(0, width, LANES):
        ours, theirs = load(pointer(kept), j), load(pointer(added), j)
        for k in range(j, table.size, width):
            value = fma(theirs, load(pointer(other), k), ours * load(pointer(table), k))
            store(pointer(table), k, value)
