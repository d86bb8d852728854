"""Provenance: the code, the package versions and the machine that a run is made with."""

import functools
import getpass
import hashlib
import importlib.metadata
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from toolkit.settings import differences
from toolkit.storage.records import GitState, Provenance
from toolkit.system.files import PACKAGE, source_digest, write_atomically
from toolkit.system.version import __version__

_PACKAGES = ("numpy", "numba", "llvmlite", "hydra-core", "mlflow", "cupy-cuda12x", "cupy-cuda13x")


def provenance(own: Mapping[str, bytes]) -> Provenance:
    """The provenance of this process. `own` has the user's source files, by their paths."""
    code = {"toolkit": _toolkit_digest(), **code_digests(own)}
    return Provenance(code=code, versions=_versions(), machine=_machine(), git=_git())


def save_sources(targets: Iterable[str], folder: Path) -> Provenance:
    """Copy the user's modules that `targets` need into a folder, and return the provenance."""
    for name, content in (sources := own_sources(targets)).items():
        write_atomically(folder / name, content)
    return provenance(sources)


def current_user() -> str | None:
    """The login name. A container's user may have none."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def code_digests(own: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in own.items()}


def changes(then: Provenance, now: Provenance) -> dict[str, str]:
    """What differs in the code, the versions and the machine, in words."""
    edited = ", ".join(each.key for each in differences(then.code, now.code))
    commits = [each.git.commit[:10] if each.git else "none" for each in (then, now)]
    moved = " (commit {} → {})".format(*commits) if len(set(commits)) > 1 else ""
    found = {
        "code": edited and f"{edited} changed{moved}",
        "versions": "; ".join(map(str, differences(then.versions, now.versions))),
        "machine": "; ".join(map(str, differences(then.machine, now.machine))),
    }
    return {name: text for name, text in found.items() if text}


def own_sources(targets: Iterable[str]) -> dict[str, bytes]:
    """The user's modules that `targets` name, and those of their folders that they import."""
    sources: dict[str, bytes] = {}
    waiting = [each.partition(".")[0] for each in targets]
    seen = {"toolkit"}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for relative, file in _files_of(name).items():
            sources[relative] = file.read_bytes()
            text = sources[relative].decode(errors="replace")
            for statement in re.findall(r"^\s*(?:from|import) +([\w., ]+)", text, re.MULTILINE):
                waiting += re.findall(r"(?:^|, *)(\w+)", statement)
    return dict(sorted(sources.items()))


def _files_of(package: str) -> dict[str, Path]:
    """The files of a package that have been imported, unless the package is installed."""
    files = {}
    libraries = [Path(each, "lib") for each in (sys.prefix, sys.base_prefix)]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package and getattr(module, "__file__", None):
            file, depth = Path(str(module.__file__)), name.count(".") + 1
            is_installed = "site-packages" in file.parts or any(map(file.is_relative_to, libraries))
            if not is_installed and file.suffix == ".py" and name != "__main__":
                files["/".join(file.parts[-depth - (file.name == "__init__.py") :])] = file
    return files


@functools.cache
def _toolkit_digest() -> str:
    return source_digest(PACKAGE)[:16]


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"toolkit": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


@functools.cache
def _machine() -> dict[str, str]:
    """The system, the processor and its vector instructions, which decide how kernels round."""
    machine = {"system": f"{platform.system()} {platform.machine()}"}
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as file:
        about = dict(re.findall(r"^(.+?)\s*: (.*)$", file.read(16384), re.MULTILINE))
        flags = about.get("flags", about.get("Features", "")).split()
        machine["cpu"] = about.get("model name", about.get("CPU part", ""))
        machine["vectors"] = " ".join(sorted({"avx2", "avx512f", "fma", "sve"} & set(flags)))
    return machine


def _git() -> GitState | None:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next(line.split()[-1] for line in lines if line.startswith("# branch.oid"))
    dirty = any(not line.startswith("#") for line in lines)
    return None if commit == "(initial)" else GitState(commit, dirty)
