"""A new sweep or study: designed and validated in memory, and then written to its folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolkit.backend.cuda.runtime import gpus, require_gpu
from toolkit.build.parts import NO_BASELINES
from toolkit.config.hydra_keys.launcher import Launcher
from toolkit.config.hydra_keys.modes import require_shared
from toolkit.config.hydra_keys.rules import SUBDIR, SWEEP_DIR
from toolkit.config.hydra_keys.settings import MultirunSettings
from toolkit.config.trust import names_own_code, targets_in
from toolkit.errors import UserError, under
from toolkit.settings import conform
from toolkit.storage import (
    SweepFolder,
    SweepRecord,
    SweepState,
    claim_folder,
)
from toolkit.storage.provenance import save_sources
from toolkit.sweep.compare.design import design_comparison
from toolkit.sweep.design import Design, sweep_record
from toolkit.sweep.grid import design_grid
from toolkit.sweep.numbering import numbered
from toolkit.sweep.request import Request
from toolkit.sweep.trials import TrialFactory, with_baselines, with_threads
from toolkit.sweep.tune import design_tuning
from toolkit.system.memory import require_room

_DESIGNERS = {"sweep": design_grid, "tune": design_tuning, "compare": design_comparison}
# Less than any worker takes for itself, even one that shares its data and kernels by a fork.
_WORKER_BYTES = 8 << 20


@dataclass(frozen=True)
class PlannedSweep:
    """A sweep whose known trials are all valid. `lines` are the overrides of its command."""

    request: Request
    lines: Sequence[str]
    design: Design
    factory: TrialFactory
    hydra: MultirunSettings
    workers: int
    threads: int | None

    @classmethod
    def of(
        cls,
        request: Request,
        lines: Sequence[str],
        factory: TrialFactory,
        launcher: Launcher,
        hydra: MultirunSettings | None = None,
    ) -> "PlannedSweep":
        """The plan for a request. A task that is added to a benchmark gets its `hydra`."""
        design = _DESIGNERS[request.kind](request, factory)
        require_shared(request.draft, factory.drafts.values())
        hydra = hydra or _multirun_settings(request, factory, launcher)
        design = replace(design, trials=numbered(design.trials, factory, hydra.subdir))
        request = _with_usual_baselines(request, factory)
        machine = _share_machine(request, design, factory, launcher)
        return cls(request, lines, design, factory, hydra, *machine)

    def claim_folder(self) -> SweepFolder:
        """Make the folder that `hydra.sweep.dir` names."""
        request, resolver = self.request, self.factory.resolver
        defaults = resolver.defaults(self.factory.first.used)
        draft = resolver.composer.draft([*request.fixed, *request.controls], defaults)
        draft = draft.with_hydra({"sweep": {"dir": request.draft.given.get(SWEEP_DIR)}})
        return SweepFolder(claim_folder(draft.folder(SWEEP_DIR), SWEEP_DIR))

    def store(self, folder: SweepFolder, **fields: Any) -> SweepRecord:
        """Write the sweep into a held folder, with other values for some `fields` of its record."""
        request, design = self.request, self.design
        own = targets_in([each.config for each in design.trials if names_own_code(each.yaml)])
        rest = vars(save_sources(own, folder.code)) | {
            "workers": self.workers,
            "threads": self.threads,
            "hydra": None if self.hydra == MultirunSettings() else self.hydra,
        }
        trials = with_threads(design.trials, self.threads)
        folder.write_trials(
            with_baselines(trials, [], request.kind) if request.study.baselines else trials, 0
        )
        folder.write(SweepState(status="running"))
        record = replace(sweep_record(request, self.lines, design, self.factory, **rest), **fields)
        folder.write(record)
        return record


def _multirun_settings(
    request: Request, factory: TrialFactory, launcher: Launcher
) -> MultirunSettings:
    subdir = conform(request.draft.given.get(SUBDIR), str | None, SUBDIR)
    if subdir == "":
        raise UserError("is empty. Give each trial a folder, as with ${hydra.job.num}.", SUBDIR)
    return MultirunSettings(subdir, factory.first.spec.hydra.callbacks, launcher.overrides())


def _with_usual_baselines(request: Request, factory: TrialFactory) -> Request:
    """The request with `study.baselines` settled: by default, a study of a table has them."""
    wanted, first = request.study.baselines, factory.first.spec
    are_possible = factory.tasks <= {"classification", "regression"}
    if wanted is None:
        is_table = first.choices["data"] == "table" and are_possible
        wanted = request.kind != "sweep" and (is_table or first.trainer.baselines)
    elif wanted and not are_possible:
        raise UserError(NO_BASELINES, "study.baselines")
    return replace(request, study=replace(request.study, baselines=wanted))


def _share_machine(
    request: Request, design: Design, factory: TrialFactory, launcher: Launcher
) -> tuple[int, int | None]:
    """The number of workers, and the threads of each trial. A Slurm job uses its own cores."""
    devices = []
    if factory.gpus and not launcher.is_slurm:
        with under("backend"):
            require_gpu(max(each or 0 for each in factory.gpus))
        devices = worker_gpus(chosen=factory.gpus != {None})
    workers, threads = factory.share_cores(design.expected, request.sweep.workers or len(devices))
    if launcher.is_basic:
        require_room(workers * _WORKER_BYTES, f"{workers:,} workers", "Lower it.", "sweep.workers")
    return workers, threads and (launcher.cores_of_a_job if launcher.is_slurm else threads)


def worker_gpus(chosen: bool) -> list[str]:
    """The `CUDA_VISIBLE_DEVICES` for workers in turn: one GPU, or all if trials have `chosen`."""
    return [",".join(gpus())] if chosen else gpus()
