"""What a scan leaves behind."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from duckreg.columns.crossings import CrossedCells
from duckreg.columns.gaps import Gaps
from duckreg.columns.layout import Layout
from duckreg.columns.levels import Levels
from duckreg.scans.sums import Sums


@dataclass
class Summary:
    layout: Layout
    keys: pa.RecordBatch | None  # one row per group
    levels: list[Levels]  # one per category
    fold_values: pa.Array | None
    divisors: np.ndarray  # by block column: the stored number over this is the real one
    rounding: np.ndarray  # by block column: its type's rounding over a double's, 0 if exact
    gaps: Gaps
    cell_group: np.ndarray
    cell_fold: np.ndarray
    sums: Sums
    crossed: list[CrossedCells] = field(default_factory=list)  # one per crossing
    undealt: list[pa.RecordBatch] = field(default_factory=list)
