"""The checks of a database before MLflow opens it. MLflow would migrate an older one unasked."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow.store import db_migrations

from toolkit.errors import UserError
from toolkit.tracking.store import Store

# The package of each driver whose module has another name.
_DRIVERS = {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}
_LOCK = int.from_bytes(b"toolkit")


def module_command(*words: str) -> str:
    """A command that runs a module of this Python. The PATH may lead to another one's programs."""
    return shlex.join([sys.executable, "-m", *words])


def _engine(store: Store) -> sqlalchemy.Engine:
    try:
        return sqlalchemy.create_engine(store.uri, poolclass=sqlalchemy.NullPool)
    except ModuleNotFoundError as error:
        install = module_command("pip", "install", _DRIVERS.get(error.name or "", error.name or ""))
        raise UserError(f"the database's driver is missing. Install it with `{install}`") from error


@contextmanager
def opening(store: Store) -> Iterator[None]:
    """Keep other processes from creating the store's tables, or an experiment, during the block."""
    if not store.uri.startswith("postgresql"):
        with store.lock():
            yield
        return
    # The lock ends with the connection. An open transaction would hold up the making of an index.
    with _engine(store).connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        while not connection.scalar(sqlalchemy.text(f"select pg_try_advisory_lock({_LOCK})")):
            time.sleep(0.05)
        yield


def require_usable(store: Store) -> None:
    """Refuse a database that lacks its driver, or whose schema is another MLflow's."""
    with _engine(store).connect() as connection:
        if not sqlalchemy.inspect(connection).has_table("experiments"):
            return
        revision = MigrationContext.configure(connection).get_current_revision()
    scripts = ScriptDirectory(db_migrations.__path__[0])
    if revision == scripts.get_current_head():
        return
    if revision and all(each.revision != revision for each in scripts.walk_revisions()):
        install = module_command("pip", "install", "--upgrade", "mlflow")
        raise UserError(f"the store belongs to a newer MLflow. Upgrade this one with `{install}`")
    raise UserError(
        "the store belongs to an older MLflow, which could not open it after an upgrade. Name "
        "another store with tracking.uri, or back this one up and upgrade it with "
        f"`{module_command('mlflow', 'db', 'upgrade', str(store))}`"
    )
