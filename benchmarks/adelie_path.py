"""Runs in adelie's own environment: times a path on the arrays in a folder, at its best.

With folds it first cross-validates 100 penalties down to a hundredth of the largest.
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np

folder, size, folds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
x, y, penalties = (np.load(folder / f"{name}.npy") for name in ("x", "y", "penalties"))
x, groups = np.asfortranarray(x), np.arange(0, x.shape[1], size)
seconds = []
for threads in (2, 1):
    settings = {"groups": groups, "penalty": np.ones(len(groups)), "n_threads": threads}
    settings |= {"early_exit": False, "progress_bar": False}
    start = time.perf_counter()
    if folds:
        adelie.cv_grpnet(x, adelie.glm.gaussian(y), n_folds=folds, min_ratio=1e-2, **settings)
    state = adelie.grpnet(x, adelie.glm.gaussian(y), lmda_path=penalties, **settings)
    seconds.append(time.perf_counter() - start)
np.save(folder / "w.npy", state.betas.toarray())
print(min(seconds))
