"""The torch row kernel: threads pack rows into pinned buffers while the device multiplies.

Only two buffers are ever on the device, so the data may be larger than its memory.
"""

import contextlib
from typing import Any

import numpy as np
import torch

from duckreg.columns.encoder import Chunk
from duckreg.kernels import accumulate, block
from duckreg.runtime import Runtime
from duckreg.scans.cpu import runs, sort_by_cell
from duckreg.scans.sums import Sums

_BUFFER_VALUES = 2**23

# Short runs cannot repay a download of their Gram matrix, and would fail its check.
_LEAST_ROWS_PER_COLUMN = 4


class _Stage:
    """A host buffer and the stream that uploads and multiplies it."""

    def __init__(self, width: int, device: torch.device) -> None:
        cuda = device.type == "cuda"
        shape = (width, max(_BUFFER_VALUES // width, block.ROWS))
        self.host = torch.zeros(shape, dtype=torch.float64, device="cpu", pin_memory=cuda)
        self._stream = torch.cuda.Stream(device) if cuda else None
        with self._on_stream():
            self._rows = torch.empty(shape, dtype=torch.float64, device=device)
            self._gram = self._rows.new_zeros((width, width))

    def _on_stream(self) -> Any:
        return contextlib.nullcontext() if self._stream is None else torch.cuda.stream(self._stream)

    def wait(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()

    def multiply(self, count: int) -> None:
        with self._on_stream():
            rows = self._rows.copy_(self.host, non_blocking=True)[:, :count]
            self._gram.addmm_(rows, rows.T)

    def take_gram(self) -> np.ndarray:
        with self._on_stream():
            gram = self._gram.to("cpu", copy=True)
            self._gram.zero_()
        return gram.numpy()


class TorchKernel:
    def __init__(self, sums: Sums, runtime: Runtime) -> None:
        self._sums, self._runtime = sums, runtime
        self._stages = [_Stage(sums.layout.width, runtime.device) for _ in range(2)]
        self._work = accumulate.workspace(sums.layout.width)

    @staticmethod
    def suits(sums: Sums, chunk: Chunk) -> bool:
        """Levels and small groups are scattered writes, which the CPU kernel does better."""
        least = max(2 * block.ROWS, _LEAST_ROWS_PER_COLUMN * sums.layout.width)
        return not len(chunk.codes) and chunk.size >= least * sums.size

    def add(self, chunk: Chunk, cells: np.ndarray | None, faults: np.ndarray) -> np.ndarray | None:
        """Add what runs it can. Returns the cells of the rows left over, if there are any."""
        rows, everything = (0, chunk.size), (0, self._sums.size)
        if cells is None:
            order, starts = next(runs(None, rows, everything, 1, 1))
        else:
            order, starts = sort_by_cell(cells, rows, everything)
        left = np.array(
            [
                not self._add_run(chunk, order, starts[k], starts[k + 1], k, faults)
                for k in range(*everything)
            ]
        )
        if not left.any():
            return None
        cells = chunk.group_ids() if cells is None else cells
        return np.where(left[cells], cells, np.int32(-1))

    def _add_run(
        self, chunk: Chunk, order: np.ndarray, start: int, stop: int, cell: int, faults: np.ndarray
    ) -> bool:
        high, low, shifts, counts, _ = self._sums.cells
        if start == stop or counts[cell, accumulate.ROUTE] != accumulate.PLAIN:
            return start == stop
        block.choose_shift(chunk.rows(order), start, stop, shifts[cell])
        step, found = self._stages[0].host.shape[1], np.zeros_like(faults)
        kept, logs, sparse = 0, 0.0, False
        for turn, first in enumerate(range(start, stop, step)):
            stage, count = self._stages[turn % 2], min(step, stop - first)
            stage.wait()
            for more, slots, tally in self._fill(stage, chunk, order, first, count, shifts[cell]):
                kept, sparse, found = kept + more, sparse or slots, found + tally
            stage.multiply(count)
            roots = stage.host.numpy()[0, :count]
            logs += 2 * np.log(roots[roots > 0]).sum()
        gram = self._stages[0].take_gram() + self._stages[1].take_gram()
        if sparse or not accumulate.accept_product(gram, high[cell], low[cell], self._work):
            return False
        counts[cell, : accumulate.ROUTE] += kept, stop - start, logs
        faults += found
        return True

    def _fill(
        self,
        stage: _Stage,
        chunk: Chunk,
        order: np.ndarray,
        first: int,
        count: int,
        shift: np.ndarray,
    ) -> list[tuple[int, bool, np.ndarray]]:
        host = stage.host.numpy()

        def fill(part: tuple[int, int]) -> tuple[int, bool, np.ndarray]:
            tally = np.zeros((block.FAULTS, len(host)), np.int64)
            start, stop = first + part[0], first + part[1]
            rows = chunk.rows(order)
            return *block.copy_rows(rows, start, stop, shift, True, tally, host, part[0]), tally

        return self._runtime.map(fill, self._runtime.split(count, block.ROWS))
