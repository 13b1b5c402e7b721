"""Worker threads that are safe at interpreter exit and after a fork."""

import functools
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

import polars as pl

from duckreg.errors import DuckregError

Result = TypeVar("Result")


class _Pool:
    """Daemon threads, started on demand.

    `ThreadPoolExecutor` refuses work once the main thread has ended, while others may still be
    fitting, and makes the interpreter wait for work that nobody wants any more.
    """

    def __init__(self, forked: bool = False) -> None:
        self.forked = forked
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]]] = (
            queue.SimpleQueue()
        )
        self._idle = threading.Semaphore(0)
        self.unfinished: list[None] = []  # a counter that needs no lock

    def submit(self, task: Callable[[], Result]) -> futures.Future[Result]:
        future: futures.Future[Result] = futures.Future()
        self.unfinished.append(None)
        self._tasks.put((task, future))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="duckreg", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            self._run(*self._tasks.get())
            self.unfinished.pop()

    def _run(self, task: Callable[[], Any], future: futures.Future[Any]) -> None:
        try:
            report = functools.partial(future.set_result, task())
        except BaseException as error:
            report = functools.partial(future.set_exception, error)
        self._idle.release()
        report()


_pool = _Pool()


def submit(task: Callable[[], Result]) -> futures.Future[Result]:
    return _pool.submit(task)


def wait_until_idle(seconds: float) -> None:
    """Python aborts if it ends while a thread is inside torch."""
    deadline = time.monotonic() + seconds
    while _pool.unfinished and time.monotonic() < deadline:
        time.sleep(0.01)


def _after_fork() -> None:
    """A forked child inherits neither our threads nor OpenMP's, and would wait for them."""
    global _pool
    _pool = _Pool(forked=True)
    if "duckreg.runtime" in sys.modules:  # only then can we have started OpenMP
        sys.modules["torch"].set_num_threads(1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def require_polars_threads() -> None:
    """Call before Polars queries, which hang in a forked child if the parent has run any."""
    if _pool.forked:
        probe = submit(lambda: pl.DataFrame({"a": [2, 1], "b": [0, 0]})[[1, 0]])
        if not futures.wait([probe], timeout=3).done:
            raise DuckregError(
                "This needs Polars' threads, which do not survive a fork. "
                "Start processes with multiprocessing.get_context('spawn')."
            )
