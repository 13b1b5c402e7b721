"""What counts as the event, and deviances that nearly cancel."""

import numpy as np
import polars as pl
import pytest
from helpers import messy

import duckreg


@pytest.mark.parametrize("level", [1e6, 1e9, 1e11])
def test_large_counts_with_little_spread_explain_what_least_squares_does(level):
    frame = messy(0, gaps=0).select("a", y=pl.col("y").round() + level)
    expected = duckreg.ols(frame, "y")["r2"][0]
    model = duckreg.poisson(frame, "y")
    scores = duckreg.score(frame.to_arrow().to_reader(70), "y", model)
    assert [model["r2"][0], scores["r2"][0]] == pytest.approx([expected] * 2, rel=1e-4)
    assert scores["deviance"][0] == pytest.approx(scores["rmse"][0] ** 2 / level, rel=1e-4)


def test_one_is_the_event_in_any_order_of_levels():
    frame = messy(0, gaps=0).select("a", y=(pl.col("y") > 11).cast(pl.Int8))
    backwards = frame.with_columns(pl.col("y").cast(pl.String).cast(pl.Enum(["1", "0"])))
    slopes = [duckreg.logistic(own, "y")["estimate"][1] for own in (frame, backwards)]
    assert slopes[0] == pytest.approx(slopes[1])


def test_an_event_in_another_spelling_is_not_the_other_outcome(front):
    frame = messy(0, gaps=0).select("a", y=np.array(["no", "yes"])[np.arange(300) % 2])
    model = front.logistic(frame, "y")
    with front.refuses("looks the same"):
        front.score(frame.with_columns(y=pl.lit("Yes")), "y", model)
    with front.refuses("looks the same"):
        front.logistic(frame.with_columns(pl.col("y").replace("no", "Yes")), "y")
