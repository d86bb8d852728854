"""A run folder that has been opened for use. Opening it runs no code and no interpolation."""

import functools
from collections.abc import Callable
from pathlib import Path

from toolkit.config.trust import CodeAccess, targets_in
from toolkit.data.preparation import Preparation, preparation_from_json
from toolkit.data.sequence_tasks import task_from_json
from toolkit.data.tasks import Task
from toolkit.errors import DamagedFileError, UserError, listing
from toolkit.losses.links import Outputs
from toolkit.scoring.heads import Head, head_for
from toolkit.settings import with_tuples
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.folders import RunFolder
from toolkit.storage.provenance import code_digests, own_sources
from toolkit.storage.records import DataRecord, RunRecord
from toolkit.system.files import quoted, shown

_Warn = Callable[[str], None] | None


class StoredRun:
    """The config, the records and the checkpoints of a run, and the access to its own `code`."""

    def __init__(self, folder: RunFolder, trust_code: bool = False) -> None:
        self.folder, self.code = folder, CodeAccess.stored_in(folder.code, trust_code)
        self.config = folder.read_config()
        self.record, self.data = folder.read(RunRecord), folder.read(DataRecord)

    @functools.cached_property
    def task(self) -> Task:
        return task_from_json(self.data.task)

    @property
    def outputs(self) -> Outputs:
        return Outputs(**with_tuples(self.data.outputs or {}))

    @property
    def head(self) -> Head:
        """The head that turns outputs into predictions, without a checkpoint's calibration."""
        task = task_from_json(self.data.raw_outputs) if self.data.raw_outputs else self.task
        return head_for(task, self.data.scores, self.outputs, self.data.costs)

    @functools.cached_property
    def preparation(self) -> Preparation | None:
        return preparation_from_json(self.data.preparation) if self.data.preparation else None

    def code_changes(self) -> list[str]:
        """A warning, if the user's modules that are in use are not those of the run."""
        now = code_digests(own_sources(targets_in(self.config)))
        edited = [name for name, digest in now.items() if self.record.code.get(name) != digest]
        warning = (
            f"{listing(edited)} changed since this run, and the changed code is in use. For the "
            f"run's own, copy it back from {shown(self.folder.code)}, or work in another folder."
        )
        return [warning] if edited else []

    def checkpoint(self, names: tuple[str, ...], warn: _Warn) -> Checkpoint | None:
        """The first of these checkpoints that is whole. Without `warn`, damage is an error."""
        faults, found, instead = [], None, ""
        for path in filter(Path.exists, map(self.folder.checkpoint, names)):
            try:
                found = Checkpoint.read(path)
                instead = f" Using {path.name}, of step {found.step:,}."
                break
            except DamagedFileError as error:
                faults.append(f"{shown(path)} is damaged: {error.fault}.")
        for fault in faults:
            if warn is None:
                raise UserError(f"{fault} Restore it, or name another run.")
            warn(fault + instead)
        return found

    def trained(self, warn: _Warn, name: str = "best") -> Checkpoint:
        """The checkpoint to predict with: the best or the last, or else the next that is whole."""
        found = self.checkpoint((*(["best"] if name == "best" else []), "last", "previous"), warn)
        if found is None or not found.step:
            fix = f"Train again, or go on with: toolkit resume {quoted(self.folder.path)}"
            if self.folder.read_result("interrupted").status == "diverged":
                fix = "It diverged before its first one. Train again with a lower optimizer.lr."
            raise UserError(f"{shown(self.folder.path)} has no trained checkpoint. {fix}")
        if warn:
            for warning in self.missing(name, found):
                warn(warning)
        return found

    def missing(self, name: str, used: Checkpoint) -> list[str]:
        """A warning, if the checkpoint `name` does not exist, so that another one is `used`."""
        path = self.folder.checkpoint(name)
        warning = f"{shown(path)} is missing. Using the latest weights, of step {used.step:,}."
        return [] if path.exists() else [warning]
