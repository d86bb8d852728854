"""The command line of a sweep or a study, sorted into what is fixed and what varies."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolkit.config.components import read_section
from toolkit.config.compose import Composer
from toolkit.config.draft import Draft
from toolkit.config.hydra_keys.modes import require_sweep
from toolkit.config.hydra_keys.rules import CONTROL_KEYS, SWEEP_DIR
from toolkit.config.overrides import MAX_TRIALS, Override, is_hydras, parse, parse_sweep
from toolkit.config.schema import StudySettings, SweepSettings
from toolkit.errors import UserError, under
from toolkit.settings import dotted, spelled
from toolkit.sweep.compare.metrics import TO_TARGET
from toolkit.sweep.override_lines import key_and_text
from toolkit.sweep.search.space import Choice, Interval, Space, as_interval

REPLICATES = ("seed", "data.fold", "data.split_seed", "data.test_folds", "data.test_fold")
"""Trials that differ only in these repeat one setting, and are averaged."""

JUDGING = ("study.metric", "study.margin", "study.confidence", "study.baseline")
"""A finished comparison can be judged again with other values for these."""

_SEARCH = ("trials", "space", "search_seed", "tuning_seeds", "target_score")
_USED_BY = {
    "sweep": ("target_score",),
    "tune": (*_SEARCH, "sampler", "prune"),
    "compare": (
        *_SEARCH,
        "candidates",
        "seeds",
        "margin",
        "confidence",
        "splits",
        "budget",
        "tasks",
        "baseline",
    ),
}
_CONTROLS = ("sweep", "study", *CONTROL_KEYS)


@dataclass(frozen=True)
class Request:
    """What a sweep was asked to do.

    `axes` has each override's alternatives. `controls` are for the sweep, and for no trial.
    `draft` is the config with those, and with the first alternative of each axis.
    """

    kind: str
    axes: list[list[Override]]
    intervals: dict[str, Interval]
    controls: list[Override]
    sweep: SweepSettings
    study: StudySettings
    draft: Draft

    @classmethod
    def read(cls, kind: str, lines: Sequence[str], composer: Composer) -> "Request":
        axes: dict[str, list[Override]] = {}
        intervals, controls = {}, []
        for line in lines:
            key, text = key_and_text(line)
            if key.startswith("study.space."):
                controls.append(Override(key, text, line))
            elif not is_hydras(key) and (interval := as_interval(key, text)):
                if kind == "sweep":
                    raise UserError(
                        f"a grid needs separate values. To search {text}, use toolkit tune.", key
                    )
                intervals[key] = interval
            elif (axis := parse_sweep(line, composer))[0].is_under(*_CONTROLS):
                controls.append(_control(kind, axis))
            elif axis[0].is_hydras:
                axes[axis[0].key] = [_control(kind, axis)]
            else:
                axes[axis[0].key] = list({each.text: each for each in axis}.values())
        draft = composer.draft([*(axis[0] for axis in axes.values()), *controls])
        require_sweep(draft)
        if SWEEP_DIR in draft.references:
            axes |= {each.key: [each] for each in controls if each.key == SWEEP_DIR}
        config = draft.resolved()
        sweep = read_section(SweepSettings, config, "sweep")
        study = read_section(StudySettings, {"study": _with_dotted_keys(config["study"])}, "study")
        if study.metric in TO_TARGET and kind != "compare":
            raise UserError(f"{study.metric} is for toolkit compare.", "study.metric")
        if study.metric and study.metric not in TO_TARGET:
            monitor = parse(f"trainer.monitor=val/{study.metric.rpartition('/')[2]}")
            if axes.setdefault(monitor.key, [monitor]) != [monitor]:
                raise UserError(
                    "also picks the checkpoints. Leave trainer.monitor out.", "study.metric"
                )
        return cls(kind, list(axes.values()), intervals, controls, sweep, study, draft)

    @property
    def fixed(self) -> list[Override]:
        return [axis[0] for axis in self.axes if len(axis) == 1]

    @property
    def fixed_lines(self) -> list[str]:
        return [each.text for each in self.fixed]

    @property
    def varied(self) -> list[list[Override]]:
        return [axis for axis in self.axes if len(axis) > 1 and axis[0].key not in REPLICATES]

    @property
    def repeated(self) -> list[list[Override]]:
        return [axis for axis in self.axes if len(axis) > 1 and axis[0].key in REPLICATES]

    def with_axis(self, *lines: str) -> "Request":
        axis = [parse(line) for line in lines]
        return replace(self, axes=[*(x for x in self.axes if x[0].key != axis[0].key), axis])


def _control(kind: str, axis: list[Override]) -> Override:
    key = axis[0].key
    if len(axis) > 1:
        raise UserError("cannot be swept. Give it one value, in quotes if it holds a comma.", key)
    name = key.removeprefix("study.").partition(".")[0]
    users = [each for each, names in _USED_BY.items() if name in names]
    if key.startswith("study.") and users and kind not in users:
        raise UserError(f"is for toolkit {' and toolkit '.join(users)}.", key)
    return axis[0]


def _with_dotted_keys(study: Any) -> Any:
    """The section with dotted keys in its space and its candidates, which may also be nested."""
    if not isinstance(study, dict):
        return study
    nested = (name for name in ("space", "candidates") if isinstance(study.get(name), dict))
    return study | {name: dotted(study[name]) for name in nested}


def read_space(
    entries: Mapping[str, Any], section: str, composer: Composer, prefix: str = ""
) -> Space:
    """A space from a config file: intervals and ranges in Hydra's words, and lists of choices."""
    space: Space = {}
    for name, entry in entries.items():
        key = f"{prefix}{name}"
        text = ",".join(map(spelled, entry)) if isinstance(entry, list) else spelled(entry)
        if entry is not None and text != "null":
            with under(section):
                interval = as_interval(name, text)
                space[key] = interval or choice_of(parse_sweep(f"{key}={text}", composer))
    return space


def choice_of(axis: Sequence[Override]) -> Choice:
    return Choice(tuple(each.text.partition("=")[2] for each in axis))


def combinations(axes: Sequence[Sequence[Override]]) -> Iterator[tuple[Override, ...]]:
    require_size(math.prod(map(len, axes)), "this grid")
    return itertools.product(*axes)


def require_size(size: int, what: str, key: str = "") -> None:
    if size > MAX_TRIALS:
        raise UserError(
            f"{what} has {size:,} trials, and the limit is {MAX_TRIALS:,}. Make it smaller.",
            key,
        )
