"""Which of Hydra's keys work, and why each of the others is refused."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from toolkit.config.overrides import PARAMS, Override, is_under
from toolkit.errors import UnknownKeyError, UserError, nearest
from toolkit.settings import spelled

NUMBER, MODE, SUBDIR = "hydra.job.num", "hydra.mode", "hydra.sweep.subdir"
RUN_DIR, SWEEP_DIR = "hydra.run.dir", "hydra.sweep.dir"
LAUNCHER_KEYS = ("hydra/launcher", "hydra.launcher")
SWEEP_KEYS = ("hydra.sweep", "hydra.sweeper", "hydra/sweeper", *LAUNCHER_KEYS)
"""The keys that say how a sweep is run, and mean nothing to one of its trials."""
CONTROL_KEYS = (*SWEEP_KEYS, MODE, "hydra.run")
"""The keys that a sweep does not pass on to its trials."""
SHARED_KEYS = (*SWEEP_KEYS, "hydra.callbacks")
"""The keys that have one value for all the trials of a sweep."""

_DIRNAME = "hydra.job.config.override_dirname"
_VALUES = (
    *(RUN_DIR, SWEEP_DIR, SUBDIR, MODE, NUMBER, "hydra.job.name"),
    *(f"{_DIRNAME}.{name}" for name in ("kv_sep", "item_sep", "exclude_keys")),
)
_SECTIONS = (
    *("hydra.callbacks", "hydra.job.env_set", PARAMS, *LAUNCHER_KEYS),
    # The files of these groups set other keys, which are checked in their turn.
    *("hydra/callbacks", "hydra/output", "hydra/env"),
)


class _Refusal(NamedTuple):
    """Why a key is refused, unless it is empty or has one of the `usual` values."""

    reason: str
    usual: tuple[Any, ...] = ()


_NO_LOG = "the toolkit leaves Python's logging alone. Configure that in a callback."
_OWN_HELP = "the toolkit has its own help. Leave it out."
_RECORD = "it is a record, which the toolkit fills in. Leave it out."
_OWN_SWEEPER = "the toolkit makes the trials itself. For a search, use toolkit tune."
_REFUSED = {
    "hydra.job.chdir": _Refusal(
        "the working directory never changes, since a run's paths start there. A callback finds "
        "the run's folder in hydra.runtime.output_dir.",
        (False,),
    ),
    "hydra.job.env_copy": _Refusal(
        "a job inherits the whole environment. To fix a variable's value, use hydra.job.env_set."
    ),
    "hydra.env": _Refusal("nothing reads it. To set variables, use hydra.job.env_set."),
    "hydra.output_subdir": _Refusal(
        "a run has no .hydra folder. Its config is in config.yaml, and its overrides in run.json."
    ),
    "hydra.searchpath": _Refusal("only a primary config can have it. Use --config-dir."),
    "hydra.sweeper.max_batch_size": _Refusal("trials do not go in batches. Use sweep.workers."),
    "hydra.sweeper": _Refusal(
        _OWN_SWEEPER, ("hydra._internal.core_plugins.basic_sweeper.BasicSweeper",)
    ),
    "hydra/sweeper": _Refusal(_OWN_SWEEPER, ("basic",)),
    "hydra.verbose": _Refusal(_NO_LOG, (False,)),
    **dict.fromkeys(["hydra.job_logging", "hydra.hydra_logging"], _Refusal(_NO_LOG)),
    **dict.fromkeys(
        ["hydra/job_logging", "hydra/hydra_logging"], _Refusal(_NO_LOG, ("none", "disabled"))
    ),
    **dict.fromkeys(["hydra.help", "hydra.hydra_help"], _Refusal(_OWN_HELP)),
    **dict.fromkeys(["hydra/help", "hydra/hydra_help"], _Refusal(_OWN_HELP, ("default",))),
    **dict.fromkeys(["hydra.runtime", "hydra.overrides", "hydra.job.id"], _Refusal(_RECORD)),
    "hydra.job.override_dirname": _Refusal(f"it follows from the overrides and {_DIRNAME}."),
    "hydra.job.config_name": _Refusal("it is a record. Choose the config with --config-name."),
}
_NOT_YET_KNOWN = ("hydra.runtime.output_dir", SUBDIR, MODE, "hydra.launcher", "hydra.sweeper")
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*hydra[:.]\s*([\w.]+)")


def require_supported(given: Mapping[str, Any]) -> None:
    """Refuse the first of these dotted keys and groups that would not have its effect."""
    for key, value in given.items():
        if key in _VALUES or is_under(key, *_SECTIONS):
            continue
        if refusal := _refusal_of(key):
            if not _is_usual(value, refusal):
                raise UserError(f"is not supported: {refusal.reason}", key)
        elif owner := next((each for each in _VALUES if is_under(key, each)), None):
            raise UserError("is one value, with no settings under it.", owner)
        elif not any(each.startswith(f"{key}.") for each in _VALUES):
            known = [*_VALUES, *_SECTIONS, *_REFUSED]
            raise UnknownKeyError(key, "See toolkit --cfg hydra.", nearest(key, known))
        elif value is not None:
            raise UserError(f"expected a mapping of settings, got {spelled(value)}.", key)


def changes_nothing(override: Override) -> bool:
    """Whether an override only says what the toolkit does anyway, as hydra.job.chdir=false."""
    refusal = _refusal_of(override.key)
    return refusal is not None and _is_usual(override.value, refusal)


def require_only(overrides: Iterable[Override], *allowed: str) -> None:
    """Refuse Hydra's keys for a stored run, which keeps its own, except those `allowed`."""
    for each in overrides:
        if each.is_hydras and each.key not in allowed and not changes_nothing(each):
            raise UserError("cannot be changed for a stored run. Leave it out.", each.key)


def references(values: Any) -> set[str]:
    """The keys of Hydra's that the interpolations in some values name."""
    if isinstance(values, dict | list):
        inner = values.values() if isinstance(values, dict) else values
        return {key for each in inner for key in references(each)}
    found = _REFERENCE.findall(values) if isinstance(values, str) else []
    return {NUMBER if name == "job.id" else f"hydra.{name}" for name in found}


def require_known_by_now(referred: Iterable[str]) -> None:
    """Refuse a run's interpolation of a key that has no value while its config is resolved."""
    for key in sorted(referred):
        if is_under(key, *_NOT_YET_KNOWN):
            raise UserError(
                "cannot be interpolated, since a run's config is resolved before its folder and "
                f"its job exist. Use {RUN_DIR}, or {SWEEP_DIR} and {NUMBER}. A callback finds the "
                "folder in the config that it is given.",
                key,
            )


def _refusal_of(key: str) -> _Refusal | None:
    if is_under(key, PARAMS):
        return None
    return next((refusal for name, refusal in _REFUSED.items() if is_under(key, name)), None)


def _is_usual(value: Any, refusal: _Refusal) -> bool:
    return value in (None, [], {}, *refusal.usual)
