"""Making trials: each is resolved once, and stored with its whole config."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from toolkit.backend.threads import usable_cores
from toolkit.config.draft import Draft, HydraFiles
from toolkit.config.hydra_keys.modes import trial_lines
from toolkit.config.overrides import Override
from toolkit.config.trust import untrusted_error
from toolkit.data import Dataset
from toolkit.data.array_tasks import RawOutputs
from toolkit.data.tasks import Direction
from toolkit.errors import UnusedKeyError, UserError, redacted
from toolkit.runner.resolve import Resolution, Resolver
from toolkit.scoring.calibration import NORMAL_LEVELS
from toolkit.storage import Trial, checksum, to_yaml
from toolkit.sweep.request import REPLICATES
from toolkit.sweep.search.space import Point

# Any resolver but `hydra`, `now` and `calc`, or one whose name is itself an interpolation.
_RESOLVER = re.compile(r"\$\{(?!hydra:|now:|calc:)[^:}]*[:$]")
_NUMBER = re.compile(r"\$\{hydra[:.]job\.num\}")


def _levels(trial: Trial) -> str:
    loss = trial.config["loss"]
    return str(loss.get("quantiles") or ("gaussian_nll" in loss["_target_"] and [*NORMAL_LEVELS]))


RELATIVE_METRICS: dict[str, tuple[str, Callable[[Trial], str]]] = {
    "loss": ("losses", lambda trial: trial.loss_digest),
    "cost": ("costs", lambda trial: str(trial.config["trainer"]["costs"])),
    "pinball": ("quantiles", _levels),
}
"""The metrics that depend on a trial's settings: a word for those, and a function to get them."""


class TrialFactory:
    """Makes a sweep's trials, and gathers their tasks, metrics, GPUs, threads and warnings."""

    first: Resolution
    """The first trial that was resolved, which stands for the others. `data` is its data."""
    data: Dataset

    def __init__(
        self, resolver: Resolver, trusted: bool = True, shared: Collection[str] = ()
    ) -> None:
        """`shared` are the keys of overrides that may be meant for other tasks of a benchmark."""
        self.resolver, self._trusted, self._shared = resolver, trusted, shared
        self.directions: dict[str, Direction] = {"train/loss": "min", "val/loss": "min"}
        self.warnings: dict[str, None] = {}
        self.tasks: set[str] = set()
        self.gpus: set[int | None] = set()
        """The GPUs that trials ask for. None is whichever is free."""
        self.unused: dict[str, UnusedKeyError] = {}
        self.drafts: dict[HydraFiles, Draft] = {}
        """A trial's draft for each set of files that trials were composed from."""
        self._used: set[str] = set()
        self._chosen_threads: set[int] = set()
        self._automatic_threads = 0

    def resolve(self, overrides: Sequence[Override]) -> tuple[Resolution, Dataset]:
        """Resolve one trial, and note its task, its warnings and its needs. Its data comes too."""
        if not self._trusted:
            require_no_interpolation(str(each.value) for each in overrides)
        found = self.resolver.resolve_trial(overrides)
        data, backend = self.resolver.inputs.load(found.spec).data, found.spec.backend
        if not self.tasks:
            self.first, self.data = found, data
        self.directions |= {f"val/{name}": way for name, way in found.spec.directions.items()}
        # Each split of the same data has the same warnings, with other counts.
        heard = {_without_numbers(each) for each in self.warnings}
        self.warnings |= {x: None for x in found.spec.warnings if _without_numbers(x) not in heard}
        is_scored = data.task.metrics.keys() <= found.spec.directions.keys()
        self.tasks.add(data.task.name if is_scored else RawOutputs.name)
        self._used |= {each.key for each in found.used}
        self.unused |= found.unused
        self.drafts.setdefault(found.draft.files, found.draft)
        if backend.name == "cupy":
            is_chosen = backend.device or "backend.device" in self._used
            self.gpus.add(backend.device if is_chosen else None)
        if found.draft.config["backend"].get("threads"):
            self._chosen_threads.add(backend.threads or 1)
        else:
            self._automatic_threads = max(self._automatic_threads, backend.threads or 1)
        return found, data

    def make(
        self,
        overrides: Sequence[Override],
        stage: str,
        varying: Collection[str],
        candidate: str | None = None,
        point: Point | None = None,
    ) -> Trial:
        """A trial, without its number yet. `varying` are the keys that set trials apart."""
        (spec, draft, used, unused), data = self.resolve(overrides)
        own, identity = [each for each in used if each.key in varying], spec.identity
        if draft.follows_number:  # With the number 0, such a setting may happen to equal another.
            identity += str([each.text for each in used if "job.num" in str(each.value)])
        if stage == "tune":
            spec = replace(spec, trainer=replace(spec.trainer, score_test=False))
        transform = getattr(data.task, "transform", "") or ""
        return Trial(
            number=-1,
            stage=stage,
            overrides=[*(redacted(each.text) for each in used), *trial_lines(draft)],
            yaml=to_yaml(spec.to_config()),
            identity=checksum([stage, candidate, identity])[:24],
            data_digest=data.digest,
            monitor=str(spec.trainer.monitor),
            loss_digest=checksum(to_yaml(spec.loss) + transform)[:8],
            lr=spec.optimizer["lr"],
            setting=" ".join(redacted(each.text) for each in own if each.key not in REPLICATES),
            repeat=" ".join(each.text for each in own if each.key in REPLICATES),
            candidate=candidate or "",
            point={key: x for key, x in (point or {}).items() if key not in unused},
        )

    def require_trusted(self, subdir: str) -> None:
        """Refuse an untrusted study's `hydra.sweep.subdir` if it could read the environment."""
        if not self._trusted and _RESOLVER.search(subdir):
            raise untrusted_error("has a resolver in hydra.sweep.subdir")

    @property
    def never_used(self) -> set[str]:
        """The keys of the overrides that no trial has used."""
        return self.unused.keys() - self._used

    def require_used(self, optional: Iterable[str] = ()) -> None:
        """Refuse an override that no trial has used, unless its key is `optional`."""
        keys = self.never_used - {*optional, *self._shared}
        self.resolver.refuse_unused([self.unused[key] for key in sorted(keys)], self.first.used)

    def task_metric(self, trials: Sequence[Trial]) -> str | None:
        """The metric to rank by if the trials' monitors are not comparable, with a warning."""
        monitors = {each.monitor.partition("/")[2] for each in trials}
        for name, (what, meaning) in RELATIVE_METRICS.items():
            if name in monitors and len(set(map(meaning, trials))) > 1:
                metric = next((x for x in self.directions if not x.endswith("/loss")), None)
                if metric is None:
                    raise UserError(
                        f"different {what} cannot be compared by their values, and these runs "
                        "have no other metric. Add one of your own to trainer.metrics."
                    )
                warning = f"different {what} cannot be compared by their values, so this goes by"
                self.warnings[f"{warning} {metric}."] = None
                return metric
        return None

    def share_cores(self, trials: int, wanted: int | None) -> tuple[int, int | None]:
        """The number of workers, and the threads of every trial unless the user has set them."""
        cores = usable_cores()
        workers = min(trials, wanted or max(1, cores // max(self._chosen_threads, default=1)))
        if self._chosen_threads:
            return workers, None
        return workers, max(1, min(self._automatic_threads, cores // workers))


def _without_numbers(text: str) -> str:
    return re.sub(r"\b\d[\d,.]*", "", text)


def require_no_interpolation(texts: Iterable[str]) -> None:
    """Refuse the interpolations of an untrusted study, since they can read the environment."""
    if any("${" in _NUMBER.sub("", text) for text in texts):
        raise UserError(
            "this study's overrides hold interpolations. If you trust it, add --trust-code."
        )


def with_threads(trials: Sequence[Trial], threads: int | None) -> list[Trial]:
    return [trial.changed("backend", threads=threads) if threads else trial for trial in trials]


def with_baselines(trials: Sequence[Trial], earlier: Sequence[Trial], kind: str) -> list[Trial]:
    """The trials, with baselines on for the first of each split that no `earlier` trial has.

    In a comparison that is a confirming trial, since those alone see the test rows.
    """

    def split(trial: Trial) -> tuple[str, ...]:
        return trial.stage, *split_of(trial), *[trial.data_digest] * (kind == "sweep")

    seen, marked = set(map(split, earlier)), []
    for trial in trials:
        is_first = split(trial) not in seen and (kind != "compare" or trial.stage == "confirm")
        seen.add(split(trial))
        is_changed = is_first != trial.config["trainer"]["baselines"] and (
            is_first or kind != "sweep"
        )
        marked.append(trial.changed("trainer", baselines=is_first) if is_changed else trial)
    return marked


def split_of(trial: Trial) -> tuple[str, ...]:
    """The overrides that choose a trial's data split, such as its fold."""
    return tuple(word for word in trial.repeat.split() if not word.startswith("seed="))


def distinct(trials: Iterable[Trial]) -> list[Trial]:
    """The trials without duplicates, which differ only in settings that they do not use."""
    found: dict[str, Trial] = {}
    for trial in trials:
        found.setdefault(trial.identity, trial)
    return list(found.values())
