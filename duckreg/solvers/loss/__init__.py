"""The squared error, held as a Gram matrix or, for more terms than rows, as the rows."""

from duckreg.solvers.loss.base import ROUNDING, Loss, leading, take_rows
from duckreg.solvers.loss.gram import Gram
from duckreg.solvers.loss.observations import Observations

__all__ = ["ROUNDING", "Gram", "Loss", "Observations", "leading", "take_rows"]
