"""Runs in adelie's own environment: times a logistic lasso on the arrays in a folder, at its best.

With folds it cross-validates 100 penalties, fits the best, and saves the held-out deviances.
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np

folder, folds = Path(sys.argv[1]), int(sys.argv[2])
x, y, penalties = (np.load(folder / f"{name}.npy") for name in ("x", "y", "penalties"))
x, seconds = np.asfortranarray(x), []
for threads in (2, 1):
    settings = {"early_exit": False, "progress_bar": False, "n_threads": threads}
    start = time.perf_counter()
    family = adelie.glm.binomial(y)
    if folds:
        curve = adelie.cv_grpnet(x, family, n_folds=folds, min_ratio=1e-3, seed=0, **settings)
        penalties = curve.lmdas[curve.best_idx : curve.best_idx + 1]
    state = adelie.grpnet(x, family, lmda_path=penalties, **settings)
    seconds.append(time.perf_counter() - start)
fitted = np.r_[state.intercepts[-1], state.betas.toarray()[-1]]
np.save(folder / "answer.npy", 2 * curve.avg_losses if folds else fitted)
print(min(seconds))
