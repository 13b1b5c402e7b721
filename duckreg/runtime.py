"""What a job runs on: threads, a device, and someone to tell of its progress."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numba
import torch

from duckreg.cores import with_fitting_threads
from duckreg.errors import DuckregError
from duckreg.limits import is_out_of_memory
from duckreg.progress import Progress
from duckreg.threads import submit

Item = TypeVar("Item")
Result = TypeVar("Result")

# A row of p doubles crosses the bus in the time that a many-core CPU needs for the products of
# about 256 columns, and starting CUDA costs about as much as 1e11 products.
_GPU_WIDTH, _GPU_PRODUCTS = 256, 1e11

CPU = torch.device("cpu")

_log = logging.getLogger("duckreg")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _working_gpu(name: str) -> torch.device:
    """With its index, since a bare "cuda" means another card on another thread."""
    index = name.partition(":")[2]
    try:
        if int(index or 0) >= (found := torch.cuda.device_count()):
            raise LookupError(f"torch sees {found} CUDA devices")
        device = torch.device("cuda", int(index) if index else torch.cuda.current_device())
        # Only running something shows an old driver, an unsupported or full card, or a fork.
        torch.ones(1, dtype=torch.float64, device=device).sum().item()
    except Exception as error:  # of several classes, and a warning if those are made errors
        raise DuckregError(
            f"device {name!r} is not available: {_first_line(error)}. "
            "Use 'cpu' or 'auto'; duckreg_devices() lists the choices."
        ) from error
    return device


@dataclass
class Runtime:
    threads: int
    device: torch.device
    automatic: bool  # the device is ours to choose, and to give up
    progress: Progress
    bytes_per_result_row: int = 200
    tried_gpu: bool = False

    @classmethod
    def start(cls, device: str, host_threads: int | None, progress: Progress) -> "Runtime":
        """The least of the host's, torch's and Numba's thread limits applies."""
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        chosen = CPU if device in ("auto", "cpu") else _working_gpu(device)
        return cls(min(threads, host_threads or threads), chosen, device == "auto", progress)

    @property
    def on_gpu(self) -> bool:
        return self.device != CPU

    def on_one_thread(self) -> "Runtime":
        return replace(self, threads=1)

    def consider_gpu(self, rows: int, width: int) -> None:
        """Move an `auto` job to the GPU once it has shown enough work to gain from that."""
        large = width >= _GPU_WIDTH and rows * width * width >= _GPU_PRODUCTS
        if large and self.automatic and not self.tried_gpu:
            self.tried_gpu = True
            try:
                self.device = _working_gpu("cuda")
            except DuckregError as error:
                _log.info("Staying on the CPU: %s", error.__cause__)

    def leave_gpu(self, error: RuntimeError) -> None:
        """After work on the GPU has raised this. If it returns, do that work again on the CPU."""
        if self.automatic:
            _log.info("Leaving %s for the CPU: %s", self.device, _first_line(error))
            self.device = CPU
        elif is_out_of_memory(error):  # the host's
            raise error
        else:
            raise DuckregError(
                f"device '{self.device}' failed: {_first_line(error)}. "
                "Use 'cpu', or 'auto', which carries on on the CPU."
            ) from error

    def solve(self, work: Callable[[], Result], values: int) -> Result:
        """Do torch work on matrices of about that many values. It must bear being done twice."""
        with torch.inference_mode():
            if self.on_gpu:
                try:
                    return with_fitting_threads(work, values, self.threads)
                except RuntimeError as error:
                    self.leave_gpu(error)
            return with_fitting_threads(work, values, self.threads)

    def split(self, count: int, least: int) -> list[tuple[int, int]]:
        """Ranges that cover `count` items, one per thread, none under `least` items."""
        if (parts := min(self.threads, count // max(least, 1))) <= 1:
            return [(0, count)]
        return [(count * k // parts, count * (k + 1) // parts) for k in range(parts)]

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run the first task here and the rest on the pool; all have ended on return."""
        if len(items) == 1:
            return [task(items[0])]
        futures = [submit(partial(task, item)) for item in items[1:]]
        try:
            first = task(items[0])
        finally:
            wait(futures)
        return [first, *(future.result() for future in futures)]
