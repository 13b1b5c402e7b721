"""`duckreg.ridge` and its siblings. `functions.pyi` spells them out for editors."""

from duckreg.frontends.python.signatures import public_function
from duckreg.request.functions import FUNCTIONS

__all__ = list(FUNCTIONS)
globals().update({name: public_function(name) for name in FUNCTIONS})
