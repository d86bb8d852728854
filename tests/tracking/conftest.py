import pytest

from toolkit.tracking.store import Store


def client_for(store):
    """Imported late, since `pytest -m gpu` reads this file on machines without MLflow."""
    from toolkit.tracking import client

    return client.client_for(store)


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
