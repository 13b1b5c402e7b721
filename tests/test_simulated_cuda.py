"""The simulated cards catch the mistakes that they are there for."""

import pytest
import torch
from helpers import frame_of, problem
from simulated_cuda import Misuse

import duckreg
from duckreg.fits.estimator import Estimator
from duckreg.scans import gpu

ROWS = frame_of(*problem(0, rows=2000))


def test_a_missing_upload_is_caught(cards, monkeypatch):
    duckreg.lasso(ROWS, "y", 0.1, device="cuda")
    monkeypatch.setattr(Estimator, "_tensor", lambda _, values: torch.from_numpy(values))
    with pytest.raises(Misuse, match="mixes a card's tensor with the host's"):
        duckreg.lasso(ROWS, "y", 0.1, device="cuda")


def test_a_missing_wait_for_the_stream_is_caught(cards, monkeypatch):
    monkeypatch.setattr(gpu, "_BUFFER_VALUES", 2000)
    duckreg.ols(ROWS, "y", device="cuda")
    monkeypatch.setattr(gpu._Stage, "wait", lambda _: None)
    with pytest.raises(Misuse, match="before its upload had been waited for"):
        duckreg.ols(ROWS, "y", device="cuda")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.numpy(),
        lambda x: x + torch.ones(3, device="cuda:1"),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.scatter_add(0, x.long(), x),
        lambda x: x.index_add_(0, x.long(), x),
        lambda x: torch.linalg.eigh(x.new_ones(40_000, 1, 1)),
        lambda x: torch.linalg.eigh(x.new_empty(2, 2)),
        lambda x: torch.cuda.Stream(x.device),
    ],
)
def test_other_mistakes(cards, mistake):
    with pytest.raises(Misuse):
        mistake(torch.ones(3, device="cuda"))


def test_traffic_is_counted(cards):
    x = torch.ones(10, dtype=torch.float64).to("cuda")
    assert bool(x.any()) and x[x > 0][:4].cpu().tolist() == [1.0] * 4
    assert (cards.traffic.up, cards.traffic.down) == ([80], [32])
    assert cards.traffic.waits == {"upload": 1, "__bool__": 1, "index": 1, "download": 1}
