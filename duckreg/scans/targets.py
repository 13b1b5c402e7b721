"""Several targets in one scan: all but the last are summed as if they were features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from duckreg.columns.gaps import Gaps
from duckreg.columns.layout import Layout
from duckreg.scans.summary import Summary
from duckreg.scans.sums import Sums, packed_size


def joint_layout(alone: Layout, targets: Sequence[str]) -> Layout:
    """The targets must have the same gaps, since only the last one's drop a row."""
    return replace(alone, features=(*alone.features, *targets[:-1]), target=targets[-1])


def own_gaps(joint: Summary, alone: Layout) -> Gaps:
    others = set(joint.layout.features) - set(alone.features)
    counts = {name: n for name, n in joint.gaps.by_column.items() if name not in others}
    return replace(joint.gaps, by_column=counts)


def as_groups(joint: Summary, alone: Layout, chosen: np.ndarray, keys: pa.RecordBatch) -> Summary:
    """A summary whose group g * len(chosen) + k is group g with the target chosen[k].

    Those targets must be stored in the same units. `keys` names the new groups.
    """
    whole, cells, count = joint.layout, joint.sums.cells, len(chosen)
    levels = np.arange(whole.width + whole.imputed, joint.sums.slots)
    kept = np.r_[: alone.width, whole.width + np.arange(alone.imputed), levels]
    slots = np.tile(kept, (count, 1))
    slots[:, alone.width - 1] += chosen
    rows, columns = np.tril_indices(len(kept))
    entries, numbers = packed_size(slots)[:, rows] + slots[:, columns], slots[:, : alone.width]

    size = joint.sums.size
    sums = Sums(alone, size * count, len(kept))
    for ours, theirs in (sums.cells.high, cells.high), (sums.cells.low, cells.low):
        ours[:, : len(rows)] = theirs[:size].take(entries, 1).reshape(sums.size, -1)
    sums.shift[:] = cells.shift[:size, numbers].reshape(sums.shift.shape)
    sums.cells.counts[:] = cells.counts[:size].repeat(count, 0)
    dropped_slots = joint.sums.slots - len(kept)
    return replace(
        joint,
        layout=replace(alone, target=whole.target),
        keys=keys,
        levels=[own._replace(slots=own.slots - dropped_slots) for own in joint.levels],
        divisors=joint.divisors[numbers[0]],
        rounding=joint.rounding[numbers[0]],
        gaps=own_gaps(joint, alone),
        cell_group=(joint.cell_group[:, None] * count + np.arange(count)).ravel(),
        cell_fold=joint.cell_fold.repeat(count),
        sums=sums,
    )
