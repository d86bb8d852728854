"""What is settled before a sweep or a study starts, and the record that is made of it."""

import shlex
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from toolkit.config.schema import StudySettings
from toolkit.data import Dataset
from toolkit.errors import redacted
from toolkit.runner.recorder import tracking_fields
from toolkit.runner.run_names import sweep_name
from toolkit.storage import SweepRecord, Trial
from toolkit.storage.sweep_records import ComparisonDesign
from toolkit.sweep.request import Request
from toolkit.sweep.trials import TrialFactory

_COMMANDS = {"sweep": "-m", "tune": "tune", "compare": "compare"}


@dataclass(frozen=True)
class Design:
    """The plan of a sweep, with the `trials` known at the start. See `SweepRecord` for the rest."""

    trials: list[Trial]
    expected: int
    metric: str
    study: StudySettings
    fixed: list[str] = field(default_factory=list)
    candidates: dict[str, list[str]] = field(default_factory=dict)
    spaces: dict[str, dict[str, Any]] = field(default_factory=dict)
    repeats: list[list[str]] = field(default_factory=list)
    asked: int = 0
    comparison: ComparisonDesign | None = None
    data: Dataset | None = None
    """The data of the first trial, if that is divided otherwise than the config alone says."""


def sweep_record(
    request: Request, lines: Sequence[str], design: Design, factory: TrialFactory, **rest: Any
) -> SweepRecord:
    """The record of a new sweep. `rest` has its provenance, its workers and its threads."""
    spec, composer = factory.first.spec, factory.resolver.composer
    data = design.data or factory.data
    lines = [redacted(line) for line in lines]
    study = replace(
        design.study, space=None, candidates=None, tasks=None, baselines=request.study.baselines
    )
    settled = vars(replace(design, fixed=[*map(redacted, design.fixed)], study=study))
    return SweepRecord(
        id=uuid.uuid4().hex,
        kind=request.kind,
        name=_shared_name(spec.tracking.name, design.trials) or sweep_name(request.kind, lines),
        command=command_line(request.kind, lines, composer.config_dir, composer.primary),
        overrides=lines,
        directory=str(Path.cwd()),
        config_dir=composer.config_dir,
        experiment=spec.tracking.experiment,
        started=time.time(),
        data_rules=spec.data_rules,
        backend="cupy" if factory.gpus else "numpy",
        gpu_chosen=factory.gpus != {None} if factory.gpus else None,
        examples={name: len(getattr(data, name)) for name in ("train", "val", "test")},
        data_notes=[data.task.describe(), *data.notes],
        direction=factory.directions[design.metric],
        directions=factory.directions,
        one_task=len(factory.tasks) == 1,
        sweep=request.sweep,
        wave=max(2, rest["workers"]),
        **{key: value for key, value in settled.items() if key not in ("trials", "data")},
        **tracking_fields(spec),
        **rest,
    )


def _shared_name(name: str | None, trials: Sequence[Trial]) -> str | None:
    """The first trial's `tracking.name`, unless each trial has its own, as from `${seed}`."""
    others = (each.config["tracking"].get("name") for each in (*trials[1:2], *trials[-1:]))
    return name if name and all(each == name for each in others) else None


def command_line(kind: str, lines: Sequence[str], config_dir: str | None, primary: str) -> str:
    """The command that repeats a sweep, in a folder of its own."""
    words = [line for line in lines if not line.startswith("hydra.sweep.dir")]
    words += ["--config-dir", config_dir] if config_dir else []
    words += ["--config-name", primary] if primary != "toolkit" else []
    return shlex.join(["toolkit", _COMMANDS[kind], *words])
