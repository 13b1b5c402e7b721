"""Number the distinct values of columns 0, 1, 2… as batches stream past."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.types import value_type
from duckreg.columns.values import decoded, interval_length, plain, sort_order, takeable, unusable
from duckreg.columns.widening import alike, declared_values, merge_orders
from duckreg.kernels import hashing, identifiers, text
from duckreg.runtime import Runtime

_ROWS_PER_THREAD = 50_000
_NO_LIMIT = 2**31

# Fewer values than this do not repay a kernel, or the time to compile it.
_FEW = 1000
_SIGNED = {8: pa.int8(), 16: pa.int16(), 32: pa.int32(), 64: pa.int64()}


class TooManyKeys(Exception):
    """An index has passed its limit. Its owner knows what to tell the user."""


class WordIndex:
    """Ids for 64-bit integers."""

    def __init__(self, runtime: Runtime, limit: int = _NO_LIMIT) -> None:
        self._runtime, self._limit = runtime, limit
        self._table = np.zeros((1024, 2), np.int64)
        self.size = 0

    def encode(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each word's id, and the rows where the new ids first appear."""
        ids, firsts = np.empty(len(words), np.int32), [np.empty(0, np.int64)]
        # Most keys show up early. Once they are in, the other rows are looked up in parallel.
        start, size = 0, len(words)
        for stop in (size // 16, size // 4, size):
            if stop == size or stop >= 2 * _ROWS_PER_THREAD:
                parts = self._runtime.split(stop - start, _ROWS_PER_THREAD)
                firsts += self._number(words, ids, [slice(start + a, start + b) for a, b in parts])
                start = stop
        return ids, np.concatenate(firsts)

    def _number(self, words: np.ndarray, ids: np.ndarray, parts: list[slice]) -> list[np.ndarray]:
        """Write the ids of some adjacent parts. Returns the rows where new ones first appear."""
        unknown = self._runtime.map(lambda p: hashing.look_up(self._table, words[p], ids[p]), parts)
        return self._insert(words[: parts[-1].stop], ids, parts[0].start) if any(unknown) else []

    def _insert(self, words: np.ndarray, ids: np.ndarray, start: int) -> list[np.ndarray]:
        found = []
        while start < len(words):
            # Small tables stay sparse: a collision costs a mispredicted branch on every row.
            room = len(self._table) // (8 if len(self._table) <= 2**16 else 2) - self.size
            if room <= 0:
                old, self._table = self._table, np.zeros((4 * len(self._table), 2), np.int64)
                hashing.move_entries(old, self._table)
                continue
            firsts = np.empty(room, np.int64)
            start, added = hashing.insert(self._table, words, ids, start, self.size, firsts)
            self.size += added
            found.append(firsts[:added])
            if self.size > self._limit:
                raise TooManyKeys
        return found


class CloseWordIndex(WordIndex):
    """While words lie close together, as identifiers do, they need no hashing."""

    def __init__(self, runtime: Runtime, limit: int = _NO_LIMIT) -> None:
        super().__init__(runtime, limit)
        self._places: np.ndarray | None = np.empty(0, np.int32)  # id + 1, for each word in range
        self._least = 0

    def _number(self, words: np.ndarray, ids: np.ndarray, parts: list[slice]) -> list[np.ndarray]:
        if (places := self._places) is not None:
            unknown = self._runtime.map(
                lambda p: identifiers.look_up(places, self._least, words[p], ids[p]), parts
            )
            least, greatest = min(low for low, _ in unknown), max(high for _, high in unknown)
            if least > greatest:
                return []
            self._cover(places, least, greatest + 1, len(words))
        if self._places is None:
            return super()._number(words, ids, parts)
        rows = slice(parts[0].start, parts[-1].stop)
        firsts = np.empty(min(rows.stop - rows.start, len(self._places)), np.int64)
        added = identifiers.number(
            self._places, self._least, words[rows], ids[rows], self.size, firsts
        )
        self.size += added
        if self.size > self._limit:
            raise TooManyKeys
        return [firsts[:added] + rows.start]

    def _cover(self, old: np.ndarray, least: int, stop: int, rows: int) -> None:
        """Give the words least…stop places or, if that would waste memory, turn to hashing."""
        if len(old):
            least, stop = min(least, self._least), max(stop, self._least + len(old))
        if stop - least > 4 * (self.size + rows) + len(old):
            known = np.flatnonzero(old)
            self._table = np.zeros((2 ** (10 + (self.size >> 9).bit_length()), 2), np.int64)
            hashing.move_entries(np.stack([known + self._least, old[known]], 1), self._table)
            self._places = None
        elif stop - least > len(old):
            self._places, before = np.zeros(stop - least, np.int32), self._least - least
            self._places[before * bool(len(old)) :][: len(old)] = old
            self._least = least


class PairIndex:
    """Ids for pairs of ids."""

    def __init__(self, runtime: Runtime, limit: int = _NO_LIMIT) -> None:
        self._words = WordIndex(runtime, limit)
        self.first = self.second = np.empty(0, np.int32)

    @property
    def size(self) -> int:
        return self._words.size

    def encode(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        ids, new = self._words.encode((first.astype(np.int64) << 32) | second)
        if len(new):
            self.first = np.concatenate([self.first, first[new]])
            self.second = np.concatenate([self.second, second[new]])
        return ids


def _is_word(kind: pa.DataType) -> bool:
    temporal = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    return bool(pa.types.is_integer(kind) or temporal)


def _as_bytes(array: pa.Array) -> identifiers.Bytes | None:
    """Of values that are equal just when their bytes are."""
    kind, first, size = array.type, array.offset, len(array)
    if kind in (pa.large_string(), pa.large_binary()):
        starts = np.frombuffer(array.buffers()[1], np.int64, size + 1, 8 * first)
    elif pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind):
        starts = np.arange(first, first + size + 1) * kind.byte_width
    else:
        return None
    data = np.frombuffer(array.buffers()[-1] or b"", np.uint8)
    starts.flags.writeable = data.flags.writeable = False  # so that kernels are compiled once
    return identifiers.Bytes(starts, data)


def _hashable(value: Any) -> Any:
    if isinstance(value, pa.MonthDayNano):
        return interval_length(value)
    return repr(value) if isinstance(value, list | dict) or value != value else value


def tally(ids: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int64)
    hashing.count_ids(ids, counts)
    return counts


def translate(ids: np.ndarray, table: np.ndarray) -> np.ndarray:
    out = np.empty(len(ids), np.int32)
    hashing.translate(ids, table, out)
    return out


class ValueIndex:
    """Ids for the values of one column of any type. NULL is a value like any other.

    A value keeps its id when a later batch widens the type or brings another dictionary.
    """

    def __init__(
        self,
        runtime: Runtime,
        enum: bool = False,
        limit: int = _NO_LIMIT,
        name: str = "cluster",
        many: bool = False,
    ) -> None:
        """`many` if there may be nearly as many values as rows."""
        self._many = many
        self._runtime, self._enum, self._limit, self._name = runtime, enum, limit, name
        self._declared = self._last_dictionary = pa.nulls(0)
        self._clear()

    def _clear(self) -> None:
        self._words = CloseWordIndex(self._runtime, self._limit)
        self._objects: dict[Any, int] = {}
        self._values: list[pa.Array] = []
        self.null_id = -1

    @property
    def size(self) -> int:
        return self._words.size

    def _known(self) -> pa.Array:
        if len(self._values) > 1:
            self._values = [pa.concat_arrays(self._values)]
        return self._values[0] if self._values else pa.nulls(0)

    def values(self, start: int = 0) -> pa.Array:
        """The values by id. An enum's come as a dictionary array, in their declared order."""
        if not len(self._declared):
            return self._known()[start:]
        declared, values = alike([self._declared, self._known()], self._name)
        indices = pc.index_in(values, declared)
        if indices.null_count > values.null_count:  # some came in a batch without a dictionary
            others = values.filter(indices.is_null()).drop_null()
            declared = merge_orders(declared, others.take(sort_order([others])))
            indices = pc.index_in(values, declared)
        return pa.DictionaryArray.from_arrays(indices[start:], declared, ordered=True)

    def encode(self, array: pa.Array) -> np.ndarray:
        array = plain(array, self._name)
        if pa.types.is_nested(value_type(array.type)):
            return self._encode_nested(array)
        if pa.types.is_dictionary(array.type):
            if self._enum:
                self._declare(array.dictionary)
            return self._encode_dictionary(array)
        if self._many or len(array) < 64 or array.null_count == len(array):
            return self._encode_plain(array)
        if _is_word(array.type) and not array.null_count:
            return self._encode_plain(array)
        if array.type == pa.string_view() and len(array) > _FEW:
            return self._encode_views(array)
        parts = [array[a:b] for a, b in self._runtime.split(len(array), _ROWS_PER_THREAD)]
        encoded = self._runtime.map(lambda part: part.dictionary_encode(), parts)
        return np.concatenate([self._encode_dictionary(part) for part in encoded])

    def _encode_views(self, array: pa.Array) -> np.ndarray:
        """Each thread numbers its own rows, and then trades those numbers for ours."""
        runtime, first, (validity, own, *data) = self._runtime, array.offset, array.buffers()
        views = np.frombuffer(own, np.int64, 2 * (first + len(array))).reshape(-1, 2)
        views.flags.writeable = False  # so that the kernel is compiled once
        buffers = np.array([0 if buffer is None else buffer.address for buffer in data], np.int64)
        source = views, buffers, validity.address if array.null_count else 0
        ids = np.empty(len(array), np.int32)
        parts = [slice(*part) for part in runtime.split(len(array), _ROWS_PER_THREAD)]
        found = runtime.map(lambda p: text.first_rows(*source, first + p.start, ids[p]), parts)
        if max(map(len, found)) > self._limit:
            raise TooManyKeys
        null = (
            self._encode_plain(pa.nulls(1, array.type))
            if array.null_count
            else np.zeros(1, np.int32)
        )
        trades = []
        for part, rows in zip(parts, found, strict=True):
            picked = [None, pa.py_buffer(views[rows]), *data]
            values = pa.Array.from_buffers(array.type, len(rows), picked)
            trades.append((ids[part], np.append(null, self._encode_plain(values)), ids[part]))
        runtime.map(lambda trade: hashing.translate(*trade), trades)
        return ids

    def _declare(self, dictionary: pa.Array) -> None:
        if not dictionary.equals(self._last_dictionary):
            both = alike([self._declared, declared_values(dictionary)], self._name)
            self._declared = merge_orders(*both) if len(both[0]) else both[1]
            self._last_dictionary = dictionary

    def _encode_dictionary(self, array: pa.DictionaryArray) -> np.ndarray:
        dictionary = array.dictionary
        indices = array.indices.cast(pa.int32())
        local = (indices.fill_null(len(dictionary)) if array.null_count else indices).to_numpy()
        used = np.flatnonzero(tally(local, len(dictionary) + 1))
        if len(used) > self._limit:
            raise TooManyKeys
        ids = np.empty(len(dictionary) + 1, np.int32)
        ids[used] = self._encode_plain(
            takeable(dictionary).take(pa.array(used, mask=used == len(dictionary)))
        )
        return translate(local, ids)

    def _encode_plain(self, array: pa.Array) -> np.ndarray:
        array = takeable(array)
        if self._values and array.type != self._values[0].type:
            array = self._widen(array)
        if array.null_count:
            return self._encode_with_nulls(array)
        if _is_word(array.type):
            whole = array.view(_SIGNED[array.type.bit_width]).cast(pa.int64())
            ids, new = self._words.encode(whole.to_numpy())
        elif self._many and pa.types.is_floating(array.type):
            doubles = array.to_numpy().astype(np.float64) + 0.0  # no negative zeros
            doubles[np.isnan(doubles)] = np.nan
            ids, new = self._words.encode(doubles.view(np.int64))
        elif self._hashes(array) and (values := _as_bytes(array)) is not None:
            return self._encode_bytes(array, values)
        else:
            ids, new = self._encode_objects(array.to_pylist())
        if len(new):
            self._values.append(array.take(new))
        return ids

    def _hashes(self, array: pa.Array) -> bool:
        """An index keeps to the way in which it numbered its first values."""
        begun = self.size > (self.null_id >= 0)
        return len(array) > 0 and (not self._objects if begun else self._many or len(array) > _FEW)

    def _encode_bytes(self, array: pa.Array, values: identifiers.Bytes) -> np.ndarray:
        """By hash. A value whose hash belongs to another is hashed again, with other salt."""
        ids, rows, salt = np.empty(len(array), np.int32), np.arange(len(array)), 0
        while len(rows):
            rows, salt = self._try_hashes(array, values, rows, salt, ids), salt + 1
        return ids

    def _try_hashes(
        self,
        array: pa.Array,
        values: identifiers.Bytes,
        rows: np.ndarray,
        salt: int,
        ids: np.ndarray,
    ) -> np.ndarray:
        """Write the rows' ids, and return the rows for which they are wrong."""
        runtime = self._runtime
        words, differs = np.empty(len(rows), np.int64), np.empty(len(rows), np.bool_)
        parts = [slice(*part) for part in runtime.split(len(rows), _ROWS_PER_THREAD)]
        runtime.map(lambda p: identifiers.hash_bytes(values, rows[p], salt << 32, words[p]), parts)
        found, new = self._words.encode(words)
        if len(new):
            self._values.append(array.take(rows[new]))
        known = _as_bytes(self._known())
        assert known is not None
        runtime.map(
            lambda p: identifiers.compare_bytes(values, rows[p], known, found[p], differs[p]), parts
        )
        ids[rows if salt else slice(None)] = found
        return rows[differs]

    def _encode_nested(self, array: pa.Array) -> np.ndarray:
        try:
            return self._encode_plain(decoded(array))
        except (pa.ArrowException, OverflowError, KeyError):  # from a type inside it
            raise unusable(self._name, array.type) from None

    def _widen(self, array: pa.Array) -> pa.Array:
        """Bring the array and the known values to one type."""
        known, array = alike([self._known(), array], self._name)
        if known.type != self._known().type:
            null_id = max(self.null_id, 0)
            self._clear()
            for part in known[:null_id], known[null_id:]:  # NULL takes the first id of its part
                self._encode_plain(part)
        return array

    def _encode_with_nulls(self, array: pa.Array) -> np.ndarray:
        if self.null_id < 0:
            self.null_id = self.size
            self._words.size += 1
            self._values.append(pa.nulls(1, array.type))
        valid = array.is_valid()
        ids = np.full(len(array), self.null_id, np.int32)
        ids[valid.to_numpy(zero_copy_only=False)] = self._encode_plain(array.filter(valid))
        return ids

    def _encode_objects(self, values: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        known, ids = self._objects, []
        new: list[int] = []
        for row, value in enumerate(values):
            key = value if type(value) in (str, bytes) else _hashable(value)
            if key not in known:
                known[key] = self.size + len(new)
                new.append(row)
            ids.append(known[key])
        self._words.size += len(new)
        if self.size > self._limit:
            raise TooManyKeys
        return np.array(ids, np.int32), np.array(new, np.int64)


class KeyIndex:
    """Ids for the distinct rows of some columns."""

    def __init__(
        self,
        names: Sequence[str],
        runtime: Runtime,
        enums: Collection[str] = (),
        limit: int | None = None,
        many: bool = False,
    ) -> None:
        limit = limit or _NO_LIMIT
        self._columns = {n: ValueIndex(runtime, n in enums, limit, n, many) for n in names}
        self._pairs = [PairIndex(runtime, limit) for _ in names[1:]]

    @property
    def size(self) -> int:
        return self._pairs[-1].size if self._pairs else next(iter(self._columns.values())).size

    def encode(self, batch: pa.RecordBatch) -> np.ndarray:
        ids, *others = [index.encode(batch.column(name)) for name, index in self._columns.items()]
        for pairs, other in zip(self._pairs, others, strict=True):
            ids = pairs.encode(ids, other)
        return ids

    def values(self, start: int = 0) -> pa.RecordBatch:
        """The keys from id `start` on."""
        ids: np.ndarray = np.arange(start, self.size)
        picks = []
        for pairs in reversed(self._pairs):
            picks.append(pairs.second[ids])
            ids = pairs.first[ids]
        columns = zip(self._columns.items(), [ids, *reversed(picks)], strict=True)
        return pa.record_batch({name: index.values().take(pick) for (name, index), pick in columns})
