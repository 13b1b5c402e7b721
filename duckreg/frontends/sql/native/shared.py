"""The words that both the stubs and Python use."""

import ctypes

from duckreg.frontends.sql.native.capi import Word


class Shared(ctypes.Structure):
    _fields_ = (
        ("skip_new_databases", Word),
        ("exiting", Word),
        ("tickets_key", Word),  # under which each thread finds its tickets
        ("revoke", Word),  # the address of that stub
        ("has_aggregated", Word),  # if so, a query that we know nothing of may call Python
        ("update", Word),  # the addresses of the aggregates' kernels, once one has been used
        ("combine", Word),
        ("types", Word),  # and of the storages that they find by type
    )


shared = Shared()


def keep_for_good(value: object) -> None:
    """DuckDB may use an address in it even while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
