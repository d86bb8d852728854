"""One run or a sweep: which of them a command asks for, and the keys that suit each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from toolkit.config.compose import Composer
from toolkit.config.draft import Draft
from toolkit.config.hydra_keys.rules import (
    MODE,
    NUMBER,
    RUN_DIR,
    SHARED_KEYS,
    SUBDIR,
    SWEEP_DIR,
    SWEEP_KEYS,
    changes_nothing,
    references,
)
from toolkit.config.overrides import (
    PARAMS,
    Override,
    escaped,
    is_hydras,
    is_under,
    key_of,
    parse,
    parse_sweep,
)
from toolkit.errors import UserError
from toolkit.settings import Config, spelled

_FOR_SWEEPS = "is for toolkit -m, toolkit tune or toolkit compare."
_AS_A_RUN = f"For a single run, add {MODE}=RUN."


def asks_for_sweep(lines: Sequence[str], composer: Composer) -> bool:
    """Whether `hydra.mode` is MULTIRUN, on the command line or in a file that it chooses."""
    with suppress(UserError):  # The run or the sweep reports what is wrong.
        if given := [line for line in lines if key_of(line) == MODE]:
            return composer.draft([parse(given[-1])]).mode == "MULTIRUN"
        choices = [line for line in lines if composer.is_group(key_of(line))]
        return composer.draft([*_first_values(choices, composer)]).mode == "MULTIRUN"
    return False


def sweep_lines(lines: Sequence[str], composer: Composer) -> list[str]:
    """The overrides of `hydra.sweeper.params` and of the command line, which wins for a key.

    A folder that the trials refer to is named outright, so that its `${now:…}` is read once.
    """
    draft = composer.draft([*_first_values(_deciding(lines, composer), composer)])
    if not _has_params(draft) and SWEEP_DIR not in draft.references | references([*lines]):
        return list(lines)
    draft = composer.draft([*_first_values(lines, composer)])
    params, own = draft.value_of(PARAMS) or {}, {key_of(line): line for line in lines}
    listed = {key_of(key): f"{key}={spelled(value)}" for key, value in params.items()}
    if SWEEP_DIR in draft.references:
        own[SWEEP_DIR] = f"{SWEEP_DIR}='{escaped(draft.folder(SWEEP_DIR))}'"
    return list((listed | own).values())


def require_single_run(draft: Draft) -> None:
    """Refuse what is meant for a sweep. A file may also say where and how its sweeps would run."""
    draft.require_supported()
    if draft.mode == "MULTIRUN":
        raise UserError(
            f"MULTIRUN asks for a sweep. Use toolkit -m, or toolkit.grid in Python. {_AS_A_RUN}",
            MODE,
        )
    for each in draft.overrides:
        is_idle = each.deletes or changes_nothing(each) or each.text == "hydra/launcher=basic"
        is_read = each.key in (SWEEP_DIR, *draft.references)  # `Draft.folder` judges that one.
        if each.is_under(*SWEEP_KEYS) and not is_idle and not is_read:
            raise UserError(_FOR_SWEEPS, each.key)
    if _has_params(draft) and draft.mode != "RUN":
        raise UserError(f"{_FOR_SWEEPS} {_AS_A_RUN}", PARAMS)
    is_numbered = draft.given.get(NUMBER) is not None
    if is_numbered and not draft.follows_number:
        raise UserError("would have no effect, since no setting refers to it.", NUMBER)
    if not is_numbered and NUMBER in draft.references | references(draft.given.get(RUN_DIR)):
        raise UserError(f"only a trial has a number. Add -m, or give one with {NUMBER}=0.", NUMBER)


def require_sweep(draft: Draft) -> None:
    """Refuse what is meant for a single run. As in Hydra, -m wins over the mode of a file."""
    draft.require_supported()
    if draft.mode == "RUN" and any(each.key == MODE for each in draft.overrides):
        raise UserError("RUN asks for a single run, and this is a sweep. Leave it out.", MODE)
    if draft.given.get(NUMBER) is not None:
        raise UserError("a sweep numbers its trials itself. Leave it out.", NUMBER)
    for key, value in _shared(draft.given).items():
        if key != SUBDIR and not is_under(key, PARAMS) and NUMBER in references(value):
            raise UserError(f"has one value for all trials, so it cannot follow {NUMBER}.", key)


def require_shared(sweep: Draft, others: Iterable[Draft], settled: Sequence[str] = ()) -> None:
    """Refuse trials whose files disagree with the sweep's on a key that they must share.

    That does not matter for a key that the command line sets, or that is `settled` already.
    """
    ours, taken = _shared(sweep.files.given), [*settled, *(x.key for x in sweep.overrides)]
    for theirs in (_shared(each.files.given) for each in others):
        for key in {**ours, **theirs}:
            if ours.get(key) != theirs.get(key) and not is_under(key, *taken):
                raise UserError(
                    "has one value for a whole sweep, but the files of its trials or tasks differ "
                    "in it. Set it on the command line, or alike in all of them.",
                    key,
                )


def trial_lines(draft: Draft) -> list[str]:
    """The overrides to add to a trial's own, so that they repeat it as a single run."""
    lines = [f"{MODE}=RUN"] if draft.mode == "MULTIRUN" or _has_params(draft) else []
    lines += [f"{NUMBER}=0"] if draft.follows_number else []
    return [x for x in lines if all(each.key != key_of(x) for each in draft.overrides)]


def _has_params(draft: Draft) -> bool:
    return any(key.startswith(f"{PARAMS}.") for key in draft.given)


def _shared(given: Config) -> Config:
    return {key: value for key, value in given.items() if is_under(key, *SHARED_KEYS)}


def _deciding(lines: Iterable[str], composer: Composer) -> list[str]:
    """The overrides that decide which of Hydra's keys are set."""
    return [line for line in lines if composer.is_group(key_of(line)) or is_hydras(line)]


def _first_values(lines: Iterable[str], composer: Composer) -> Iterator[Override]:
    """The first alternative of each override. An interval has none, and is left out."""
    for line in lines:
        if not is_under(key_of(line), "study.space"):
            with suppress(UserError):  # Reading the request reports what is wrong.
                yield parse_sweep(line, composer)[0]
