"""Dask, on a real cluster of separate processes on loopback."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import assert_same, messy

import duckreg
from duckreg.frontends.python.pandas import PandasSource

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Sending large graph")


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",  # None takes a fixed port, which another test may hold
    }
    with (
        LocalCluster(processes=True, silence_logs=50, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def partitioned(rows):
    """Sorted, so that partitions differ in their levels and groups; and one is empty."""
    frame = messy(0, rows).with_columns(noise=np.random.default_rng(1).random(rows)).sort("c", "g")
    spread = dd.from_pandas(frame.to_pandas(), npartitions=11)
    return frame, dd.concat([spread.partitions[0].head(0, compute=False), spread])


@pytest.mark.parametrize("rows", [500, 90_000])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ols", {"target": "y", "missing": "impute", "weights": "w"}),
        ("ols", {"target": "y", "cluster": "g"}),
        ("ridge", {"target": "y", "penalty": 1, "by": ["g", "c"]}),
        ("lasso_cv", {"target": "y", "by": "g", "n_penalties": 10}),
        ("ridge_cv", {"target": "y", "fold_column": "w", "n_penalties": 10}),
        ("corr_matrix", {"by": "g"}),
    ],
)
def test_equals_a_local_fit(client, rows, name, options):
    frame, spread = partitioned(rows)
    assert_same(getattr(duckreg, name)(spread, **options), getattr(duckreg, name)(frame, **options))


def test_moments_scores_and_refusals(client):
    frame, spread = partitioned(500)
    model = duckreg.ridge(duckreg.moments(spread, "y"), "y", 1)
    assert_same(
        duckreg.score(spread, "y", model), duckreg.score(frame, "y", frame.regreg.ridge("y", 1))
    )
    assert_same(duckreg.predict(spread, model), frame.regreg.predict(model))
    with pytest.raises(duckreg.DuckregError, match="identifier"):
        duckreg.ols(spread.assign(name="row " + spread["noise"].astype(str)), "y")


def test_models_are_applied_on_the_workers(client, monkeypatch):
    frame, spread = partitioned(500)
    model = duckreg.ols(frame, "y ~ a * c + exp(noise)", by="g", covariance=True)
    expected = duckreg.predict(frame, model, interval="prediction")
    scores, ranking = (
        duckreg.score(frame, "y", model, by="c"),
        duckreg.importance(frame, "y", model),
    )
    assert_same(duckreg.predict(spread, model, interval="prediction"), expected)
    monkeypatch.setattr(PandasSource, "open", None)  # but only in this process
    lazy = duckreg.predict_partitions(spread, model, interval="prediction")
    assert lazy["prediction_low"].sum().compute() == pytest.approx(expected["prediction_low"].sum())
    assert_same(duckreg.score(spread, "y", model, by="c"), scores)
    assert_same(duckreg.importance(spread, "y", model), ranking)
    with pytest.raises(duckreg.DuckregError, match="must be a number, but 'a'"):
        duckreg.predict_partitions(spread.assign(a="text"), model)


def test_a_worker_killed_midway(client, tmp_path):
    frame, spread = partitioned(5000)

    def die_once(partition, partition_info=None):
        if partition_info["number"] == 7 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    fragile = spread.map_partitions(die_once, meta=spread.dtypes.to_dict())
    assert_same(
        duckreg.lasso_cv(fragile, "y", by="g", n_penalties=5),
        duckreg.lasso_cv(frame, "y", by="g", n_penalties=5),
    )
    assert (tmp_path / "killed").exists()
