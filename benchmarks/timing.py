"""How a case is timed and reported."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

RUNS = 5

# What takes longer than this many seconds runs only once more after its answer has been checked.
SLOW = 4

# Lets the worker threads of one contender stop spinning before the next one starts.
PAUSE = 0.15


@dataclass
class Case:
    """`check(ours, theirs)` raises unless the answers agree. The fastest peer sets the ratio."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    check: Callable
    target: float | None = None
    floor: dict[str, Callable] = field(default_factory=dict)
    calls: int = 1


@dataclass
class Timed:
    """The result of a contender that timed itself, in another process."""

    seconds: float
    answer: object


def timed(function, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        answer = function()
    seconds = (time.perf_counter() - start) / calls
    return answer if isinstance(answer, Timed) else Timed(seconds, answer)


def warm_seconds(function, calls):
    """Short jobs run twice: after a pause an allocator has to get its pages back."""
    time.sleep(PAUSE)
    first = timed(function, calls).seconds
    return first if first > 1 else min(first, timed(function, calls).seconds)


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


HEADER = "| Job | duckreg | Fastest peer | Ratio | Target | Floor |\n|---|---|---|---|---|---|"


def measure(case):
    """One Markdown row: warm, alternating runs, medians."""
    answer = case.ours()
    for peer in case.peers.values():
        case.check(answer, timed(peer).answer)
    contenders = {"duckreg": case.ours, **case.peers, **case.floor}
    runs = {name: [] for name in contenders}
    for _ in range(RUNS):
        for name, each in contenders.items():
            if min(runs[name], default=0) < SLOW:
                runs[name].append(warm_seconds(each, case.calls))
    seconds = {name: statistics.median(own) for name, own in runs.items()}
    peer = min(case.peers, key=seconds.get)
    ratio = seconds[peer] / seconds["duckreg"]
    target = (
        "" if case.target is None else f"{case.target:g}×" + " **missed**" * (ratio < case.target)
    )
    floor = ", ".join(f"{name} {shown(seconds[name])}" for name in case.floor)
    cells = (
        case.name,
        shown(seconds["duckreg"]),
        f"{peer} {shown(seconds[peer])}",
        f"{ratio:.2f}×",
        target,
        floor,
    )
    return "| " + " | ".join(cells) + " |"
