"""Ids against a Python dictionary, over batches and threads."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from duckreg.columns import keys
from duckreg.progress import Progress
from duckreg.runtime import Runtime


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.setattr(keys, "_ROWS_PER_THREAD", 100)
    return replace(Runtime.start("cpu", None, Progress()), threads=3)


def assert_numbered(index, batches):
    ids = np.concatenate([index.encode(batch) for batch in batches])
    values, known = [v for batch in batches for v in batch.to_pylist()], index.values().to_pylist()
    assert [known[k] for k in ids] == values
    assert index.size == len(known) == len(set(values))


def _texts(count):
    """Of every length, and alike but for one byte at any place."""
    odd = ["a" * k + "b" + "a" * (n - k) for n in range(34) for k in range(n + 1)]
    return [None, "", "\0", "é", *odd, *(f"store {k}" for k in range(count))]


@pytest.mark.parametrize("count", [0, 6000])
@pytest.mark.parametrize("first", [0, 10, 5000])
def test_views_of_text(runtime, count, first):
    """A short first batch has values numbered as objects, and a long one by their hashes."""
    values = _texts(count)
    picked = [values[k] for k in np.random.default_rng(0).integers(0, len(values), 20_000)]
    views = pa.concat_arrays([pa.array(picked[k::4], pa.string_view()) for k in range(4)])
    batches = [views[:first], views[first + 3 :], pa.array(values), views[5:2000]]
    assert_numbered(keys.ValueIndex(runtime), batches)


def test_a_long_batch_of_nothing_but_one_text(runtime):
    views = pa.array([None] * 1500 + ["a"], pa.string_view())
    assert_numbered(keys.ValueIndex(runtime), [views, views[:1500], views])


@pytest.mark.parametrize("later", [-50, 3000, 10**12, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("start", [0, 2**63 - 2000, -(2**63)])
def test_close_integers_and_then_others(runtime, start, later):
    close = start + np.random.default_rng(0).integers(0, 2000, 5000)
    batches = [close, np.sort(close), np.r_[close, later], close[::-1]]
    assert_numbered(keys.ValueIndex(runtime), list(map(pa.array, batches)))


@pytest.mark.parametrize("kind", [pa.int64(), pa.string_view()])
def test_too_many(runtime, kind):
    with pytest.raises(keys.TooManyKeys):
        keys.ValueIndex(runtime, limit=2999).encode(pa.array(range(3000)).cast(kind))
