"""The names that runs, trials and sweeps get by default.

A list shows only the start of a name. So what runs usually differ in comes first, and the task,
which they usually share, comes last.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from toolkit.build.spec import RunSpec
from toolkit.config.overrides import Override
from toolkit.errors import redacted, shortened
from toolkit.settings import dotted, spelled
from toolkit.storage import Trial, checksum

_GIVEN_LENGTH, _NAME_LENGTH, _VALUE_LENGTH = 200, 60, 28
_METHOD = ("optimizer", "model", "loss", "scheduler")
# From the least to the most general. The value of any of these needs no key beside it.
_TASK = ("data.target", "data.path", "data", "experiment")
_UNNAMED = re.compile(r"(hydra|tracking|sweep)\b")
_SEVERAL = re.compile(r"[^\[{'\"]*,|(range|choice|interval|tag|glob|int)\(")


def run_name(spec: RunSpec, overrides: Sequence[Override]) -> str:
    """The name of a run: what was overridden, unless `tracking.name` says otherwise."""
    if spec.tracking.name:
        return shortened(spec.tracking.name, _GIVEN_LENGTH)
    return _brief(_resolved(each, spec) for each in overrides) or "defaults"


def _resolved(override: Override, spec: RunSpec) -> str:
    """An override's text, with any interpolation replaced by its value."""
    settings = dotted(spec.to_config()) if "${" in override.text else {}
    key = override.key
    return f"{key}={spelled(settings[key])}" if key in settings else override.text


def trial_name(trial: Trial, seed: int, given: str | None) -> str:
    """The `given` name of a trial, or its candidate or setting, stage, seed and number."""
    if given:
        return shortened(given, _GIVEN_LENGTH)

    def among(text: str) -> list[str]:
        return [line for line in trial.overrides if f" {line} " in f" {text} "]

    candidate = among(trial.candidate)
    setting = [line for line in among(trial.setting) if line not in candidate]
    # A comparison's confirming runs all have the setting that tuning chose.
    head, tail = (candidate, setting * (trial.stage == "tune")) if candidate else (setting, [])
    folds = [line for line in among(trial.repeat) if line.startswith("data.fold=")]
    words = _brief(head), trial.stage, _brief(tail), f"seed={seed}", _brief(folds)
    return " ".join([*filter(None, words), f"#{trial.number}"])


def sweep_name(kind: str, lines: Sequence[str]) -> str:
    """The name of a sweep with these overrides: its kind, what it varies, and the rest."""
    return f"{kind} {_brief(lines, is_sweep=True)}".rstrip()


def _brief(lines: Iterable[str], is_sweep: bool = False) -> str:
    """Overrides in few words. If anything is cut, a checksum keeps different ones apart."""
    pairs = (redacted(line).lstrip("+").partition("=") for line in lines)
    given = {key: value for key, _, value in pairs if not _UNNAMED.match(key.lstrip("~"))}
    if "data.path" in given:
        given["data.path"] = ",".join(Path(x).name for x in given["data.path"].split(","))
        if given.get("data") in ("table", "arrays", "images", "text"):
            del given["data"]
    if "experiment" in given:
        given["experiment"] = re.sub(r"[^,]*/|\.ya?ml\b", "", given["experiment"])
    varied = {key for key, value in given.items() if is_sweep and _SEVERAL.match(value)}
    keys = sorted(given, key=lambda key: (key not in varied, _rank(key)))
    endings = Counter(key.rpartition(".")[2] for key in keys)

    def word(key: str, limit: int) -> str:
        if key.startswith("~"):
            return key
        value, ending = shortened(given[key], limit), key.rpartition(".")[2]
        if key in _METHOD + _TASK and value != "null":
            return value
        if ending == "_target_":
            return shortened(given[key].rpartition(".")[2], limit)
        return f"{ending if endings[ending] == 1 and not ending.isdigit() else key}={value}"

    whole, name = (" ".join(word(key, n) for key in keys) for n in (10**6, _VALUE_LENGTH))
    if len(whole) <= _NAME_LENGTH:
        return whole
    return f"{shortened(name, _NAME_LENGTH - 5)} {checksum(whole)[:4]}"


def _rank(key: str) -> int:
    """The place of a key in a name: the method, its settings, other settings, and the task."""
    if key in _METHOD:
        return 0
    if key in _TASK:
        return 4 + _TASK.index(key)
    section = key.lstrip("~").partition(".")[0]
    return 1 if section in (*_METHOD, "seed") else 3 if section in ("data", "study") else 2
