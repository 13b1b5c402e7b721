"""Remember an answer for each distinct combination of some columns' values in DuckDB's vectors.

Only Python knows which label of a model a value stands for. Values with the same bytes have the
same answer, so a thread has to ask just once for each.
"""

from typing import Any

import numpy as np

from duckreg.kernels.hashing import mix
from duckreg.kernels.jit import Pointer, routine
from duckreg.kernels.simd import typed
from duckreg.kernels.text import hash_long, same_long
from duckreg.kernels.vectors import copy_bytes, data_of, field_of, matrix, record, validity_of

# `columns` has each one's position in the struct and its bytes per value, or TEXT. `places` gets
# each row's entry in the table, and `answers` that entry's answer.
MEMO = record("entries text_bytes", "columns table text places answers")
TEXT = 0

# The words of an entry. Its tag holds the entry of the row's earlier columns, and is 0 while the
# entry is free. The value takes two words; for long text the second is where its bytes are kept.
_TAG, _FIRST, _SECOND, ANSWER = range(4)
WORDS = 4

# An answer is stored this much higher, so that 0 is none and -1 can be one.
RAISED = 2

KNOWN, UNKNOWN, FULL = range(3)

_INLINE_BYTES, _LENGTH = 12, 0xFFFFFFFF


@routine
def _value(data: int, size: int, row: int) -> tuple[Any, Any]:
    if size == 1:
        return np.int64(typed(data, np.int8)[row]), 0
    if size == 2:
        return np.int64(typed(data, np.int16)[row]), 0
    if size == 4:
        return np.int64(typed(data, np.int32)[row]), 0
    if size == 8:
        return typed(data, np.int64)[row], 0
    return typed(data, np.int64)[2 * row], typed(data, np.int64)[2 * row + 1]


@routine
def _add_column(memo: Any, vector: int, size: int, count: int, places: Pointer) -> bool:
    """Move each row on to the entry of one more value. False if there is no room."""
    data, validity = data_of(vector), validity_of(vector)
    table, mask = typed(memo.table[0], np.int64), memo.table[1] - 1
    for i in range(count):
        valid = validity == 0 or typed(validity, np.int64)[i >> 6] >> (i & 63) & 1 != 0
        tag = 2 * (places[i] + 2) + valid
        first, second = _value(data, size, i) if valid else (0, 0)
        length = first & _LENGTH
        long = size == TEXT and length > _INLINE_BYTES
        place = mix(mix(first + tag * 2**40) + (hash_long(second, length) if long else second))
        while True:
            place &= mask
            entry = WORDS * place
            if table[entry + _TAG] == 0:
                if 2 * memo.entries > mask or (long and memo.text_bytes + length > memo.text[1]):
                    return False
                if long:
                    second = copy_bytes(memo.text[0] + memo.text_bytes, second, length)
                    memo.text_bytes += length
                table[entry + _TAG], table[entry + _FIRST] = tag, first
                table[entry + _SECOND] = second
                memo.entries += 1
                break
            if table[entry + _TAG] == tag and table[entry + _FIRST] == first:
                kept = table[entry + _SECOND]
                if same_long(kept, second, length) if long else kept == second:
                    break
            place += 1
        places[i] = place
    return True


@routine
def recall(memo: Any, row: int, count: int) -> int:
    """Find the answers for a struct vector's rows. Returns whether all are KNOWN."""
    columns, table = matrix(memo.columns, np.int64), typed(memo.table[0], np.int64)
    places, answers = typed(memo.places[0], np.int64), typed(memo.answers[0], np.int32)
    for i in range(count):
        places[i] = -1
    for j in range(len(columns)):
        if not _add_column(memo, field_of(row, columns[j, 0]), columns[j, 1], count, places):
            return FULL
    unknown = False
    for i in range(count):
        answer = table[WORDS * places[i] + ANSWER]
        answers[i] = answer - RAISED
        unknown |= answer == 0
    return UNKNOWN if unknown else KNOWN
