import os

import mlflow
import pytest

from toolkit.tracking.client import client_for
from toolkit.tracking.store import Store


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making a store takes seconds, and copying one does not."""
    file = tmp_path_factory.mktemp("store") / "empty.db"
    client_for(Store.named(f"sqlite:///{file}"))
    return file.read_bytes()


@pytest.fixture
def store(write, empty_store):
    """The usual store, in the working directory."""
    write("outputs/mlflow.db", empty_store)
    return Store.named(None)


@pytest.fixture
def client(store):
    return client_for(store)


@pytest.fixture
def fluent(monkeypatch):
    """MLflow's own module, whose global state is put back afterwards."""
    before = dict(os.environ)
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    yield mlflow
    mlflow.set_tracking_uri(None)
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
