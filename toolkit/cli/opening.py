"""The arguments of the commands that open a stored run."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal

from toolkit.cli.arguments import Parser
from toolkit.cli.printing import Printer
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import Override, parse
from toolkit.errors import UserError, listing
from toolkit.inference.model import TrainedModel
from toolkit.settings import Natural, conform
from toolkit.storage import RunFolder, SweepFolder, SweepRecord
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import shown
from toolkit.tracking.lookup import find_folder, find_run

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


def chosen_run(name: str) -> RunFolder:
    """The run to refit or export: the named one, a sweep's best, or a comparison's typical one."""
    from toolkit.sweep.compare.recommendation import typical_run

    if not isinstance(found := find_folder(name), SweepFolder):
        return found or find_run(name)
    if tasks := found.tasks():
        raise UserError(
            f"{name} has several tasks. Name one: {listing(shown(x.path) for x in tasks.values())}."
        )
    if (state := found.current_state()).best is None or state.status == "interrupted":
        if state.status == "finished":
            raise UserError(f"no run of {name} finished, so it has no settings to take.")
        raise UserError(f"{name} has no best run yet. Finish it, or name one of its trials.")
    record = found.read(SweepRecord)
    if record.comparison and (summary := found.read_summary())["verdict"]:
        return found.run_of(typical_run(summary))
    if record.kind == "sweep" and any("data" in x for x in found.read_summary()["settings"]):
        raise UserError(
            f"{name} has a best run for each of several data sets. Name one of its trials, such "
            f"as {shown(found.run_of(state.best).path)}."
        )
    return found.run_of(state.best)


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
