"""A change of basis for ridge on terms whose scales differ by many powers of ten."""

import torch
from torch import Tensor

from duckreg.solvers.loss import ROUNDING, Observations

# With this many terms, a problem repays being taken alone, as rows.
MANY_TERMS = 64


class Separated:
    """One problem in an orthonormal basis of its rows' span. Rows of zeros aside, it must be wide.

    The new terms fall in scale as the old ones do, but are far from collinear. Each old term is
    disturbed only by its own rounding.
    """

    def __init__(self, loss: Observations) -> None:
        # Householder steps keep small terms accurate if the large ones come first, each with a
        # large entry at its pivot. Gaussian elimination finds an order of the rows that has those.
        lengths, order = loss.lengths[0, :-1].sort(descending=True)
        x, self._places = loss.x[0].index_select(0, order).T, order.argsort()
        rows = torch.linalg.vector_norm(x, 1, 1).nonzero()[:, 0]
        rows = rows[torch.linalg.lu(x[:, : len(rows)].index_select(0, rows)).P.max(0).indices]
        self._reflections = torch.geqrf(x.index_select(0, rows).T)
        upper = self._reflections[0][: len(rows)].triu()
        # Centring and repeated rows leave directions that hold nothing but the terms' rounding.
        sizes = torch.linalg.vector_norm(upper, dim=1)
        faint = sizes <= ROUNDING * sizes.max()
        parts = self._turned(torch.diag(faint.double())[faint]).abs() @ lengths
        self._real = ~faint
        self._real[faint] = sizes[faint] > ROUNDING * len(rows) ** 0.5 * parts
        self.loss = Observations(torch.cat([upper[self._real], loss.y[0][:, rows]])[None])

    def _turned(self, w: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(w, (0, len(self._places) - w.shape[1]))
        return torch.ormqr(*self._reflections, padded.T).T

    def original(self, w: Tensor) -> Tensor:
        """Coefficients [1, K, ·] of the new terms as those of the old."""
        every = w.new_zeros((w.shape[1], len(self._real)))
        every[:, self._real] = w[0]
        return self._turned(every).index_select(1, self._places)[None]
