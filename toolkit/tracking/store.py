"""Where MLflow keeps runs. Nothing here imports MLflow."""

import hashlib
import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolkit.errors import UserError, redacted
from toolkit.storage import locked
from toolkit.system.files import cache_folder

_SQLITE = "sqlite:///"
_SERVERS = re.compile(r"https?://[^/\s]|databricks")
_DATABASES = re.compile(r"(postgresql|mysql|mssql)(\+\w+)?://")

MLFLOW_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true"}
"""Must be set before MLflow is imported, and for its server."""
FAIL_FAST_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
"""Defaults in place of MLflow's own, which block for four minutes on a server that is down."""


def sqlite_uri(file: Path) -> str:
    """The URI of a SQLite file. Only the two signs that SQLAlchemy would read are escaped."""
    return _SQLITE + str(file).replace("%", "%25").replace("?", "%3F")


@dataclass(frozen=True, repr=False)
class Store:
    """An MLflow tracking store: a server or a database. It prints without its credentials."""

    uri: str

    @classmethod
    def named(cls, uri: str | None) -> "Store":
        """The given store, else that of MLFLOW_TRACKING_URI, else `outputs/mlflow.db`."""
        key = "tracking.uri" if uri else "MLFLOW_TRACKING_URI"
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}outputs/mlflow.db"
        if uri.startswith(_SQLITE) and (rest := uri.removeprefix(_SQLITE)):
            # A folder that exists is meant as it is written, as in sqlite:///$PWD/runs.db.
            odd = re.match(r".*[%?][^/]*/", rest)
            folder = odd[0] if odd and os.path.isdir(os.path.expanduser(odd[0])) else ""
            path, mark, options = rest.removeprefix(folder).partition("?")
            file = Path(os.path.expanduser(folder + unquote(path))).resolve()
            return cls(sqlite_uri(file) + mark + options)
        if not (_SERVERS.match(uri) or _DATABASES.match(uri)):
            raise UserError(
                "expected a server such as http://localhost:5000, or a database such as "
                f"sqlite:///outputs/mlflow.db, got '{redacted(uri).rpartition('@')[2]}'.",
                key,
            )
        if re.search(r"\s.*@", uri):  # `redacted` could not tell where such a password ends.
            raise UserError("its user name or password holds a space. Write that as %20.", key)
        return cls(uri)

    @classmethod
    def recalled(cls, stored: str | None) -> "Store":
        """The store that a folder names, if this user has used it before, and else the default.

        Someone else's folder must not choose where the user's token is sent.
        """
        usual = cls.named(None)
        if not stored or stored == str(usual) or not cls(stored).note.exists():
            return usual
        own = cls.named(stored)
        return own if own.file is None or own.file.parent.is_dir() else usual

    def remember(self) -> None:
        """Note in the user's cache that they have used this store, for `recalled`."""
        with suppress(OSError):
            if not self.note.exists():
                self.note.parent.mkdir(parents=True, exist_ok=True)
                self.note.touch()

    @property
    def note(self) -> Path:
        """The file in the user's cache which says that they have used this store."""
        return cache_folder() / "stores" / hashlib.sha256(ascii(str(self)).encode()).hexdigest()

    def as_overrides(self) -> list[str]:
        """The override that makes a command use this store. The default store needs none."""
        return [] if self == Store.named(None) else [f"tracking.uri={self}"]

    def __repr__(self) -> str:
        return self.uri if self.file else redacted(self.uri)

    @property
    def file(self) -> Path | None:
        """The file of a SQLite store."""
        path = self.uri.removeprefix(_SQLITE).partition("?")[0]
        return Path(unquote(path)) if self.uri.startswith(_SQLITE) else None

    @property
    def is_server(self) -> bool:
        return bool(_SERVERS.match(self.uri))

    @property
    def artifacts(self) -> Path:
        """The artifact folder of a database. MLflow's default would be in the working directory."""
        return (self.file.parent if self.file else Path("outputs").resolve()) / "mlartifacts"

    def lock(self) -> AbstractContextManager[Any]:
        """The lock for opening the store: two processes that create one SQLite file both crash."""
        if self.file is None:
            return nullcontext()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        return locked(Path(f"{self.file}.lock"))
