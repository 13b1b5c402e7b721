"""A sparse Cholesky factor of a graph's Laplacian, close enough to precondition with.

Eliminating a vertex joins all its neighbours to each other. Few neighbours are joined exactly.
Many are joined by a random tree whose expected weights are right, so the edges do not multiply.
"""

from typing import NamedTuple

import numpy as np

from duckreg.kernels.jit import kernel, routine
from duckreg.kernels.pairs import Pairs
from duckreg.kernels.simd import LANES, at, fma, load, pointer, splat, store

# The most neighbours that are joined exactly.
EXACT = 8

# Entries of `Graph.state`: the first recycled edge, the first that was never used, the random
# word, the vertices eliminated, and the entries of the factor.
RECYCLED, UNUSED, RANDOM, DONE, ENTRIES = range(5)

_NONE, _GONE = -1, -2


class Graph(NamedTuple):
    """Each vertex has a linked list of its edges, which may repeat or lead to one that is gone."""

    head: np.ndarray  # by vertex; starts at -1
    following: np.ndarray  # by edge
    target: np.ndarray
    weight: np.ndarray
    state: np.ndarray
    seen_at: np.ndarray  # by vertex, -1 between uses
    near: np.ndarray  # the neighbours at hand
    pull: np.ndarray  # and their weights
    later: np.ndarray  # the sum of the weights after each


class Factor(NamedTuple):
    """L D L', by column in the order of elimination."""

    order: np.ndarray
    inverse: np.ndarray  # of D
    starts: np.ndarray
    row: np.ndarray
    share: np.ndarray  # minus the entry of L


@routine
def _link(graph: Graph, a: int, b: int, weight: float) -> None:
    state, following, head = pointer(graph.state), pointer(graph.following), pointer(graph.head)
    for _ in range(2):
        edge = state[RECYCLED]
        if edge == _NONE:
            edge = state[UNUSED]
            state[UNUSED] += 1
        else:
            state[RECYCLED] = following[edge]
        following[edge], head[a] = head[a], edge
        pointer(graph.target)[edge], pointer(graph.weight)[edge] = b, weight
        a, b = b, a


@routine
def _join(graph: Graph, count: int, exact: bool) -> None:
    """Join the neighbours at hand, as eliminating their vertex does."""
    near, pull, later = pointer(graph.near), pointer(graph.pull), pointer(graph.later)
    gap = 0 if exact else count // 2
    while gap:  # a Shell sort: trees are best when light neighbours hang on heavy ones
        for i in range(gap, count):
            k = i
            while k >= gap and pull[k - gap] > pull[k]:
                pull[k - gap], pull[k], near[k - gap], near[k] = (
                    pull[k], pull[k - gap], near[k], near[k - gap],
                )  # fmt: skip
                k -= gap
        gap = (gap + 1) // 3 if gap > 1 else 0
    whole = 0.0
    for i in range(count - 1, -1, -1):
        later[i], whole = whole, whole + pull[i]
    for i in range(count - 1):
        if exact:
            for k in range(i + 1, count):
                _link(graph, near[i], near[k], pull[i] / whole * pull[k])
            continue
        graph.state[RANDOM] = graph.state[RANDOM] * 6364136223846793005 + 1442695040888963407
        draw = later[i] * ((graph.state[RANDOM] >> 32) & 0xFFFFFFFF) / 2.0**32
        low, high = i + 1, count - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if later[middle] <= draw else (middle + 1, high)
        _link(graph, near[i], near[low], pull[i] / whole * later[i])


@kernel
def join_second_levels(pairs: Pairs, levels: np.ndarray, graph: Graph) -> None:
    """Eliminate some first levels. The graph needs room for two edges for each of their pairs."""
    for level in levels:
        count = 0
        for pair in range(pairs.starts[level], pairs.starts[level + 1]):
            if pairs.weight[pair] > 0:
                graph.near[count], graph.pull[count] = pairs.second[pair], pairs.weight[pair]
                count += 1
        _join(graph, count, count <= 3)


@routine
def _gather(graph: Graph, vertex: int) -> int:
    """Put a vertex's neighbours at hand, and recycle the edges that its list can do without."""
    head, following, target = pointer(graph.head), pointer(graph.following), pointer(graph.target)
    weight, state, seen_at = pointer(graph.weight), pointer(graph.state), pointer(graph.seen_at)
    edge, head[vertex], count = head[vertex], _NONE, 0
    while edge != _NONE:
        other, coming = target[edge], following[edge]
        if head[other] != _GONE and seen_at[other] == _NONE and weight[edge] > 0:
            seen_at[other], pointer(graph.near)[count] = edge, other
            following[edge], head[vertex] = head[vertex], edge
            count += 1
        else:
            if seen_at[other] != _NONE:
                weight[seen_at[other]] += weight[edge]
            following[edge], state[RECYCLED] = state[RECYCLED], edge
        edge = coming
    for k in range(count):
        other = pointer(graph.near)[k]
        pointer(graph.pull)[k], seen_at[other] = weight[seen_at[other]], _NONE
    return count


@kernel
def eliminate(
    graph: Graph, vertices: np.ndarray, most: int, grounds: np.ndarray, factor: Factor
) -> int:
    """Eliminate those of the vertices that have at most `most` neighbours.

    The last of a component is tied to the ground, with the inverse weight in `grounds`.
    Returns how many were looked at, which is not all if the edges or the factor need more room.
    """
    state = graph.state
    for looked, vertex in enumerate(vertices):
        count = _gather(graph, vertex)
        if count > most:
            continue
        edges = state[UNUSED] + max(2 * count, EXACT * EXACT)
        if edges > len(graph.target) or state[ENTRIES] + count > len(factor.row):
            return looked
        whole, first, done = 0.0, state[ENTRIES], state[DONE]
        for k in range(count):
            whole += graph.pull[k]
        for k in range(count):
            factor.row[first + k], factor.share[first + k] = graph.near[k], graph.pull[k] / whole
        factor.order[done], factor.starts[done + 1] = vertex, first + count
        factor.inverse[done] = 1 / whole if count else grounds[vertex]
        state[ENTRIES], state[DONE] = first + count, done + 1
        edge, graph.head[vertex] = graph.head[vertex], _GONE
        while edge != _NONE:
            coming = graph.following[edge]
            graph.following[edge], state[RECYCLED] = state[RECYCLED], edge
            edge = coming
        _join(graph, count, count <= EXACT)
    return len(vertices)


@kernel
def solve(factor: Factor, values: np.ndarray) -> None:
    """In place, for each column of values[vertices, whole vectors]."""
    order, inverse, starts, row, share = factor
    padded = values.shape[1]
    for j in range(0, padded, LANES):
        column = at(pointer(values), j)
        for k in range(len(order)):
            own = load(column, order[k] * padded)
            for entry in range(starts[k], starts[k + 1]):
                spot = row[entry] * padded
                store(column, spot, fma(splat(share[entry]), own, load(column, spot)))
        for k in range(len(order) - 1, -1, -1):
            own = load(column, order[k] * padded) * splat(inverse[k])
            for entry in range(starts[k], starts[k + 1]):
                own = fma(splat(share[entry]), load(column, row[entry] * padded), own)
            store(column, order[k] * padded, own)
