"""Long results share the chunks of columns that repeat, and hold what short ones do."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from duckreg.fits import frames


@pytest.mark.parametrize("chunk_rows", [1, 7, 16])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("lasso_path", {"n_penalties": 9}),
        ("lasso_path", {"n_penalties": 4, "by": "g", "intercept": False, "missing": "impute"}),
        ("ols", {"by": "g", "covariance": True}),
        ("ols", {"by": "g", "categorical": ["c"]}),
        ("ridge", {"penalty": 2, "by": "g", "absorb": "c", "effects": True}),
        ("ridge", {"penalty": 2, "by": "g", "offset": "c"}),
    ],
)
def test_chunks_change_nothing(monkeypatch, chunk_rows, function, options):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(330, 3)), ["a", "a name of over twelve bytes", "y"])
    frame = frame.with_columns(g=pl.int_range(330) % 11, c=pl.int_range(330) % 3)
    fit = getattr(frame.regreg, function)
    expected = fit("y", **options)
    monkeypatch.setattr(frames, "_CHUNK_ROWS", chunk_rows)
    found = fit("y", **options)
    if "absorb" not in options:
        assert len(set(found.n_chunks("all"))) == 1
        assert found.n_chunks() > 1
    assert_frame_equal(found, expected)
