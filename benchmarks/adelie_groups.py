"""Runs in adelie's own environment: times the group lasso on the arrays in a folder.

With folds it cross-validates 100 penalties, fits the best, and saves the least held-out error.
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np

folder, folds = Path(sys.argv[1]), int(sys.argv[2])
x, y, starts, penalties = (
    np.load(folder / f"{name}.npy") for name in ("x", "y", "starts", "penalties")
)
settings = {"groups": starts, "penalty": np.ones(len(starts)), "early_exit": False}
settings |= {"progress_bar": False}
x, seconds = np.asfortranarray(x), []
while len(seconds) < 5 and sum(seconds) < 1:
    start, loss, chosen = time.perf_counter(), adelie.glm.gaussian(y), penalties
    if folds:
        curve = adelie.cv_grpnet(x, loss, n_folds=folds, min_ratio=1e-3, seed=0, **settings)
        chosen = curve.lmdas[curve.best_idx : curve.best_idx + 1]
    state = adelie.grpnet(x, loss, lmda_path=chosen, **settings)
    seconds.append(time.perf_counter() - start)
# Its loss is half the squared error, less half the squared target.
least_error = folds and 2 * curve.avg_losses.min() + np.mean(y**2)
fitted = np.c_[state.intercepts, state.betas.toarray()].ravel()
np.save(folder / "answer.npy", least_error if folds else fitted)
print(min(seconds))
