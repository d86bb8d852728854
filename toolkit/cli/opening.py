"""The arguments of the commands that open a stored run."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal

from toolkit.cli.arguments import Parser
from toolkit.cli.printing import Printer
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import Override, parse
from toolkit.errors import UserError
from toolkit.inference.model import TrainedModel
from toolkit.settings import Natural, conform
from toolkit.storage.stored_run import StoredRun
from toolkit.tracking.lookup import find_run

_BACKEND_KEYS = {
    "backend": ("backend", Literal["numpy", "cupy"]),
    "backend.device": ("device", Natural),
}


def run_parser(command: str, description: str, checkpoint: bool = False) -> Parser:
    """The parser of a command that takes a run, and perhaps one of its checkpoints."""
    parser = Parser(command, description)
    parser.add_argument("run", metavar="RUN", help="a run folder, or a prefix of an MLflow run id")
    parser.switch(
        "--trust-code", "let the run import code that is not built in, such as your own model"
    )
    if checkpoint:
        parser.add_argument(
            "--checkpoint",
            choices=["best", "last"],
            default="best",
            help="the weights to use; default: best",
        )
    return parser


def open_run(flags: argparse.Namespace) -> StoredRun:
    return StoredRun(find_run(flags.run), flags.trust_code)


def take_backend(flags: argparse.Namespace) -> None:
    """Move `backend=cupy` and `backend.device=1` out of the overrides, for `open_model`."""
    own = [x for x in flags.overrides if x.partition("=")[0] in (*_BACKEND_KEYS, "backend.name")]
    flags.overrides = [line for line in flags.overrides if line not in own]
    flags.place = {}
    for each in map(parse, own):
        name, kind = _BACKEND_KEYS[each.key.removesuffix(".name")]
        flags.place[name] = conform(each.value, kind, each.key)


def open_model(flags: argparse.Namespace, run: StoredRun | None = None) -> TrainedModel:
    place = getattr(flags, "place", {})
    return TrainedModel(run or open_run(flags), flags.checkpoint, Terminal().warned, _note, **place)


def _note(message: str) -> None:
    """Print a note to standard error, since standard output may be the predictions."""
    printer = Printer()
    printer.console.stderr = True
    printer.line(f"note: {message}")


def reading_options(overrides: Sequence[Override]) -> dict[str, Any]:
    """The options for reading a file: overrides such as `data.delimiter=;`, without `data.`."""
    for each in overrides:
        if not each.key.startswith("data."):
            raise UserError(
                "a trained model's settings are fixed. Only data.… keys, backend and "
                "backend.device apply here.",
                each.key,
            )
    return {each.key.removeprefix("data."): each.value for each in overrides}
