"""Carrying out a plan: its folder, its journal, and how it ended."""

import cProfile
import io
import pstats
import re
import shlex
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from toolkit.errors import UserError
from toolkit.files import write_atomically
from toolkit.runner.assembly import Assembly
from toolkit.runner.planning import Plan
from toolkit.tracking.courier import Courier
from toolkit.tracking.folder import Result, RunFolder, claim
from toolkit.tracking.journal import Journal, finite
from toolkit.tracking.provenance import provenance
from toolkit.tracking.store import redacted
from toolkit.train.checkpoint import Checkpoint
from toolkit.train.loop import Outcome, Sink, Trainer

_DEFAULT_FOLDER = re.compile(r"outputs/\d{4}-\d\d-\d\d/\d\d-\d\d-\d\d(-sweep)?")
_PROFILE_ROWS = 40


class Observer:
    """Whoever watches a run. This one only passes warnings on."""

    def started(self, assembly: Assembly) -> None:
        pass

    def progressed(self, step: int, loss: float) -> None:
        pass

    def recorded(self, step: int, metrics: Mapping[str, float]) -> None:
        pass

    def warned(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


@dataclass
class _FolderSink:
    folder: RunFolder
    journal: Journal
    observer: Observer

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        self.journal.append(step, metrics)
        self.observer.recorded(step, metrics)

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        self.journal.flush()
        write_atomically(self.folder.checkpoint(name), checkpoint.to_bytes())

    def progress(self, step: int, loss: float) -> None:
        self.journal.flush()
        self.observer.progressed(step, loss)


def claim_folder(plan: Plan, key: str) -> Path:
    """The folder that `key` names. One named after the time is numbered if it is taken."""
    for each in plan.overrides:
        if each.is_under("hydra") and each.key != key:
            kind = "sweeps (-m)" if each.key == "hydra.sweep.dir" else "single runs"
            raise UserError(f"is for {kind}. Use {key}.", each.key)
    path = str(plan.draft.select(key))
    return claim(Path(path).expanduser(), key, exact=not _DEFAULT_FOLDER.fullmatch(path))


def execute(
    plan: Plan,
    path: Path,
    courier: Courier,
    observer: Observer,
    work: Callable[[Trainer, Sink], Outcome] = Trainer.fit,
    command: str = "toolkit",
) -> Result:
    """Do the `work` of a run in an empty folder. Whatever happens, result.json says so."""
    assembly, folder = plan.assemble(), RunFolder(path)
    with closing(Journal(folder.journal)) as journal:
        _describe(folder, plan, assembly, command)
        try:
            if plan.store:
                courier.watch(path, plan.store, plan.config["tracking"]["experiment"])
            observer.started(assembly)
            for message in assembly.warnings:
                observer.warned(message)
            with _profiled(folder, plan.config["trainer"]["profile"]):
                outcome = work(assembly.trainer, _FolderSink(folder, journal, observer))
        except BaseException as error:
            journal.flush()
            failed = isinstance(error, Exception)
            if failed:
                write_atomically(path / "traceback.txt", traceback.format_exc())
            folder.write_result(
                Result(path, "failed" if failed else "interrupted", assembly.trainer.step)
            )
            raise
    if outcome.samples:
        write_atomically(path / "samples.txt", outcome.samples)
    if outcome.details:
        folder.write("evaluation", outcome.details)
    metrics = finite(outcome.metrics)
    result = Result(
        path, outcome.status, outcome.steps, outcome.best_step, outcome.weights_sha256, metrics
    )
    folder.write_result(result)
    return result


def _describe(folder: RunFolder, plan: Plan, assembly: Assembly, command: str) -> None:
    data, lines = assembly.trainer.data, [redacted(each.text) for each in plan.overrides]
    folder.write_config(plan.config)
    about = {
        "name": plan.name,
        "command": f"{command} {shlex.join(lines)}".strip(),
        "overrides": lines,
    }
    folder.write(
        "run", about | {"started": time.time(), "data_digest": data.digest, **provenance()}
    )
    sizes = {"train": len(data.train), "val": len(data.val), "test": len(data.test)}
    shape = data.train.inputs.shape[1:]
    folder.write(
        "data",
        {
            "task": data.task.to_json(),
            "examples": sizes,
            "input_shape": shape,
            "preparation": data.preparation and data.preparation.to_json(),
        },
    )
    folder.write_result(Result(folder.path, "running"))


@contextmanager
def _profiled(folder: RunFolder, wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    with cProfile.Profile() as profile:
        yield
    table = io.StringIO()
    pstats.Stats(profile, stream=table).strip_dirs().sort_stats("tottime").print_stats(
        _PROFILE_ROWS
    )
    write_atomically(folder.path / "profile.txt", table.getvalue().strip("\n") + "\n")
