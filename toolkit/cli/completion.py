"""Tab completion. Hydra completes overrides, but not commands, flags, paths or comma lists."""

import argparse
import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

from toolkit.cli.arguments import parser_of
from toolkit.cli.commands import COMMANDS
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.errors import UserError
from toolkit.settings import dotted

# The others start with a run or a file.
_COMPOSING = ("train", "tune", "compare", "gradcheck", "lr-find")
# Hydra's parser has more, which are refused.
_TRAINING_FLAGS = (
    "--cfg",
    "--config-dir",
    "--help",
    "--info",
    "--multirun",
    "--package",
    "--trust-code",
)
_HYDRA_KEYS = (
    *("hydra.run.dir=", "hydra.sweep.dir=", "hydra.sweep.subdir=", "hydra/launcher="),
    *("hydra.mode=", "hydra.job.name=", "hydra.job.env_set.", "hydra.sweeper.params."),
    "hydra.callbacks.",
)
_PATH_KEY = re.compile(r"data\.(val_|test_)?path|trainer\.init_from|hydra\.(run|sweep)\.dir")
USUAL_CHOICES = {
    **{name: {"model": "transformer"} for name in ("reverse", "text", "random_text")},
    "digit_lines": {"model": "cnn_1d", "loss": "ctc"},
}
"""The default model and loss of some data sets, since loading the data would take too long."""

# Bash splits and expands what it is offered, and the names of files are anybody's.
_PLAIN = re.compile(r"[\w.,/=@+-]+")


def completions(line: str, composer: Composer, query: Callable[[], None]) -> list[str]:
    """The completions of the last word of `line`. `query` prints Hydra's, for COMP_LINE."""
    *earlier, last = re.split(r"\s+", line.lstrip())[1:] or [""]
    command = earlier[0] if earlier and earlier[0] in COMMANDS else "train"
    key, equals, value = last.partition("=")
    if earlier == ["help"]:
        found = list(COMMANDS)
    elif last.startswith("-"):
        found = _flags(command) + ["--version"] * (not earlier)
    elif earlier and (flag := _awaiting_value(command, earlier[-1])):
        found = list(flag.choices or _paths(last))
    elif equals and _PATH_KEY.fullmatch(key):
        found = [f"{key}={path}" for path in _paths(value)]
    elif command not in _COMPOSING:
        found = _paths(last)
    else:
        found = [*([] if earlier else COMMANDS), *_overrides(earlier, last, composer, query)]
    return [x for x in dict.fromkeys(found) if x.startswith(last) and _PLAIN.fullmatch(x)]


def _flags(command: str) -> list[str]:
    if command == "train":
        return list(_TRAINING_FLAGS)
    shown = (each for each in parser_of(command)._actions if each.help != argparse.SUPPRESS)
    return [name for each in shown for name in each.option_strings if name.startswith("--")]


def _awaiting_value(command: str, word: str) -> argparse.Action | None:
    actions = parser_of(command)._actions if word.startswith("-") else []
    return next((x for x in actions if word in x.option_strings and x.nargs != 0), None)


def _paths(start: str) -> list[str]:
    """The paths that start so. A folder ends in a slash, so that the next Tab goes into it."""
    folder, slash, name = start.rpartition("/")
    with suppress(OSError):
        inside = sorted(Path(folder + slash).iterdir())
        wanted = (x for x in inside if x.name.startswith(name) and (name or x.name[0] != "."))
        paths = [f"{folder}{slash}{each.name}{'/' * each.is_dir()}" for each in wanted]
        # Offered nothing, the shell completes files itself. Offered some, it would pick wrongly.
        return paths if all(map(_PLAIN.fullmatch, paths)) else []
    return []


def _overrides(
    earlier: Sequence[str], last: str, composer: Composer, query: Callable[[], None]
) -> list[str]:
    # Of a list, the first value settles which keys there are, and the last is being typed.
    settled = [x.partition(",")[0] for x in earlier if re.fullmatch(r"[\w./]+=[\w./,-]+", x)]
    chosen = dict(x.split("=") for x in settled)
    usual = USUAL_CHOICES.get(chosen.get("data", ""), {})
    settled = [f"{key}={value}" for key, value in (usual | chosen).items()]
    key, equals, values = last.partition("=")
    listed, comma, typed = values.rpartition(",")
    os.environ["COMP_LINE"] = " ".join(["toolkit", *settled, f"{key}{equals}{typed}"])
    found: list[str] = []
    with redirect_stdout(io.StringIO()) as said, suppress(UserError):
        query()
        found = said.getvalue().split()
        if equals:
            return [each.replace("=", f"={listed}{comma}", 1) for each in found]
        config = dotted(composer.draft([parse(each) for each in settled]).config)
        # Hydra would go on into a list, which is given whole.
        lists = [x for x in found if x[-1] == "." and isinstance(config.get(x[:-1]), list)]
        found = [f"{each[:-1]}=" if each in lists else each for each in found]
    usable = [x for x in found if not x.startswith("hydra") or x.startswith("hydra.launcher.")]
    return [*(f"{x}=" if x == "experiment" else x for x in usable), *_HYDRA_KEYS]
