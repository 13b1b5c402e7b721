"""A change of basis for ridge on terms whose scales differ by many powers of ten."""

import torch
from torch import Tensor

from duckreg.solvers.loss import ROUNDING, Observations


def separate(loss: Observations) -> tuple[Tensor, Observations]:
    """An orthonormal basis [m, P] of the span of one problem's rows, and the loss in that basis.

    The new terms fall in scale as the old ones do, but are far from collinear. Each old term is
    disturbed only by its own rounding. No more rows than terms may have a term that is not 0.
    """
    # Householder steps keep small terms accurate if the large ones come first, each with a large
    # entry at its pivot. Gaussian elimination finds an order of the rows that has those.
    lengths, order = loss.lengths[0, :-1].sort(descending=True)
    x = loss.x[0].index_select(0, order)
    rows = torch.linalg.vector_norm(x, torch.inf, 0).nonzero()[:, 0]
    rows = rows[torch.linalg.lu(x[: len(rows), rows].T).P.argmax(0)]
    basis, upper = torch.linalg.qr(x.T.index_select(0, rows).T)
    # Centring and repeated rows leave directions that hold nothing but the terms' rounding.
    sizes, parts = torch.linalg.vector_norm(upper, dim=1), lengths @ basis.abs()
    real = sizes > ROUNDING * (parts * len(rows) ** 0.5).minimum(sizes.max())
    turned = Observations(torch.cat([upper[real], loss.y[0][:, rows]])[None])
    return basis.T[real].index_select(1, order.argsort()), turned
