import shlex
import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic.command import upgrade
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base

from tests.advice import commands_in, follow
from toolkit import UserError
from toolkit.tracking.database import require_usable
from toolkit.tracking.store import Store

MLFLOW_2_12 = "867495a8f9d4"


@pytest.fixture
def old_store(here):
    """A store with the schema of MLflow 2.12, made by MLflow's own migrations."""
    uri = f"sqlite:///{here}/old store.db"
    engine, config = sqlalchemy.create_engine(uri), _get_alembic_config(uri)
    Base.metadata.create_all(engine)
    with engine.begin() as config.attributes["connection"]:
        upgrade(config, MLFLOW_2_12)
    engine.dispose()
    return Store.named(uri)


@pytest.mark.slow
def test_an_older_store_is_left_alone_until_the_user_upgrades_it(old_store, command, says):
    before, uri = old_store.file.read_bytes(), f"tracking.uri={old_store}"
    done = command("debug=one_batch", "backend.fused=false", "hydra.run.dir=run", uri)
    assert (done.returncode, "finished after 1 steps" in done.stdout) == (0, True)
    assert "belongs to an older MLflow" in done.stderr
    assert "belongs to an older MLflow" in says(2, "ui", "--no-browser", uri)
    assert old_store.file.read_bytes() == before
    migrate, sync = commands_in(done.stderr)
    follow(migrate)
    assert "1 sent" in follow(sync)


@pytest.mark.slow
def test_a_newer_store_is_not_taken_for_an_older_one(old_store):
    with closing(sqlite3.connect(old_store.file)) as database, database:
        database.execute("update alembic_version set version_num = 'fffffffffff0'")
    with pytest.raises(UserError, match=r"a newer MLflow.*pip install --upgrade mlflow"):
        require_usable(old_store)


def test_a_missing_driver_is_named_as_the_extra_has_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UserError, match="driver is missing") as caught:
        require_usable(Store.named("postgresql://127.0.0.1/runs"))
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [requirement], [install] = (
        project["optional-dependencies"]["postgres"],
        commands_in(str(caught.value)),
    )
    assert shlex.split(install)[1:] == ["-m", "pip", "install", requirement.partition(">")[0]]
