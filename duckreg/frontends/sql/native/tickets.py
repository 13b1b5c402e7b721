"""A ticket lets one thread run a kernel on one call's rows without asking Python.

Whatever the kernel touches stays alive until its ticket has been revoked.
"""

import ctypes
import os
import sys
import threading
import time
from typing import TYPE_CHECKING

from duckreg.frontends.sql.native.capi import Word
from duckreg.frontends.sql.native.shared import keep_for_good, shared
from duckreg.frontends.sql.native.stubs import TICKETS

if TYPE_CHECKING:
    from duckreg.frontends.sql.native.readers import Reader


class _Ticket(ctypes.Structure):
    _fields_ = (("call", Word), ("kernel", Word), ("argument", Word), ("busy", Word))


_revoke = ctypes.PYFUNCTYPE(Word, Word)(shared.revoke)

# By thread. Identifiers come round again, so these do not pile up.
_tables: dict[int, "ctypes.Array[_Ticket]"] = {}
_holders: dict[int, "Reader"] = {}  # by the address of a ticket
keep_for_good((_tables, _holders))

# Re-entrant, since the garbage collector may free a call at any point.
_lock = threading.RLock()


def issue(number: int, reader: "Reader") -> None:
    """To this thread."""
    table = _tables.setdefault(threading.get_ident(), (_Ticket * TICKETS)())
    ticket = table[number % TICKETS]
    with _lock:
        _holders[ctypes.addressof(ticket)] = reader
        ticket.call, ticket.argument = number, reader.state.address
        ticket.kernel = reader.kernel.address
    ctypes.pythonapi.PyThread_tss_set(Word(shared.tickets_key), table)


def revoke(number: int) -> None:
    """Every thread's ticket for this call. On return, none of its kernels is running."""
    with _lock:
        for table in list(_tables.values()):
            ticket = table[number % TICKETS]
            if ticket.call == number:
                while _revoke(ctypes.addressof(ticket)):
                    time.sleep(1e-4)
                _holders.pop(ctypes.addressof(ticket), None)


def _after_fork() -> None:
    """The threads that held the lock or ran a kernel have not come along."""
    global _lock
    _lock = threading.RLock()
    for table in _tables.values():
        for ticket in table:
            ticket.busy = 0


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
