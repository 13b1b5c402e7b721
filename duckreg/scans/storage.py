"""The file that holds saved moments. `docs/formats.md` describes it."""

import dataclasses
import json
import os
import uuid
import zipfile
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from duckreg.columns.crossings import CrossedCells
from duckreg.columns.gaps import Gaps
from duckreg.columns.layout import Layout
from duckreg.columns.levels import Levels
from duckreg.errors import DuckregError
from duckreg.kernels.accumulate import ROUTE
from duckreg.scans.summary import Summary
from duckreg.scans.sums import Sums, packed_size
from duckreg.terms.definitions import Interaction

FORMAT, VERSION = "duckreg-moments", 2

# What only a formula puts in a layout. Moments without one are still written as version 1.
_SINCE_VERSION_2 = (
    "formula", "derived", "interactions", "references", "response", "offset", "outcome", "absorb",
)  # fmt: skip


def _stored_views(sums: Sums) -> dict[str, np.ndarray]:
    """The sums without their spare room."""
    high, low, shift, counts, _ = (array[: sums.size] for array in sums.cells)
    entries = packed_size(sums.slots)
    return {
        "high": high[:, :entries],
        "low": low[:, :entries],
        "shift": shift,
        "counts": counts[:, :ROUTE],
    }


def _to_bytes(batch: pa.RecordBatch) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _from_bytes(data: np.ndarray) -> pa.RecordBatch:
    batch = pa.ipc.open_stream(data.tobytes()).read_next_batch()
    batch.validate(full=True)
    return batch


def save(summary: Summary, path: Path) -> None:
    layout = dataclasses.asdict(summary.layout)
    guards_loss = layout.pop("guards_loss")
    version = 2 if any(layout[name] for name in _SINCE_VERSION_2) else 1
    layout = {k: v for k, v in layout.items() if version == 2 or k not in _SINCE_VERSION_2}
    header = {
        "format": FORMAT,
        "version": version,
        "layout": layout,
        "divisors": summary.divisors.tolist(),
        "floating": summary.rounding.tolist(),
        "gaps": summary.gaps.by_column,
        "weightless": summary.gaps.weightless,
        "guards_loss": guards_loss,
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "cell_group": summary.cell_group,
        "cell_fold": summary.cell_fold,
        **_stored_views(summary.sums),
    }
    if summary.keys is not None:
        arrays["keys"] = _to_bytes(summary.keys)
    if summary.fold_values is not None:
        arrays["folds"] = _to_bytes(pa.record_batch({"values": summary.fold_values}))
    for k, levels in enumerate(summary.levels):
        arrays[f"levels_{k}"] = _to_bytes(pa.record_batch(levels._asdict()))
    for k, cells in enumerate(summary.crossed):
        arrays[f"crossed_{k}"] = np.vstack([cells.parts, cells.slots])
        arrays[f"crossed_rounding_{k}"] = np.array(cells.rounding)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Summary:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if arrays.zip is None or arrays.zip.testzip() is not None:
                    raise ValueError("a checksum does not match")
                return _read(arrays)
        except DuckregError:
            raise
        except (zipfile.BadZipFile, pa.ArrowException, ValueError, LookupError, TypeError,
                EOFError, OSError, RuntimeError) as error:  # fmt: skip
            raise DuckregError(
                f"{str(path)!r} is damaged or does not hold duckreg moments ({error}). "
                "Restore it, or scan the data again."
            ) from None


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _read(arrays: Any) -> Summary:
    header = json.loads(arrays["header"].tobytes())
    if header["format"] != FORMAT:
        raise ValueError("unknown format")
    if header["version"] > VERSION:
        raise DuckregError(
            f"These moments have format version {header['version']}, and this duckreg reads up to "
            f"{VERSION}. Upgrade duckreg."
        )
    stated: dict[str, Any] = {name: _frozen(value) for name, value in header["layout"].items()}
    stated["interactions"] = {
        name: Interaction(*map(_frozen, own))
        for name, own in stated.get("interactions", {}).items()
    }
    layout = Layout(**stated, guards_loss=header.get("guards_loss", False))
    tables = [_from_bytes(arrays[f"levels_{k}"]) for k in range(len(layout.categories))]
    levels = [Levels(t["values"], t["slots"].to_numpy(), t["rows"].to_numpy()) for t in tables]
    first_level = layout.width + layout.imputed
    stacked = (arrays[f"crossed_{k}"].astype(np.int32) for k in range(len(layout.crossings)))
    crossed = [
        CrossedCells(rows[:-1], rows[-1], float(arrays[f"crossed_rounding_{k}"].item()))
        for k, rows in enumerate(stacked)
    ]
    slots = sorted(chain(*(own.slots for own in levels), *(own.slots for own in crossed)))
    sums = Sums(layout, len(arrays["cell_group"]), first_level + len(slots))
    for name, view in _stored_views(sums).items():
        view[:] = arrays[name].reshape(view.shape)
    summary = Summary(
        layout=layout,
        keys=_from_bytes(arrays["keys"]) if layout.by else None,
        levels=levels,
        fold_values=None if layout.fold_column is None else _from_bytes(arrays["folds"])["values"],
        divisors=np.array(header["divisors"], np.float64).reshape(layout.width),
        rounding=np.array(header["floating"], np.float64).reshape(layout.width),
        gaps=Gaps(header["gaps"], header.get("weightless", 0)),
        cell_group=arrays["cell_group"].astype(np.int32),
        cell_fold=arrays["cell_fold"].astype(np.int32).reshape(sums.size),
        sums=sums,
        crossed=crossed,
    )
    # Kernels use these numbers as addresses without checking them.
    groups = 1 if summary.keys is None else len(summary.keys)
    folded = layout.folds is not None or layout.fold_column is not None
    inside = ((summary.cell_group >= 0) & (summary.cell_group < groups)).all()
    if (
        slots != list(range(first_level, sums.slots))
        or not inside
        or not (folded or sums.size == groups)
    ):
        raise ValueError("its parts do not fit together")
    if summary.divisors[0] != 1:  # decimal weights, summed as the integers that they are stored as
        stored, summary.divisors = summary.divisors, np.r_[1.0, summary.divisors[1:]]
        summary.sums = sums.rescaled(stored, summary.divisors)
    return summary
