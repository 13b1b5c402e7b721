"""A short pandas frame comes over in matrices, which must hold what its columns do."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import duckreg


@pytest.mark.parametrize("rows", [200, 9000])
def test_many_columns_of_several_types(rows):
    random, kinds = np.random.default_rng(0), ["float64", "int8", "float32", "uint64", "Int32"]
    frame = pd.DataFrame({f"x{j}": random.integers(0, 90, rows) for j in range(30)})
    frame = frame.astype({f"x{j}": kinds[j % 5] for j in range(30)})
    frame["g"], frame["y"] = np.arange(rows) % 2.0, random.normal(size=rows)
    frame["c"] = pd.Categorical(np.arange(rows) % 3)
    frame.loc[::17, "x0"] = frame.loc[::3, "g"] = np.nan
    same = pl.from_pandas(frame).with_columns(pl.col("c").cast(pl.Int64))
    model = duckreg.ridge(frame, "y", 1, by="g", exclude="x10")
    assert_frame_equal(model, duckreg.ridge(same, "y", 1, by="g", exclude="x10", categorical="c"))
    assert_frame_equal(
        duckreg.predict(frame, model).drop("c"), duckreg.predict(same, model).drop("c")
    )


def test_a_series_is_no_target_for_a_frame():
    frame = pd.DataFrame({"x": [1.0, 2, 4], "y": [1.0, 3, 4]})
    with pytest.raises(duckreg.DuckregError, match="only beside an array"):
        duckreg.ols(frame[["x"]], frame.y)
    assert duckreg.ols(frame, frame.columns[1:])["target"][0] == "y"
