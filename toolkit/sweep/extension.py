"""Extending a study: more trials for a search, and for a comparison also seeds or candidates."""

from collections.abc import Sequence
from dataclasses import replace

from toolkit.config.components import read_section
from toolkit.config.hydra_keys.modes import require_shared
from toolkit.config.hydra_keys.rules import CONTROL_KEYS, SWEEP_KEYS
from toolkit.config.overrides import is_under, parse
from toolkit.config.schema import StudySettings
from toolkit.errors import UserError
from toolkit.runner.run_names import sweep_name
from toolkit.storage import SweepFolder, SweepRecord
from toolkit.storage.sweep_records import ComparisonState
from toolkit.sweep.compare.design import candidate_lists, expected_trials, settle_comparison
from toolkit.sweep.design import command_line
from toolkit.sweep.dispatcher import OpenSweep
from toolkit.sweep.override_lines import key_of, merged_lines
from toolkit.sweep.request import JUDGING, Request, require_size
from toolkit.sweep.search.points import require_all_unchanged
from toolkit.sweep.trials import require_no_interpolation

_GROWING = {"tune": ("study.trials",), "compare": ("study.seeds", "study.trials", "study.budget")}


def for_trials(lines: Sequence[str]) -> list[str]:
    """A study's overrides, without those that only control how the sweep is run."""
    return [x for x in lines if not is_under(key_of(x).lstrip("~"), "sweep", *CONTROL_KEYS)]


def extend(lines: Sequence[str], sweep: OpenSweep) -> None:
    """Extend a study as if its command had included these overrides. Its budget restarts."""
    store_extended(sweep.folder, extended(lines, sweep))


def store_extended(folder: SweepFolder, record: SweepRecord) -> None:
    if record.kind == "compare":
        # Until the study has gone through its trials again, it has no verdict.
        state = folder.read_if_any(ComparisonState) or ComparisonState()
        folder.write(replace(state, seconds=0.0, confirming={}))
    folder.write(record)


def extended(lines: Sequence[str], sweep: OpenSweep) -> SweepRecord:
    """The record that a study would have with these overrides. Other changes are refused."""
    record = sweep.record
    for line in lines:
        _require_extending(record, key_of(line))
    require_all_unchanged(sweep)
    given = {key_of(x).removeprefix("study."): parse(x).value for x in lines if _is_setting(x)}
    study = read_section(StudySettings, {"study": vars(record.study) | given}, "study")
    for name in ("seeds", "trials"):
        if getattr(study, name) < (had := getattr(record.study, name)):
            raise UserError(f"can only grow, and this study has {had}.", f"study.{name}")
    larger = replace(record, study=study)
    if record.kind == "tune":
        expected = record.expected + (study.trials - record.study.trials) * len(record.repeats)
        require_size(expected, "this search")
    else:
        if not all(map(_is_setting, lines)) or (study.trials and not record.study.trials):
            larger = _settled_anew(larger, lines, sweep)
        expected = expected_trials(larger)
    primary = sweep.how.resolver.composer.primary
    return with_extension(replace(larger, expected=expected), lines, primary)


def overrides_of(record: SweepRecord, *more: Sequence[str]) -> list[str]:
    """The overrides of a study's command and of its extensions, and then of these."""
    return merged_lines(record.overrides, *record.extensions or (), *more)


def with_extension(record: SweepRecord, lines: Sequence[str], primary: str) -> SweepRecord:
    """The record with one more extension, and with the name and the command that follow."""
    now = overrides_of(record, lines)
    is_named = record.name != sweep_name(record.kind, overrides_of(record))
    return replace(
        record,
        extensions=[*(record.extensions or ()), list(lines)],
        name=record.name if is_named else sweep_name(record.kind, now),
        command=command_line(record.kind, now, record.config_dir, primary),
    )


def _is_setting(line: str) -> bool:
    return key_of(line).startswith("study.")


def _require_extending(record: SweepRecord, key: str) -> None:
    keys = {key_of(line): None for lines in record.candidates.values() for line in lines}
    allowed = [*_GROWING.get(record.kind, ()), *keys]
    if record.kind == "compare" and key in JUDGING and record.comparison:
        raise UserError("needs no training. Give it to toolkit report.", key)
    if key not in allowed:
        changeable = ", ".join([*allowed, "sweep.…"])
        problem = f"Only {changeable}, the launcher and tracking.uri may change."
        raise UserError(f"a sweep's trials are frozen. {problem}", key)
    if record.kind == "compare" and not record.comparison:
        raise UserError(
            f"version 0.1 began this study, and its method cannot be extended. Start anew with: "
            f"{record.command}",
            key,
        )


def _settled_anew(record: SweepRecord, lines: Sequence[str], sweep: OpenSweep) -> SweepRecord:
    """The record with its new candidates and their spaces. All else must come out as before."""
    stored, composer = for_trials(overrides_of(record)), sweep.how.resolver.composer
    if not sweep.context.trusted:
        require_no_interpolation(stored)
    with sweep.factory() as factory:
        # Lists that an experiment file gave count as if the command had held them.
        merged = merged_lines(candidate_lists(stored, composer), stored, lines)
        _require_listed(record, request := Request.read("compare", merged, composer))
        design = settle_comparison(request, factory)
        require_shared(request.draft, factory.drafts.values(), SWEEP_KEYS)
    before, now = record.comparison, design.comparison
    assert before
    assert now
    if (design.metric, now.signal, now.splits) != (record.metric, before.signal, before.splits):
        raise UserError(
            "with these candidates the study would have had another metric or other splits, so its "
            "trials cannot be reused. Start a new one."
        )
    settled = {name: getattr(design, name) for name in ("candidates", "spaces", "comparison")}
    return replace(record, directions=record.directions | factory.directions, **settled)


def _require_listed(record: SweepRecord, request: Request) -> None:
    """Refuse lists that leave out a candidate, since its trials are part of the evidence."""
    listed = {each.text for axis in request.axes for each in axis}
    had = (line for lines in record.candidates.values() for line in lines)
    if lost := next((x for x in had if x not in listed), None):
        raise UserError(f"the study has {lost}. List its values too, beside the new ones.")
