"""Run folders and sweep folders: the files in them, and who is working on them."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast

from toolkit.errors import DamagedFileError, UserError
from toolkit.settings import Config
from toolkit.storage.config_file import read_config
from toolkit.storage.formats import read_json, write_json
from toolkit.storage.given_data import GIVEN_DATA, holds_only_given_data
from toolkit.storage.journal import last_line
from toolkit.storage.locks import is_locked, locked
from toolkit.storage.owner import Owner, is_beating, may_be_alive, owning
from toolkit.storage.records import Invocation, JsonRecord, Result, RunRecord
from toolkit.storage.sweep_records import Summary, SweepRecord, SweepState, Trial
from toolkit.system.files import quoted, remove_drafts, shown, write_atomically

R = TypeVar("R", bound=JsonRecord)

_DEFAULT_FOLDER = re.compile(r"outputs/\d{4}-\d\d-\d\d/\d\d-\d\d-\d\d(-sweep)?")
_MARKS = (".lock", ".owner", ".starting")
# What a start writes ahead of run.json or sweep.json.
_FIRST_FILES = (
    *("code", "checkpoints", "config.yaml", "data.json", "losses.bin", "result.json"),
    *("plans", "state.json", "tasks"),
)
# What a sweep keeps beside its trials.
_SWEEP_FILES = (
    *(*_FIRST_FILES, RunRecord.FILE, SweepRecord.FILE, "comparison.json", "mlflow.json"),
    *("summary.json", "trials.csv", "report.html", "recommended.yaml"),
)
_NAME_BYTES = 255
_LINKED = "a link leads from there out of the sweep"
_LOCK_SECONDS = 0.5
_TRIALS_IN_A_FILE = 100


class Folder:
    """A folder of JSON records, on which one process at a time works."""

    def __init__(self, path: Path) -> None:
        self.path, self.code = path, path / "code"
        self._lock, self._owner, self._starting = (path / name for name in _MARKS)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder for the block, and remove the temporary files of a killed process."""
        self._require_no_heartbeat()
        with ExitStack() as stack:
            try:
                is_ours = stack.enter_context(locked(self._lock, _LOCK_SECONDS))
            except OSError as error:
                raise UserError(
                    f"cannot write to {shown(self.path)}: {error.strerror}. Work on a copy of it."
                ) from error
            if not is_ours:
                raise self._busy()
            for folder in (self.path, self.path / "checkpoints"):
                remove_drafts(folder)
            stack.enter_context(owning(self._owner))
            yield

    @contextmanager
    def held_as_new(self) -> Iterator[None]:
        """Lock the folder to start a run or a sweep, and remove the files of an aborted start."""
        with self.held():
            if self.has_record():
                raise _in_use(self.path)
            # result.json is only ever replaced: a sweep takes a missing one for a failure.
            for name in {*_FIRST_FILES} - {"result.json"} if self._starting.exists() else ():
                if (old := self.path / name).is_dir() and not old.is_symlink():
                    shutil.rmtree(old)
                old.unlink(missing_ok=True)
            write_atomically(self._starting, b"")
            yield

    def has_record(self) -> bool:
        """Whether the folder is a run or a sweep."""
        return any(os.path.isfile(self.path / kind.FILE) for kind in (RunRecord, SweepRecord))

    def is_unstarted(self) -> bool:
        """Whether all that it holds was left by a command that ended before writing its record."""
        names = {each.name for each in self.path.iterdir() if not each.match(".*.tmp")}
        ours = {*_MARKS, GIVEN_DATA, *(_FIRST_FILES if self._starting.name in names else ())}
        return self._lock.name in names and names <= ours

    def is_held(self) -> bool:
        """Whether a process may be working on the folder. It is false only if none can be."""
        is_taken = is_locked(self._lock)
        return is_taken or may_be_alive(self._owner, has_locks=is_taken is not None)

    def require_idle(self) -> None:
        """Refuse a folder that a process is working on. This needs no permission to write."""
        if is_locked(self._lock):
            raise self._busy()
        self._require_no_heartbeat()

    def _require_no_heartbeat(self) -> None:
        is_unsure = self._owner.exists() and not is_locked(self._lock) and self.is_held()
        if is_unsure and is_beating(self._owner):
            raise self._busy()

    def _busy(self) -> UserError:
        owner = Owner.read(self._owner)
        who = f" (process {owner.pid} on {owner.host})" if owner else ""
        return UserError(
            f"another process is working on {shown(self.path)}{who}. Let it finish, or stop it."
        )

    def write(self, record: JsonRecord) -> None:
        write_json(self.path / record.FILE, record.to_json(), record.FORMAT)
        if isinstance(record, Invocation):
            self._starting.unlink(missing_ok=True)

    def read(self, kind: type[R]) -> R:
        return _parsed(kind, read_json(path := self.path / kind.FILE, kind.FORMAT), path)

    def read_if_any(self, kind: type[R]) -> R | None:
        """The record, or None if its file is missing or damaged."""
        with suppress(DamagedFileError):
            return self.read(kind)
        return None


class RunFolder(Folder):
    """The folder of one run. It counts as a run from the moment that run.json is written."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.config = path / "config.yaml"
        self.journal = path / "metrics.jsonl"
        self.losses = path / "losses.bin"
        self.predictions = path / "predictions.safetensors"

    def exists(self) -> bool:
        return os.path.isfile(self.path / RunRecord.FILE)

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.safetensors"

    def read_config(self) -> Config:
        return read_config(self.config, self.read(RunRecord).config)

    def write_evaluation(self, details: dict[str, Any]) -> None:
        write_json(self.path / "evaluation.json", details)

    def read_evaluation(self) -> dict[str, Any]:
        """What `Task.details` gave for the best checkpoint. It is empty if there is nothing."""
        with suppress(DamagedFileError):
            return read_json(self.path / "evaluation.json")
        return {}

    def write_result(self, result: Result) -> None:
        content = {key: value for key, value in asdict(result).items() if key != "path"}
        empty = [key for key in ("last", "baselines", "warnings") if not content[key]]
        write_json(self.path / "result.json", {k: x for k, x in content.items() if k not in empty})

    def read_result(self, otherwise: str | None = None) -> Result:
        """The stored result. If it is missing or damaged, one with the status `otherwise`."""
        try:
            stored = read_json(self.path / "result.json")
        except DamagedFileError:
            if otherwise is None:
                raise
            stored = {"status": otherwise}
        known = {each.name: stored[each.name] for each in fields(Result) if each.name in stored}
        return Result(self.path, **known)

    def current_result(self) -> Result:
        """The result, as interrupted if the run was killed. That is stored where it can be."""
        result = self.read_result()
        if result.status != "running" or self.is_held():
            return result
        ended = (self.journal if self.journal.exists() else self.config).stat().st_mtime
        steps = max(result.steps, last_line(self.journal)[0])
        killed = replace(result, status="interrupted", steps=steps, ended=ended)
        with suppress(OSError), locked(self._lock, 0) as is_ours:
            if (now := self.read_result()) != result or not is_ours:
                return now
            self.write_result(killed)
        return killed


class SweepFolder(Folder):
    """The folder of a sweep or a study. Its trials are run folders, by default numbered."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._subdirs: list[str | None] = []

    def exists(self) -> bool:
        return os.path.isfile(self.path / SweepRecord.FILE)

    def run_of(self, trial: Trial | int) -> RunFolder:
        """The folder of a trial, or of the trial with this number. It never lies outside."""
        if isinstance(trial, Trial):
            number, subdir = trial.number, trial.subdir
        else:
            if trial >= len(self._subdirs):
                self._subdirs = [each.subdir for each in self.read_trials()]
            number, subdir = trial, self._subdirs[trial] if trial < len(self._subdirs) else None
        if subdir is None:
            return RunFolder(self.path / str(number))
        fault = subdir_fault(str(subdir))
        if fault or not (self.path / subdir).resolve().is_relative_to(self.path.resolve()):
            problem = f"trial {number} has the folder '{subdir}', and {fault or _LINKED}"
            raise DamagedFileError(self.path / "plans", problem)
        return RunFolder(self.path / subdir)

    def task(self, name: str) -> "SweepFolder":
        """The task's folder of this name, in a benchmark."""
        if name != Path(name).name or name in ("", ".."):
            raise DamagedFileError(self.path / SweepRecord.FILE, f"'{name}' is no folder's name")
        return SweepFolder(self.path / "tasks" / name)

    def tasks(self) -> dict[str, "SweepFolder"]:
        """The comparison of each task, by the task's name. Only a benchmark has any."""
        return {name: self.task(x) for name, x in (self.read(SweepRecord).tasks or {}).items()}

    def current_state(self) -> SweepState:
        """The state, as interrupted if the sweep was killed."""
        # A sweep writes its last state before it lets go, so the lock must be looked at first.
        is_held, state = self.is_held(), self.read(SweepState)
        if state.status == "running" and not is_held and not self.is_held():
            ended = (self.path / SweepState.FILE).stat().st_mtime
            return SweepState(status="interrupted", ended=ended)
        return state

    def write_summary(self, summary: Summary) -> None:
        write_json(self.path / "summary.json", summary)

    def read_summary(self) -> Summary:
        return cast(Summary, read_json(self.path / "summary.json"))

    def write_trials(self, trials: Sequence[Trial], first: int) -> list[Trial]:
        """Store trials, numbered from `first`, and return them with their numbers."""
        numbered = [replace(trial, number=number) for number, trial in enumerate(trials, first)]
        # The first file goes last, so that a kill leaves all of the trials or none.
        for start in reversed(range(0, len(numbered), _TRIALS_IN_A_FILE)):
            batch = [trial.to_json() for trial in numbered[start : start + _TRIALS_IN_A_FILE]]
            write_json(self._trials_file(first + start), {"trials": batch})
        return numbered

    def read_trials(self) -> list[Trial]:
        trials: list[Trial] = []
        while self._trials_file(len(trials)).exists():
            trials += self._trials_from(len(trials))
        return trials

    def read_trial(self, number: int) -> Trial:
        starts = (int(file.stem) for file in self.path.glob("plans/[0-9]*.json"))
        first = max(start for start in starts if start <= number)
        return self._trials_from(first)[number - first]

    def _trials_file(self, first: int) -> Path:
        return self.path / "plans" / f"{first}.json"

    def _trials_from(self, first: int) -> list[Trial]:
        path = self._trials_file(first)
        trials = [_parsed(Trial, each, path) for each in read_json(path)["trials"]]
        if not trials or any(each.number != k for k, each in enumerate(trials, first)):
            raise DamagedFileError(path, "its trials are misnumbered")
        return trials


def sweep_around(run: Folder) -> SweepFolder | None:
    """The sweep in which a trial's folder lies, at whatever depth."""
    return next(filter(SweepFolder.exists, map(SweepFolder, run.path.absolute().parents)), None)


def subdir_fault(name: str) -> str:
    """Why a trial cannot have this path within its sweep's folder, or nothing if it can."""
    parts = (path := PurePosixPath(name)).parts
    if path.is_absolute() or ".." in parts or not parts:
        return "that is not inside the sweep's folder"
    if parts[0] in _SWEEP_FILES:
        return f"the sweep needs the name {parts[0]} itself"
    if any(each.startswith(".") or each == "mlartifacts" for each in parts):
        return "no command looks for runs in a hidden folder or in mlartifacts"
    if "\0" in name or any(len(os.fsencode(each)) > _NAME_BYTES for each in parts):
        return f"a folder's name has at most {_NAME_BYTES} bytes, and no NUL"
    return ""


def _parsed(kind: type[R], content: Any, path: Path) -> R:
    try:
        return kind.from_json(content)
    except TypeError as error:
        raise DamagedFileError(path, "it lacks a field") from error


def folders_under(root: Path) -> Iterator[RunFolder | SweepFolder]:
    """All run and sweep folders, in order, with a sweep before its trials and no MLflow copies."""
    for parent, children, files in os.walk(root):
        is_run = RunRecord.FILE in files
        kept = (each for each in children if each != "mlartifacts" and not each.startswith("."))
        children[:] = [] if is_run else sorted(kept, key=lambda name: (len(name), name))
        if is_run or SweepRecord.FILE in files:
            yield (RunFolder if is_run else SweepFolder)(Path(parent).absolute())


def runs_under(root: Path) -> Iterator[RunFolder]:
    return (each for each in folders_under(root) if isinstance(each, RunFolder))


def claim_folder(name: str, key: str) -> Path:
    """Make the folder that the setting `key` names. A default one is numbered if it is taken."""
    path = Path(name).expanduser()
    try:
        if not _DEFAULT_FOLDER.fullmatch(name):
            is_free = path.is_dir() and (_is_empty(path) or Folder(path).is_unstarted())
            if path.exists() and not is_free:
                raise _in_use(path, key)
            path.mkdir(parents=True, exist_ok=True)
            return path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        numbered = (path.with_name(f"{path.name}_{number}") for number in itertools.count(2))
        return next(filter(_made, itertools.chain([path], numbered))).resolve()
    except OSError as error:
        raise UserError(
            f"cannot make {path}: {error.strerror}. Choose another folder.", key
        ) from error


def _is_empty(path: Path) -> bool:
    """Whether a folder has nothing but the data that Python has put there for its run."""
    return all(map(holds_only_given_data, path.iterdir()))


def _in_use(path: Path, key: str = "") -> UserError:
    resume = f", or go on with: toolkit resume {quoted(path)}" if Folder(path).has_record() else "."
    return UserError(
        f"{shown(path)} is already in use. Choose a new or an empty folder{resume}", key
    )


def _made(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
