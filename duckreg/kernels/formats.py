"""Read a schema's types from the Arrow C data interface, with no Python object for each."""

import numpy as np

from duckreg.kernels.jit import kernel
from duckreg.kernels.simd import typed

# Words of an ArrowSchema.
_FORMAT, _METADATA, _CHILDREN, _DICTIONARY = 0, 2, 5, 6


@kernel
def plain_formats(address: int, out: np.ndarray) -> None:
    """Each child's format, if that is one letter and says all: no dictionary, no extension."""
    children = typed(typed(address, np.int64)[_CHILDREN], np.int64)
    for j in range(len(out)):
        child = typed(children[j], np.int64)
        text = typed(child[_FORMAT], np.uint8)
        out[j] = 0 if text[1] | child[_METADATA] | child[_DICTIONARY] else text[0]
