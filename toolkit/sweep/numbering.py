"""Numbering trials: the settings that follow `${hydra:job.num}`, and each trial's folder."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from toolkit.config.hydra_keys.rules import NUMBER, SUBDIR
from toolkit.config.overrides import Override, parse
from toolkit.errors import UserError, shortened
from toolkit.storage import Trial
from toolkit.storage.folders import subdir_fault
from toolkit.sweep.trials import TrialFactory

_FIX = "Add ${hydra.job.num} to it, or what else sets them apart."


def overrides_at(trial: Trial, number: int) -> list[Override]:
    """The overrides that the trial would have with this number. Its identity uses number 0."""
    return [parse(f"{NUMBER}={number}" if _is_number(x) else x) for x in trial.overrides]


def needs_numbering(trials: Iterable[Trial], subdir: str | None) -> bool:
    """Whether `numbered` would change more than the trials' numbers."""
    return bool(subdir) or any(map(_follows_number, trials))


def numbered(
    trials: Sequence[Trial],
    factory: TrialFactory,
    subdir: str | None,
    earlier: Sequence[Trial] = (),
    warn: Callable[[str], None] | None = None,
) -> list[Trial]:
    """The trials, numbered after the `earlier` ones, and with their folders.

    An invalid folder is refused. With `warn`, for a study that is under way, another is chosen.
    """
    folders, done = _Folders(earlier), []
    for number, made in enumerate(trials, len(earlier)):
        trial = _remade(made, number, factory) if _follows_number(made) else made
        trial = replace(trial, number=number)
        if subdir:
            name = _name_of(trial, subdir, factory)
            if fault := folders.fault_of(name):
                problem = f"trial {number} cannot have the folder '{shortened(name, 100)}': {fault}"
                if warn is None:
                    raise UserError(problem, SUBDIR)
                name = folders.free_name(name, number)
                warn(f"{SUBDIR}: {problem} It gets '{name}'.")
            trial = replace(trial, subdir=None if name == str(number) else name)
            folders.add(trial)
        done.append(trial)
    return done


class _Folders:
    """The folders that a sweep's trials have so far, and those that lie above them."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        self._own: dict[PurePosixPath, int] = {}
        self._above: dict[PurePosixPath, int] = {}
        for trial in trials:
            self.add(trial)

    def add(self, trial: Trial) -> None:
        self._own[path := PurePosixPath(trial.subdir or str(trial.number))] = trial.number
        self._above |= dict.fromkeys(path.parents, trial.number)

    def fault_of(self, name: str) -> str:
        """Why no further trial can have this folder, or nothing if one can."""
        if fault := subdir_fault(name):
            return f"{fault}. Change it, or hydra.job.config.override_dirname.exclude_keys."
        path = PurePosixPath(name)
        if path in self._own:
            return f"trial {self._own[path]} has it too. {_FIX}"
        others = [self._above.get(path), *map(self._own.get, path.parents)]
        other = next((each for each in others if each is not None), None)
        return "" if other is None else f"it and trial {other}'s would lie in each other. {_FIX}"

    def free_name(self, name: str, number: int) -> str:
        plain = (f"{number}{'_' * count}" for count in itertools.count())
        options = itertools.chain([f"{name}_{number}"], plain)
        return next(each for each in options if not self.fault_of(each))


def _is_number(line: str) -> bool:
    return line.startswith(f"{NUMBER}=")


def _follows_number(trial: Trial) -> bool:
    return any(map(_is_number, trial.overrides))


def _remade(trial: Trial, number: int, factory: TrialFactory) -> Trial:
    """The trial as it resolves with its own number. Its place in the sweep stays as it is."""
    again = factory.make(overrides_at(trial, number), trial.stage, ())
    again = again.changed("trainer", thresholds=trial.config["trainer"]["thresholds"])
    resolved = ("overrides", "yaml", "data_digest", "monitor", "loss_digest", "lr")
    return replace(trial, **{name: getattr(again, name) for name in resolved})


def _name_of(trial: Trial, subdir: str, factory: TrialFactory) -> str:
    factory.require_trusted(subdir)
    resolver, overrides = factory.resolver, [*map(parse, trial.overrides)]
    draft = resolver.composer.draft(overrides, resolver.defaults(overrides))
    draft = draft.with_hydra({"job": {"num": trial.number}, "sweep": {"subdir": subdir}})
    return str(PurePosixPath(draft.value_of(SUBDIR)))
