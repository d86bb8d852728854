"""What a run was made with."""

import importlib.metadata
import platform
import subprocess
from typing import Any

import toolkit

_PACKAGES = ("numpy", "numba", "hydra-core", "mlflow", "cupy-cuda12x", "cupy-cuda13x")


def provenance() -> dict[str, Any]:
    return {"versions": _versions(), "platform": platform.platform(), "git": _git()}


def _versions() -> dict[str, str]:
    versions = {"toolkit": toolkit.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _git() -> dict[str, Any] | None:
    """The commit of the working directory, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next(line.split()[-1] for line in lines if line.startswith("# branch.oid"))
    dirty = any(not line.startswith("#") for line in lines)
    return None if commit == "(initial)" else {"commit": commit, "dirty": dirty}
