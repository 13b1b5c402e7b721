"""Which levels of the absorbed factors meet in a row: singletons, components and rank."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from duckreg.columns.keys import PairIndex, translate
from duckreg.kernels import hashing
from duckreg.kernels import pairs as kernels
from duckreg.kernels.pairs import Pairs
from duckreg.limits import require_memory
from duckreg.runtime import Runtime

# Rows wait to be sorted among the pairs until they are this many, and as many as the pairs.
_WAITING_ROWS = 2**23


class Meetings(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    weight: np.ndarray | None  # None if each weighs 1


class Components(NamedTuple):
    """Of two factors. A level's component is named by a number under `names`."""

    roots: dict[int, np.ndarray]  # by factor
    names: int
    by_group: np.ndarray  # how many


class Branch(NamedTuple):
    """Two factors for each group. In each of their components, one level is redundant."""

    parent: np.ndarray
    child: np.ndarray
    components: np.ndarray


def _distinct(parts: Sequence[Meetings], firsts: int, seconds: int) -> Pairs:
    size = sum(len(part.first) for part in parts)
    fix = "Absorb fewer or coarser factors."
    require_memory(32 * size + 24 * firsts, f"Sorting {size:,} pairs of absorbed levels", fix)
    starts = np.zeros(firsts + 1, np.int64)
    for part in parts:
        hashing.count_ids(part.first, starts[1:])
    pairs = Pairs(np.cumsum(starts, out=starts), np.empty(size, np.int32), np.empty(size))
    ends, weighted = starts.copy(), any(part.weight is not None for part in parts)
    for first, second, weight in parts:
        weight = np.ones(len(first) * weighted) if weight is None else weight
        kernels.place(first, second, weight, ends, pairs)
    return _without_copies(pairs, weighted, seconds)


def _without_copies(pairs: Pairs, weighted: bool, seconds: int) -> Pairs:
    kept = kernels.join_copies(pairs, weighted, np.full(seconds, -1))
    second, weight = pairs.second[:kept], pairs.weight[:kept]
    if 2 * kept < len(pairs.second):  # frees the rest
        second, weight = second.copy(), weight.copy()
    return Pairs(pairs.starts, second, weight)


def as_meetings(pairs: Pairs) -> Meetings:
    first = np.arange(len(pairs.starts) - 1, dtype=np.int32).repeat(np.diff(pairs.starts))
    return Meetings(first, pairs.second, pairs.weight)


class Panel:
    """All levels are numbered together, those of the `largest` factor first.

    `pairs` are of its levels and the combinations of the others' levels, which `members` lists.
    """

    def __init__(
        self,
        owners: Sequence[np.ndarray],
        groups: int,
        rows: Iterable[tuple[np.ndarray, np.ndarray | None]],
        runtime: Runtime,
    ) -> None:
        """`owners` has each level's group, by factor. `rows` gives ids [factor, n] and weights."""
        self.owners, self.groups, self.sizes = owners, groups, [len(own) for own in owners]
        self.largest = int(np.argmax(self.sizes))
        self.others = [f for f in range(len(owners)) if f != self.largest]
        order = [self.largest, *self.others]
        self.firsts = np.zeros(len(owners), np.int64)
        self.firsts[order[1:]] = np.cumsum([self.sizes[f] for f in order[:-1]])
        self.rows = np.zeros(sum(self.sizes), np.int64)
        self._combinations = [PairIndex(runtime) for _ in self.others[1:]]
        self._components: dict[tuple[int, int], Components] = {}
        if self.others:
            self._read_pairs(rows, runtime)
        else:
            self._read_one_factor(rows)
        self.singletons = self._drop_singletons()

    def span(self, factor: int) -> slice:
        return slice(self.firsts[factor], self.firsts[factor] + self.sizes[factor])

    def is_left(self, factor: int) -> np.ndarray:
        """Whether each level still has rows."""
        return self.rows[self.span(factor)] > 0

    def combination(self, ids: np.ndarray) -> np.ndarray:
        combined = ids[self.others[0]]
        for index, f in zip(self._combinations, self.others[1:], strict=True):
            combined = index.encode(combined, ids[f])
        return combined

    def _read_one_factor(self, rows: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> None:
        self.weight = np.zeros(len(self.rows))
        unweighted = np.zeros_like(self.rows)
        for ids, weight in rows:
            hashing.count_ids(ids[0], unweighted if weight is None else self.rows)
            if weight is not None:
                np.add.at(self.weight, ids[0], weight)
        self.rows += unweighted
        self.weight += unweighted

    def _read_pairs(
        self, rows: Iterable[tuple[np.ndarray, np.ndarray | None]], runtime: Runtime
    ) -> None:
        def sort() -> Pairs:
            last = self._combinations[-1].size if self._combinations else self.sizes[self.others[0]]
            return _distinct(parts, self.sizes[self.largest], last)

        def count() -> None:
            while uncounted:
                for f, ids in enumerate(uncounted.pop()[: len(self.sizes)]):
                    hashing.count_ids(ids, self.rows[self.span(f)])

        def sort_and_count() -> Pairs:
            steps: list[Callable[[], Any]] = [sort, count]
            shares = [steps[a:b] for a, b in runtime.split(len(steps), 1)]
            return runtime.map(lambda own: [step() for step in own], shares)[0][0]

        parts: list[Meetings] = []
        uncounted: list[np.ndarray] = []
        waiting, most = 0, _WAITING_ROWS
        for ids, weight in rows:
            if waiting > most:
                parts = [as_meetings(sort_and_count())]
                waiting, most = 0, max(most, len(parts[0].first))
            parts.append(Meetings(ids[self.largest], self.combination(ids), weight))
            uncounted.append(ids)
            waiting += ids.shape[1]
        self.pairs = sort_and_count()
        members = [np.arange(self.sizes[self.others[0]], dtype=np.int32)]
        for index in self._combinations:
            members = [*(own[index.first] for own in members), index.second]
        self.members = np.array(members)  # [others, combinations]

    def _drop_singletons(self) -> int:
        if not (alone := self.rows == 1).any():
            return 0
        before = self.rows[self.span(0)].sum()
        if self.others:
            members = self.members + self.firsts[self.others, None].astype(np.int32)
            only, waiting = np.zeros((2, len(self.rows)), np.int64)
            kernels.drop_singletons(self.pairs, members, self.rows, only, waiting)
        else:
            self.rows[alone] = 0
        return int(before - self.rows[self.span(0)].sum())

    @functools.cached_property
    def with_largest(self) -> dict[int, Pairs]:
        """The pairs of the largest factor and each other one."""
        if len(self.others) == 1:
            return {self.others[0]: self.pairs}
        starts, second, weight = self.pairs
        return {
            f: _without_copies(
                Pairs(starts.copy(), translate(second, own), weight.copy()), True, self.sizes[f]
            )
            for f, own in zip(self.others, self.members, strict=True)
        }

    def components(self, a: int, b: int) -> Components:
        a, b = sorted((a, b), key=lambda f: (f != self.largest, f))
        if (a, b) not in self._components:
            if a == self.largest:
                pairs = self.with_largest[b]
            else:
                weight = np.bincount(self.pairs.second, self.pairs.weight, self.members.shape[1])
                first, second = (self.members[self.others.index(f)] for f in (a, b))
                parts = [Meetings(first, second, weight.astype(float))]
                pairs = _distinct(parts, self.sizes[a], self.sizes[b])
            roots = {f: np.empty(self.sizes[f], np.int32) for f in (a, b)}
            kernels.connect(pairs, roots[a], roots[b])
            is_root = (roots[b] == np.arange(self.sizes[b])) & self.is_left(b)
            self._components[a, b] = Components(roots, self.sizes[b], self.by_group(b, is_root))
        return self._components[a, b]

    def by_group(self, factor: int, marked: np.ndarray) -> np.ndarray:
        """How many of a factor's levels are marked."""
        if self.groups == 1:
            return np.array([np.count_nonzero(marked)])
        return np.bincount(self.owners[factor][marked], minlength=self.groups)

    def tree(self, counted: np.ndarray) -> Iterator[Branch]:
        """Tie the factors to the first, so that the tied pairs have the most components.

        Only the factors `counted` [factors, groups] have any, and each group gets its own tree.
        """
        count, groups = len(self.sizes), np.arange(self.groups)
        shared = np.zeros((count, count, self.groups), np.int64)
        for a, b in itertools.combinations(range(count), 2):
            shared[a, b] = shared[b, a] = self.components(a, b).by_group * counted[a] * counted[b]
        tied = np.zeros((count, self.groups), bool)
        tied[0] = True
        for _ in range(count - 1):
            choices = np.where(tied[:, None] & ~tied, shared, -1).reshape(-1, self.groups)
            parent, child = np.divmod(choices.argmax(0), count)
            tied[child, groups] = True
            yield Branch(parent, child, shared[parent, child, groups])

    def rank(self, counted: np.ndarray | None = None) -> np.ndarray:
        """[groups]: of the constant and the dummies of the factors `counted` [factors, groups].

        It is exact for two factors. With more, it misses redundancies that lie outside `tree`.
        """
        factors = range(len(self.sizes))
        counted = np.ones((len(factors), self.groups), bool) if counted is None else counted
        levels = np.array([self.by_group(f, self.is_left(f)) for f in factors])
        redundant = sum(branch.components for branch in self.tree(counted))
        return np.maximum((levels * counted).sum(0) - redundant, 1)
