"""What `tune` and `compare` share: trials at the points of a space, judged on validation data."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from toolkit.build.inputs import data_source
from toolkit.config.draft import Draft
from toolkit.config.hydra_keys.settings import JobSettings
from toolkit.config.overrides import Override, parse
from toolkit.errors import NotWholeNumberError, UserError, listing
from toolkit.settings import differences
from toolkit.storage import Trial
from toolkit.sweep.dispatcher import OpenSweep
from toolkit.sweep.request import REPLICATES, Request, combinations, read_space, require_size
from toolkit.sweep.search.ranges import optimizer_ranges
from toolkit.sweep.search.space import Point, Space
from toolkit.sweep.trials import TrialFactory, with_threads

# A little off, since the very middle of an interval may happen to be a whole number.
_MIDDLE = 0.5137


@dataclass(frozen=True)
class StudyTrials:
    """Makes a study's trials, all of which have the `fixed` overrides."""

    factory: TrialFactory
    fixed: list[str]

    def at(
        self,
        stage: str,
        point: Point,
        repeats: Iterable[Sequence[str]],
        candidate: Sequence[str] = (),
    ) -> list[Trial]:
        """The trials at one point of the space, one for each repeat."""
        made, name = [], " ".join(candidate)
        for repeat in repeats:
            lines = [*candidate, *(f"{key}={value}" for key, value in point.items()), *repeat]
            own = [parse(line) for line in lines]
            overrides = {each.key: each for each in (*map(parse, self.fixed), *own)}
            varying = [each.key for each in own]
            made.append(self.factory.make([*overrides.values()], stage, varying, name, point))
        return made

    def try_out(self, space: Space, candidate: Sequence[str] = ()) -> list[Trial]:
        """Validate the ends of each interval and every choice, with the rest in the middle."""
        middle = {key: each.at(_MIDDLE) for key, each in space.items()}
        ends = [middle | {key: x} for key, each in space.items() for x in each.extremes]
        try:
            return [x for point in (middle, *ends) for x in self.at("tune", point, [()], candidate)]
        except NotWholeNumberError as error:
            if error.key in space:
                error.problem += " An interval of whole numbers is int(interval(a, b))."
            raise


def texts(overrides: Iterable[Override]) -> list[str]:
    return [each.text for each in overrides]


def given_space(request: Request, factory: TrialFactory) -> Space:
    """The search space that the user gave, in the experiment or on the command line."""
    space = read_space(request.study.space or {}, "study.space", factory.resolver.composer)
    taken = {axis[0].key for axis in request.axes}
    space = {key: each for key, each in space.items() if key not in taken} | request.intervals
    if lucky := space.keys() & REPLICATES:
        raise UserError(
            "cannot be searched, since the best one would only be the luckiest. To average over "
            "several, use study.tuning_seeds or a comma list on the command line.",
            min(lucky),
        )
    return space


def usual_space(draft: Draft, request: Request, factory: TrialFactory) -> Space:
    """The optimizer's default search space, without the keys that the user has set."""
    entries = optimizer_ranges(draft, factory.resolver.composer)
    space = read_space(entries, "optimizer.search", factory.resolver.composer, "optimizer.")
    taken = {axis[0].key for axis in request.axes}
    taken |= {key for key, entry in (request.study.space or {}).items() if entry in (None, "null")}
    return {key: each for key, each in space.items() if key not in taken}


def tuning_repeats(request: Request, seed: int) -> list[list[str]]:
    """The overrides, such as seeds and folds, with which each setting is repeated in tuning."""
    axes = request.repeated
    if request.study.tuning_seeds > 1 and not any(axis[0].key == "seed" for axis in axes):
        require_size(request.study.tuning_seeds, "each setting", "study.tuning_seeds")
        axes = [*axes, [parse(f"seed={seed + k}") for k in range(request.study.tuning_seeds)]]
    return [texts(each) for each in combinations(axes)]


def on_one_metric(
    request: Request, factory: TrialFactory, samples: Sequence[Trial]
) -> tuple[Request, str]:
    """The request with one monitored metric for all trials, and that metric."""
    if not len(factory.data.val) or any(x.monitor.startswith("train/") for x in samples):
        raise UserError(
            "a study goes by validation data. Set data.val_fraction above 0, and leave "
            "trainer.monitor at a val/ metric."
        )
    if metric := factory.task_metric(samples):
        return request.with_axis(f"trainer.monitor={metric}"), metric
    monitors = dict.fromkeys(each.monitor for each in samples)
    if len(monitors) > 1:
        raise UserError(
            f"these trials go by different metrics ({listing(monitors)}). Study one task at a time."
        )
    return request, samples[0].monitor


@contextmanager
def later_trials(sweep: OpenSweep) -> Iterator[StudyTrials]:
    """A maker of further trials. The block runs with the study's code and directory."""
    with sweep.factory() as factory:
        yield StudyTrials(factory, sweep.record.fixed)


def require_unchanged(sweep: OpenSweep, trial: Trial) -> None:
    """Refuse config files that no longer give this trial, as later ones are made from them."""
    try:
        with later_trials(sweep) as maker:
            again = maker.factory.make([*map(parse, trial.overrides)], trial.stage, ())
    except UserError as error:
        error.problem += _whereabouts(sweep)
        raise
    now, spec = (
        with_threads([again], sweep.record.threads)[0].config,
        sweep.context.spec_of(trial),
    )
    # A key that a later release has added is missing from the stored config, and has its default.
    then = spec.to_config() | {"data": data_source(spec).config}
    now["trainer"] |= {key: then["trainer"][key] for key in ("thresholds", "baselines")}
    now["tracking"] = then["tracking"]
    # The callbacks are the sweep's own, and a job's name changes no result.
    for config in (then, now):
        config["hydra"] = {"job": {"env_set": JobSettings.from_config(config.get("hydra")).env_set}}
    if edits := differences(then, now):
        raise UserError(
            f"config files have changed since this study began: {listing(edits, 6)}. Undo that."
            f"{_whereabouts(sweep)}"
        )


def require_all_unchanged(sweep: OpenSweep) -> None:
    """Check the first trial of each candidate. That also refuses code that is not trusted."""
    for trial in {each.candidate: each for each in reversed(sweep.trials)}.values():
        require_unchanged(sweep, trial)


def _whereabouts(sweep: OpenSweep) -> str:
    """A sentence on where the study's config files are, if others are in use."""
    context, extra = sweep.context, sweep.record.config_dir
    if extra and not context.trusted:
        return f" The study had --config-dir {extra}, which is read again with --trust-code."
    is_here = Path(context.directory) == Path.cwd()
    return "" if is_here else f" The study began in {context.directory}."
