"""The GPU row kernel: threads pack rows into one pinned buffer while the other is on its way.

The device holds only those rows, so the data may be larger than its memory.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from duckreg.columns.encoder import IN_ORDER, Chunk
from duckreg.kernels import accumulate, block
from duckreg.kernels.block import Rows
from duckreg.runtime import Runtime
from duckreg.scans.cpu import sort_by_cell
from duckreg.scans.resident import Resident
from duckreg.scans.sums import Sums

_BUFFER_VALUES = 2**23

# Short runs cannot repay a download of their Gram matrix, and would fail its check.
_LEAST_ROWS_PER_COLUMN = 4

# Further cells' sums are uploaded a batch at a time, as they are solved.
_MOST_RESIDENT_BYTES = 2**30


class _Stage:
    """A pinned buffer. It uploads on the thread's own stream, whose freed memory solvers reuse."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._uploaded = device, torch.cuda.Event()
        self._space = self._rows = torch.empty(0, device="cpu")

    def wait(self) -> None:
        self._uploaded.synchronize()

    def open(self, width: int, count: int) -> np.ndarray:
        """Room for just these rows, in one piece."""
        self.wait()
        if len(self._space) < (size := width * count):
            self._space = torch.empty(size, dtype=torch.float64, device="cpu", pin_memory=True)
        self._rows = self._space[:size].view(width, count)
        return self._rows.numpy()

    def upload(self) -> Tensor:
        rows = self._rows.to(self._device, non_blocking=True)
        self._uploaded.record(torch.cuda.current_stream(self._device))
        return rows


class GpuKernel:
    def __init__(self, sums: Sums, runtime: Runtime) -> None:
        self._sums, self._runtime = sums, runtime
        self._stages: list[_Stage] = []
        self._work = accumulate.workspace(sums.layout.width)

    @staticmethod
    def suits(sums: Sums, chunk: Chunk) -> bool:
        """Levels and small groups are scattered writes, which the CPU kernel does better."""
        least = max(2 * block.ROWS, _LEAST_ROWS_PER_COLUMN * sums.layout.width)
        follows_others = len(sums.resident) == sums.size  # a short last batch belongs with them
        return not len(chunk.codes) and (chunk.size >= least * sums.size or follows_others)

    def add(self, chunk: Chunk, cells: np.ndarray | None, faults: np.ndarray) -> np.ndarray | None:
        """Add what runs it can. Returns the cells of the rows left over, if there are any."""
        size, order, starts = self._sums.size, IN_ORDER, np.array([0, chunk.size])
        if cells is not None:
            order, starts = sort_by_cell(cells, (0, chunk.size), (0, size))
        rows, left = partial(chunk.rows, order), np.diff(starts) > 0
        try:
            self._stages = self._stages or [_Stage(self._runtime.device) for _ in range(2)]
            for cell in np.flatnonzero(left).tolist():
                left[cell] = not self._add_run(rows, starts[cell], starts[cell + 1], cell, faults)
        except RuntimeError as error:
            self._sums.resident.clear()
            self._runtime.leave_gpu(error)
        if not left.any():
            return None
        cells = chunk.group_ids() if cells is None else cells
        return np.where(left[cells], cells, np.int32(-1))

    def _add_run(
        self, rows: Callable[[], Rows], start: int, stop: int, cell: int, faults: np.ndarray
    ) -> bool:
        """Nothing is counted until the device has done all its work, so it may fail at any time."""
        sums, width = self._sums, self._sums.layout.width
        high, low, shifts, counts, _ = sums.cells
        if counts[cell, accumulate.ROUTE] != accumulate.PLAIN:
            return False
        block.choose_shift(rows(), start, stop, shifts[cell])
        step, found = max(_BUFFER_VALUES // width, block.ROWS), np.zeros_like(faults)
        gram = torch.zeros((width, width), dtype=torch.float64, device=self._runtime.device)
        kept, logs = 0, 0.0
        for turn, first in enumerate(range(start, stop, step)):
            stage = self._stages[turn % 2]
            host = stage.open(width, min(step, stop - first))
            for more, has_gaps, tally in self._fill(host, rows, first, shifts[cell]):
                if has_gaps:
                    return False
                kept, found = kept + more, found + tally
            uploaded = stage.upload()
            gram.addmm_(uploaded, uploaded.T)
            logs += 2 * np.log(host[0, host[0] > 0]).sum()
        gram = gram.tril() + gram.tril(-1).T  # exactly symmetric
        resident = Resident(gram, torch.zeros_like(gram), shifts[cell].copy(), kept)
        for earlier in sums.resident.get(cell, ()):
            resident = resident.plus(earlier)
        if not accumulate.accept_product(gram.cpu().numpy(), high[cell], low[cell], self._work):
            return False
        counts[cell, : accumulate.ROUTE] += kept, stop - start, logs
        faults += found
        if 2 * gram.nbytes * (cell + 1) <= _MOST_RESIDENT_BYTES:
            sums.resident[cell] = (resident,)
        return True

    def _fill(
        self, host: np.ndarray, rows: Callable[[], Rows], first: int, shift: np.ndarray
    ) -> list[tuple[int, bool, np.ndarray]]:
        def fill(part: tuple[int, int]) -> tuple[int, bool, np.ndarray]:
            tally = np.zeros((block.FAULTS, len(host)), np.int64)
            start, stop = first + part[0], first + part[1]
            own = rows()  # with this thread's scratch space
            return *block.copy_rows(own, start, stop, shift, True, tally, host, part[0]), tally

        return self._runtime.map(fill, self._runtime.split(host.shape[1], block.ROWS))
