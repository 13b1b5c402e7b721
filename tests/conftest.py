from pathlib import Path

import polars as pl
import pytest
import torch
from helpers import PythonFront, SqlFront, connect
from hypothesis import HealthCheck, settings
from simulated_cuda import Machine

from duckreg.frontends.sql import feeding

settings.register_profile(
    "quick", derandomize=True, max_examples=15, deadline=None, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture
def cards(monkeypatch):
    """While the test runs, "cuda" is simulated."""
    return Machine(monkeypatch)


REAL = [pytest.param("real", marks=pytest.mark.gpu)] if torch.cuda.is_available() else []


@pytest.fixture(params=["simulated", *REAL])
def gpu(request):
    """The name of a card. Some work must reach a simulated one."""
    machine = request.getfixturevalue("cards") if request.param == "simulated" else None
    yield "cuda"
    assert machine is None or machine.traffic.up


@pytest.fixture
def data_folder():
    if not DATA.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return DATA


@pytest.fixture
def dataset(data_folder):
    return lambda name: pl.read_csv(data_folder / f"{name}.csv", infer_schema_length=None)


@pytest.fixture
def lanes(monkeypatch):
    """The kinds of lane that rows have come through."""
    seen, start = set(), feeding.Lane.__init__

    def spy(self, *arguments):
        seen.add(type(self).__name__)
        start(self, *arguments)

    monkeypatch.setattr(feeding.Lane, "__init__", spy)
    return seen


@pytest.fixture(params=["native", "python"])
def route(request, lanes):
    yield request.param
    assert lanes <= ({"ArrowLane"} if request.param == "python" else {"SummingLane", "CopyingLane"})


@pytest.fixture
def con(route):
    with connect(route) as connection:
        yield connection


@pytest.fixture(scope="session")
def shared_connection():
    with connect() as connection:
        yield connection


@pytest.fixture(scope="session", params=["sql", "polars", "lazy", "relation"])
def front(request, shared_connection):
    """Runs the test through every front end: `front.ridge(frame, "y", 10)`."""
    if request.param == "sql":
        return SqlFront(shared_connection)
    return PythonFront(request.param, shared_connection)


@pytest.fixture(scope="session")
def sql(shared_connection):
    return SqlFront(shared_connection)
