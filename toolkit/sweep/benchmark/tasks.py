"""The tasks of a benchmark, each as the overrides of an ordinary comparison."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from toolkit.config.compose import Composer
from toolkit.config.overrides import Override
from toolkit.errors import UserError, suggest
from toolkit.runner.resolve import Resolver
from toolkit.runner.resume import LENGTH_KEYS
from toolkit.settings import Config, dotted, seconds_of, spelled
from toolkit.sweep.compare.design import candidate_lists
from toolkit.sweep.compare.splits import are_different
from toolkit.sweep.override_lines import key_of, merged_lines
from toolkit.sweep.request import Request, combinations
from toolkit.sweep.trials import TrialFactory

Tasks: TypeAlias = dict[str, list[str]]
"""The overrides of each task's comparison, by the task's name."""

DATA_KEYS = ("data", "data.path", "data.target", "data._target_", "experiment")
"""A comma list for one of these is a list of tasks, if its values are different data sets."""


def tasks_of(lines: Sequence[str], resolver: Resolver) -> Tasks:
    """The tasks that the overrides of a comparison ask for. A plain comparison has none."""
    request = Request.read("compare", lines, resolver.composer)
    listed = _listed(request, lines, resolver.composer)
    axes = [] if listed else _data_axes(request, resolver)
    if listed and (double := next((x for x in request.varied if x[0].key in DATA_KEYS), None)):
        raise UserError(
            "cannot be a list beside study.tasks. Put it into the tasks.", double[0].key
        )
    if not (listed or axes):
        return {}
    for chosen in combinations(axes) if axes else ():
        listed[" ".join(str(each.value) for each in chosen)] = [each.text for each in chosen]
    own_keys = {axis[0].key for axis in axes}
    common = [x for x in lines if key_of(x) not in own_keys and not is_task_list(x)]
    # An experiment's candidates count as if the command had held them, so no task has others.
    common = merged_lines(common, candidate_lists(common, resolver.composer))
    last = ["study.tasks=null", *budget_share(request.study.budget, len(listed))]
    return {name: merged_lines(_combined(common, own), last) for name, own in listed.items()}


def is_task_list(line: str) -> bool:
    return Override(key_of(line), None, line).is_under("study.tasks")


def budget_share(budget: float | str | None, count: int) -> list[str]:
    """The override that gives each of so many tasks an equal share of a budget, if there is one."""
    if budget is None:
        return []
    return [f"study.budget={max(round(seconds_of(budget, 'study.budget') / count), 1)}s"]


@contextmanager
def in_task(name: str) -> Iterator[None]:
    """Add the task's name to any `UserError` that is raised in the block."""
    try:
        yield
    except UserError as error:
        error.key, error.problem = "", f"in the task {name}: {error}"
        raise


def _listed(request: Request, lines: Sequence[str], composer: Composer) -> Tasks:
    """The own overrides of each task in `study.tasks`."""
    given = request.study.tasks
    if given is None:
        return {}
    if isinstance(given, dict):
        tasks = {name: _overrides(own) for name, own in given.items() if own is not None}
    else:
        # A list may also pick from the tasks that the experiment defines.
        others = [line for line in lines if not is_task_list(line)]
        defined = Request.read("compare", others, composer).study.tasks
        known = {k: x for k, x in defined.items() if x} if isinstance(defined, dict) else {}
        tasks = {name: _named(name, known, composer) for name in given}
    if not tasks:
        raise UserError("has no task. Name at least one, or set it to null.", "study.tasks")
    return tasks


def _named(name: str, defined: Mapping[str, Config], composer: Composer) -> list[str]:
    if name in defined:
        return _overrides(defined[name])
    for group in ("experiment", "data"):
        if composer.has_option(group, name):
            return [f"{group}={_written(name)}"]
    options = [*defined, *composer.options("experiment"), *composer.options("data")]
    raise UserError(f"there is no experiment '{name}'. {suggest(name, options)}", "study.tasks")


def _overrides(settings: Config) -> list[str]:
    return [f"{key}={_written(value)}" for key, value in dotted(settings).items()]


def _written(value: Any) -> str:
    """A value as an override takes it. Text that could be read as a list is quoted."""
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if not isinstance(value, str) or re.fullmatch(r"[\w./-]+", value, re.ASCII):
        return spelled(value)
    return f'"{value}"' if "'" in value else f"'{value}'"


def _data_axes(request: Request, resolver: Resolver) -> list[list[Override]]:
    """The comma lists whose values are different data sets."""
    factory, axes = TrialFactory(resolver), []
    for axis in (x for x in request.varied if x[0].key in DATA_KEYS):
        rest = [each[0] for each in request.axes if each is not axis]
        resolved = (factory.resolve([*rest, each]) for each in axis)
        sourced = ((found.spec.data, data) for found, data in resolved)
        first = next(sourced)
        axes += [axis] if any(are_different(first, other) for other in sourced) else []
    return axes


def _combined(common: Sequence[str], own: Sequence[str]) -> list[str]:
    """A task's overrides, merged with the command's. Those win, except in choosing the data.

    The task's experiment is laid over the study's.
    """
    both = [x.partition("=")[2] for x in (*common, *own) if key_of(x) == "experiment"]
    layered = [f"experiment=[{','.join(x.strip('[]') for x in both)}]"] if len(both) > 1 else []
    if any(key_of(x) in LENGTH_KEYS and not x.endswith("=null") for x in common):
        own = [x for x in own if key_of(x) not in LENGTH_KEYS]
    return merged_lines(own, common, [x for x in own if key_of(x) in DATA_KEYS], layered)
