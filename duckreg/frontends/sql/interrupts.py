"""Hear Ctrl-C on DuckDB's threads.

Python acts on a signal in the main thread only, and DuckDB lets it do so only between tasks that
the main thread runs itself. When another thread has a query's one task, nobody would notice.
"""

import atexit
import contextlib
import functools
import os
import signal
import socket
import sys
import threading


@functools.cache
def _sockets() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(False)
        atexit.register(end.close)
    atexit.register(signal.set_wakeup_fd, -1)
    return pair


def _after_fork() -> None:
    """A child would write its signals to the socket that its parent reads."""
    if _sockets.cache_info().currsize:
        ours = _sockets()[1].fileno()
        _sockets.cache_clear()
        if (before := signal.set_wakeup_fd(-1)) != ours:
            signal.set_wakeup_fd(before)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def listen() -> bool:
    """Whether Ctrl-C would interrupt this thread, and `heard` will now tell of it."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return False
    ours = _sockets()[1].fileno()
    before = signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
    if before not in (-1, ours):  # an event loop has it, and keeps it
        signal.set_wakeup_fd(before)
    heard()  # an earlier Ctrl-C was not meant for this call
    return before in (-1, ours)


def heard() -> bool:
    """Whether Ctrl-C has come since the last call."""
    with contextlib.suppress(BlockingIOError):
        return signal.SIGINT in _sockets()[0].recv(2**16)
    return False
