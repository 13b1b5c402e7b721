"""Drive the sparse elimination of `duckreg.kernels.elimination`, and find it the room it needs."""

from collections.abc import Callable

import numpy as np

from duckreg.kernels import elimination
from duckreg.kernels.elimination import DONE, ENTRIES, EXACT, RECYCLED, UNUSED, Factor, Graph
from duckreg.kernels.pairs import Pairs
from duckreg.limits import require_memory


def _require_edges(count: int) -> None:
    what = f"Linking the absorbed levels by {count:,} edges"
    require_memory(40 * count, what, "Absorb fewer or coarser factors.")


def _grown(values: np.ndarray, least: int) -> np.ndarray:
    if len(values) >= least:
        return values
    _require_edges(least + least // 2)
    return np.concatenate([values, np.empty(least + least // 2 - len(values), values.dtype)])


def sparse_factor(
    pairs: Pairs, linking: np.ndarray, grounds: np.ndarray, check: Callable[[], None]
) -> Factor:
    """Of the second levels' equations, once the first levels are eliminated.

    `linking` are the first levels with several pairs. `check` may raise to stop the work.
    """
    size, edges = len(grounds), 2 * int(np.diff(pairs.starts)[linking].sum())
    _require_edges(edges)
    graph = Graph(
        head=np.full(size, -1),
        following=np.empty(edges, np.int64),
        target=np.empty(edges, np.int32),
        weight=np.empty(edges),
        state=np.zeros(5, np.int64),
        seen_at=np.full(size, -1),
        near=np.empty(size, np.int64),
        pull=np.empty(size),
        later=np.empty(size),
    )
    graph.state[RECYCLED] = -1
    elimination.join_second_levels(pairs, linking, graph)
    starts, rows = np.zeros(size + 1, np.int64), np.empty(0, np.int32)
    factor = Factor(np.empty(size, np.int32), np.empty(size), starts, rows, np.empty(0))
    # Vertices with few neighbours go first, which keeps the factor both sparse and close.
    left, most = np.arange(size), 2
    while len(left):
        looked = 0
        while looked < len(left):
            check()
            edges = int(graph.state[UNUSED]) + max(2 * most, EXACT * EXACT)
            entries = int(graph.state[ENTRIES]) + most + size
            graph = graph._replace(
                following=_grown(graph.following, edges),
                target=_grown(graph.target, edges),
                weight=_grown(graph.weight, edges),
            )
            factor = factor._replace(
                row=_grown(factor.row, entries), share=_grown(factor.share, entries)
            )
            looked += elimination.eliminate(graph, left[looked:], most, grounds, factor)
        before, left = len(left), left[graph.head[left] >= -1]
        most += (most // 2) * (4 * len(left) > 3 * before)
    assert graph.state[DONE] == size
    return factor
