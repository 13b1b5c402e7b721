"""Small fits while other processes keep every core busy, against the same fits on one thread."""

import contextlib
import os
import subprocess
import sys

import torch

import duckreg
from benchmarks.data import regression, same_estimates, shape
from benchmarks.timing import Case, timed

# It stops when its parent goes, however that happens, and in any case after half a minute.
SPIN = """
import os, sys, threading, time
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
print(flush=True)
end = time.monotonic() + 30
while time.monotonic() < end:
    pass
"""


@contextlib.contextmanager
def every_core_busy():
    command, pipes = (
        [sys.executable, "-c", SPIN],
        dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
    )
    with contextlib.ExitStack() as stack:
        for _ in range(os.cpu_count()):
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def under_load(fit, threads, calls):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with every_core_busy():
            return timed(fit, calls)
    finally:
        torch.set_num_threads(before)


def busy():
    for rows, features, calls in [(600, 10, 5), (64, 7000, 1)]:
        frame = regression(rows, features, 0.5)
        fit = lambda: duckreg.lasso_cv(frame, "y")
        yield Case(
            f"lasso_cv {shape(rows, features)}, every core busy",
            lambda: under_load(fit, torch.get_num_threads(), calls),
            {"itself on one thread": lambda: under_load(fit, 1, calls)},
            lambda ours, theirs: same_estimates()(ours.answer, theirs["estimate"]),
            0.67,
        )


SUITES = [busy]
