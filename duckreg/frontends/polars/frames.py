"""The `regreg` namespace of DataFrame and LazyFrame."""

import polars as pl

from duckreg.frontends.python.signatures import public_function
from duckreg.request.functions import FUNCTIONS


class FrameNamespace:
    """duckreg's functions with this frame as their source. A LazyFrame is streamed."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame


for _name in FUNCTIONS:
    setattr(FrameNamespace, _name, public_function(_name, method=True))
