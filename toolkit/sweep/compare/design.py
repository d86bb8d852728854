"""Designing a comparison: its candidates, their search spaces, its splits and first trials."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.errors import UserError
from toolkit.settings import dotted, spelled
from toolkit.storage import SweepRecord, Trial
from toolkit.storage.sweep_records import ComparisonDesign
from toolkit.sweep.compare.analysis.standings import candidate_named
from toolkit.sweep.compare.fairness import fairness_warnings
from toolkit.sweep.compare.metrics import TO_TARGET, is_counted
from toolkit.sweep.compare.plan import Job, Plan
from toolkit.sweep.compare.procedure import expected_jobs, opening_jobs
from toolkit.sweep.compare.splits import outer_splits, require_one_data_set
from toolkit.sweep.design import Design
from toolkit.sweep.request import Request, choice_of, combinations, require_size
from toolkit.sweep.search.points import StudyTrials, given_space, on_one_metric, texts, usual_space
from toolkit.sweep.search.space import Interval, Point, Space, space_from_json, space_to_json
from toolkit.sweep.trials import TrialFactory, distinct

MAX_CANDIDATES = 30
# With these searched, one setting's loss says nothing of another's.
_CHANGE_THE_LOSS = ("loss", "data", "trainer.sampling", "trainer.costs", "trainer.calibrate")


def design_comparison(request: Request, factory: TrialFactory) -> Design:
    """Settle a comparison, and make the trials that it begins with."""
    design = settle_comparison(request, factory)
    plan, maker = plan_of(design), StudyTrials(factory, design.fixed)
    trials = distinct(x for job in opening_jobs(plan) for x in trials_of(job, design, maker))
    _require_used(request, factory)
    data = factory.resolve([*map(parse, trials[0].overrides)])[1]
    return replace(design, trials=trials, data=data)


def settle_comparison(request: Request, factory: TrialFactory) -> Design:
    """The design of a comparison, without its trials."""
    request = with_candidates(request)
    candidates, spaces, samples = _candidates(request, factory)
    request, metric = on_one_metric(request, factory, samples)
    maker = StudyTrials(factory, request.fixed_lines)
    plain = {name: maker.at("tune", {}, [()], own)[0] for name, own in candidates.items()}
    first = next(iter(candidates.values()))
    comparison = ComparisonDesign(
        *outer_splits(request, factory, first),
        seed=samples[0].config["seed"],
        signal=_signal(metric, spaces.values()),
        defaults={name: _defaults(spaces[name], trial) for name, trial in plain.items()},
    )
    stored = {name: space_to_json(space) for name, space in spaces.items()}
    folds = [texts(each) for each in combinations(request.repeated)]
    study = replace(request.study, metric=_study_metric(request.study.metric, plain.values()))
    study = replace(study, baseline=study.baseline and candidate_named(study.baseline, candidates))
    design = Design([], 0, metric, study, maker.fixed, candidates, stored, folds, 0, comparison)
    return replace(design, expected=expected_trials(design))


def plan_of(design: Design | SweepRecord) -> Plan:
    assert design.comparison
    spaces = {name: space_from_json(space) for name, space in design.spaces.items()}
    return Plan(design.study, design.comparison, spaces)


def expected_trials(design: Design | SweepRecord) -> int:
    """The number of trials that the settings call for. It refuses too many."""
    require_size(design.study.seeds, "each candidate", "study.seeds")
    require_size(count := expected_jobs(plan_of(design)) * len(design.repeats), "this study")
    return count


def repeats_of(job: Job, design: Design | SweepRecord) -> list[list[str]]:
    """The overrides of each run of a job: there is one for each fold that the user has listed."""
    assert design.comparison
    split = Plan(design.study, design.comparison, {}).split_overrides(job.split)
    return [[*split, *fold, f"seed={job.seed}"] for fold in design.repeats]


def trials_of(job: Job, design: Design | SweepRecord, maker: StudyTrials) -> list[Trial]:
    made = maker.at(job.stage, job.point, repeats_of(job, design), design.candidates[job.candidate])
    return [replace(trial, split=job.split) for trial in made]


def _signal(metric: str, spaces: Iterable[Space]) -> str:
    """The metric that tuning goes by: the loss in place of a noisy count, such as accuracy."""
    searched = [parse(f"{key}=0") for space in spaces for key in space]
    is_one_loss = not any(each.is_under(*_CHANGE_THE_LOSS) for each in searched)
    return "val/loss" if is_one_loss and (is_counted(metric) or metric == "val/cost") else metric


def _defaults(space: Space, trial: Trial) -> Point:
    """The values that a trial's config has for a space's ranges, and those that the space fixes."""
    config, point = dotted(trial.config), {}
    for key, each in space.items():
        # A stage's first setting, such as optimizer.momentum, may be given without its name.
        value: Any = config.get(key, config.get(f"{key}.{key.rpartition('.')[2]}"))
        if isinstance(each, Interval):
            if type(value) in (int, float) and (value > 0 or not each.log):
                point[key] = spelled(value)
        elif len(each.options) == 1:
            point[key] = each.options[0]
    return point


def _study_metric(wanted: str | None, trials: Iterable[Trial]) -> str | None:
    """The comparison's `study.metric`. If all runs stop at one target, the default is steps."""
    targets = {each.config["trainer"]["target"] for each in trials}
    has_one_target = len(targets) == 1 and None not in targets
    if wanted in TO_TARGET and not has_one_target:
        raise UserError(f"{wanted} needs one trainer.target for all candidates.", "study.metric")
    return wanted or (TO_TARGET[0] if has_one_target else None)


def with_candidates(request: Request) -> Request:
    """The request with the experiment's candidates, unless the command line has its own."""
    listed = {} if request.varied else request.study.candidates or {}
    for key, values in listed.items():
        if values and not any(each.key == key for each in request.fixed):
            request = request.with_axis(*(f"{key}={spelled(value)}" for value in values))
    if any(axis[0].key == "seed" for axis in request.repeated):
        raise UserError(
            "is not a candidate. study.seeds says how many seeds each one gets.", "seed"
        )
    if request.intervals and not request.study.trials:
        raise UserError("cannot be searched with study.trials=0.", min(request.intervals))
    return request


def candidate_lists(lines: Sequence[str], composer: Composer) -> list[str]:
    """The comma lists that give a comparison's candidates, whether in `lines` or the experiment."""
    varied = with_candidates(Request.read("compare", lines, composer)).varied
    return [f"{axis[0].key}={','.join(choice_of(axis).options)}" for axis in varied]


def _candidates(
    request: Request, factory: TrialFactory
) -> tuple[dict[str, list[str]], dict[str, Space], list[Trial]]:
    """The overrides and the space of each candidate, by name, and some valid trials."""
    maker, given = StudyTrials(factory, request.fixed_lines), given_space(request, factory)
    candidates: dict[str, list[str]] = {}
    spaces, samples, data, drafts = {}, [], {}, {}
    for chosen in combinations(request.varied):
        found, own = factory.resolve([*request.fixed, *chosen])
        lines = texts(each for each in chosen if each.key not in found.unused)
        if (name := " ".join(lines)) in candidates:
            continue
        if len(candidates) == MAX_CANDIDATES:
            raise UserError(
                f"at most {MAX_CANDIDATES} candidates can be compared. Narrow them down with -m "
                "first."
            )
        space: Space = {}
        if request.study.trials:
            space = usual_space(found.draft, request, factory) | given
        tried = maker.try_out(space, lines)
        used = {key for trial in tried for key in trial.point}
        candidates[name], data[name], drafts[name] = lines, (found.spec.data, own), found.draft
        spaces[name] = {key: each for key, each in space.items() if key in used}
        samples += tried
    if len(candidates) < 2 or "" in candidates:
        _require_used(request, factory)
        raise UserError(
            "name at least two candidates with a comma list, as in optimizer=sgd,adamw."
        )
    require_one_data_set(data)
    factory.warnings |= dict.fromkeys(fairness_warnings(drafts, spaces, factory.resolver.composer))
    return candidates, spaces, samples


def _require_used(request: Request, factory: TrialFactory) -> None:
    """Refuse unused overrides. Ranges from files may be for choices that have been replaced."""
    given = {axis[0].key for axis in request.axes} | request.intervals.keys()
    given |= {each.key.removeprefix("study.space.") for each in request.controls}
    factory.require_used(optional=factory.unused.keys() - given)
