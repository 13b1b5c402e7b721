"""What a job runs on: threads, a device, and someone to tell of its progress."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numba
import torch

from duckreg.cores import with_fitting_threads
from duckreg.errors import DuckregError
from duckreg.progress import Progress
from duckreg.threads import submit

Item = TypeVar("Item")
Result = TypeVar("Result")

# A row of p doubles crosses the bus in the time that a many-core CPU needs for the products of
# about 256 columns, and starting CUDA costs about as much as 1e11 products.
_GPU_WIDTH, _GPU_PRODUCTS = 256, 1e11


CPU = torch.device("cpu")


def _named_device(name: str) -> torch.device:
    if name == "cpu":
        return CPU
    if int(name.partition(":")[2] or 0) >= (found := torch.cuda.device_count()):
        raise DuckregError(
            f"device {name!r} is not available: torch sees {found} CUDA devices. "
            "Use 'cpu' or 'auto'; duckreg_devices() lists the choices."
        )
    return torch.device(name)


@dataclass
class Runtime:
    threads: int
    device: torch.device
    automatic: bool
    progress: Progress
    bytes_per_result_row: int = 200

    @classmethod
    def start(cls, device: str, host_threads: int | None, progress: Progress) -> "Runtime":
        """The least of the host's, torch's and Numba's thread limits applies."""
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        chosen = _named_device("cpu" if device == "auto" else device)
        return cls(min(threads, host_threads or threads), chosen, device == "auto", progress)

    def on_one_thread(self) -> "Runtime":
        return replace(self, threads=1)

    def consider_gpu(self, rows: int, width: int) -> None:
        """Move an `auto` job to the GPU once it has shown enough work to gain from that."""
        large = width >= _GPU_WIDTH and rows * width * width >= _GPU_PRODUCTS
        if self.automatic and large and torch.cuda.is_available():
            self.device, self.automatic = torch.device("cuda"), False

    def solve(self, work: Callable[[], Result], values: int) -> Result:
        """Do torch work on matrices of about that many values. All such work comes through here."""
        with torch.inference_mode():
            return with_fitting_threads(work, values, self.threads)

    def split(self, count: int, least: int) -> list[tuple[int, int]]:
        """Ranges that cover `count` items, one per thread, none under `least` items."""
        parts = max(1, min(self.threads, count // max(least, 1)))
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
