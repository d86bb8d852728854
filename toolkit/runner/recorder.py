"""Writing a run into its folder: the records before the first step, and then what it reports."""

import cProfile
import io
import pstats
import shlex
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from toolkit.build.spec import RunSpec
from toolkit.build.stored import data_fields
from toolkit.config.trust import targets_in
from toolkit.data.array_tasks import RawOutputs
from toolkit.errors import redacted
from toolkit.losses.links import Outputs
from toolkit.runner.signals import StopRequest
from toolkit.scoring.heads import ClassHead, Head, NumberHead
from toolkit.storage import (
    FORMAT,
    DataRecord,
    Journal,
    LossLog,
    Result,
    RunFolder,
    RunRecord,
    to_yaml,
)
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.given_data import keep_copy
from toolkit.storage.provenance import current_user, save_sources
from toolkit.system.files import write_atomically
from toolkit.train.loop import Trainer
from toolkit.train.observer import Observer

_ROWS = 40


def write_records(
    folder: RunFolder, spec: RunSpec, trainer: Trainer, command: str, **links: Any
) -> None:
    """Describe a new run. run.json comes last, since with it the folder counts as a run.

    `command` is what stood between `toolkit` and the overrides. `links` has the `sweep` of a trial,
    or the run that this one `continues`.
    """
    config = spec.to_config()
    made_with = save_sources(targets_in(config), folder.code)
    keep_copy(spec.data, folder.path)
    folder.write(
        DataRecord(**data_fields(trainer.data), **_head_fields(trainer.learner.scorer.head))
    )
    folder.write_result(Result(folder.path, "running", trainer.step))
    write_atomically(folder.config, text := to_yaml({"format": FORMAT, **config}))
    lines = [redacted(each) for each in spec.overrides]
    words = ["toolkit", "" if command == "train" else command, shlex.join(lines)]
    # A trial's description is shown once, on its sweep.
    tracked: dict[str, Any] = tracking_fields(spec) | (
        {"description": None} if "sweep" in links else {}
    )
    record = RunRecord(
        id=uuid.uuid4().hex,
        kind="lr-find" if command.startswith("lr-find") else "train",
        name=spec.name,
        command=" ".join(filter(None, words)),
        overrides=lines,
        directory=str(Path.cwd()),
        started=time.time(),
        data_rules=spec.data_rules,
        data_digest=trainer.data.digest,
        config=text,
        direction=trainer.monitor.direction,
        **tracked,
        **vars(made_with),
        **links,
    )
    folder.write(record)


def tracking_fields(spec: RunSpec) -> dict[str, Any]:
    """The fields of a run's or a sweep's record that say where and how MLflow shows it."""
    return {
        "store": str(spec.store) if spec.store else None,
        "placement": spec.placement,
        "user": current_user(),
        "tags": spec.tracking.flat_tags or None,
        "description": spec.tracking.description,
    }


def _head_fields(head: Head) -> dict[str, Any]:
    """The fields of a `DataRecord` that say how the model's outputs are read."""
    if isinstance(head.task, RawOutputs):
        return {"scores": "logits", "raw_outputs": head.task.to_json()}
    if isinstance(head, ClassHead):
        return {"scores": head.scores, "costs": head.costs}
    if isinstance(head, NumberHead) and head.outputs != Outputs():
        return {"scores": "logits", "outputs": asdict(head.outputs)}
    return {"scores": "logits"}


@dataclass
class Recorder(Observer):
    """The observer that writes a run's journal and checkpoints. It tells `watcher` the progress."""

    folder: RunFolder
    journal: Journal
    losses: LossLog
    watcher: Observer
    stop: StopRequest

    def stepped(self, step: int, loss: float) -> None:
        self.losses.append(step, loss)

    def logged(self, step: int, metrics: Mapping[str, float]) -> None:
        self.journal.append(step, metrics)
        self.watcher.logged(step, metrics)

    def progressed(self, step: int, loss: float) -> None:
        self.losses.flush()
        self.journal.flush()
        self.watcher.progressed(step, loss)

    def checkpointed(self, name: str, checkpoint: Checkpoint) -> None:
        # No checkpoint may be ahead of the journal, or a resume would leave a gap in it.
        self.losses.flush()
        self.journal.flush(to_disk=True)
        backup = self.folder.checkpoint("previous") if name == "last" else None
        checkpoint.write(self.folder.checkpoint(name), backup)

    def evaluated(self, details: dict[str, Any], samples: str) -> None:
        if samples:
            write_atomically(self.folder.path / "samples.txt", samples)
        if details:
            self.folder.write_evaluation(details)

    def should_stop(self) -> bool:
        return bool(self.stop.number)


@contextmanager
def profiled(folder: RunFolder) -> Iterator[None]:
    """Profile the block, and write the slowest functions to profile.txt."""
    with cProfile.Profile() as profile:
        yield
    table = io.StringIO()
    pstats.Stats(profile, stream=table).strip_dirs().sort_stats("tottime").print_stats(_ROWS)
    write_atomically(folder.path / "profile.txt", table.getvalue().strip("\n") + "\n")
