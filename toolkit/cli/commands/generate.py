"""`toolkit generate`: continue a prompt with a sequence model."""

import json
import sys
import time
import uuid
from collections.abc import Sequence

from toolkit.backend import Backend
from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.opening import open_model, open_run, run_parser, take_backend
from toolkit.cli.terminal import Terminal
from toolkit.config.components import require_known
from toolkit.config.overrides import parse
from toolkit.data.sequence_tasks import NextToken
from toolkit.errors import UserError, inert, under
from toolkit.settings import Count, NonNegative, conform
from toolkit.storage import RunFolder, UploadRecord
from toolkit.system.files import shown, write_atomically
from toolkit.tracking.lookup import store_of
from toolkit.tracking.store import Store
from toolkit.tracking.uploader import Uploader
from toolkit.train.samples import continuation, whole_prompt


def _parser() -> Parser:
    parser = run_parser("generate", "Continue a prompt with a trained sequence model.", True)
    parser.words("tracking.uri for the MLflow store that has the run, and backend=cupy for a GPU")
    parser.add_argument("--prompt", required=True, help="the text to continue")
    parser.number("--tokens", 200, "the maximum number of tokens to generate")
    manner = parser.add_mutually_exclusive_group()
    manner.add_argument(
        "--temperature",
        type=float,
        help="the sampling temperature; default: 0.8 for text, 0 for answers",
    )
    manner.add_argument(
        "--greedy",
        dest="temperature",
        action="store_const",
        const=0.0,
        help="the same as --temperature 0",
    )
    parser.add_argument("--top-k", type=int, help="sample among this many likeliest tokens")
    parser.number("--seed", 0, "the seed of the sampling")
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = parse_flags(_parser(), arguments)
    take_backend(flags)
    overrides = {each.key: each.value for each in map(parse, flags.overrides)}
    require_known(overrides, ["tracking.uri"])
    settings = {
        "tokens": conform(flags.tokens, Count, "--tokens"),
        "temperature": conform(flags.temperature, NonNegative | None, "--temperature"),
        "top_k": conform(flags.top_k, Count | None, "--top-k"),
        "seed": flags.seed,
    }
    run = open_run(flags)
    if not isinstance(task := run.task, NextToken):
        raise UserError(
            f"{shown(run.folder.path)} was trained for {task.name}, and only a sequence model can "
            "generate. Use toolkit predict."
        )
    folder, store = run.folder, store_of(run.folder, overrides.get("tracking.uri"))
    model = open_model(flags, run).module
    if not flags.prompt:
        raise UserError("expected at least one character to start from.", "--prompt")
    text = whole_prompt(task, flags.prompt)
    with under("--prompt"):
        characters = continuation(model, task, text, **settings)
    _show(text)
    # One token at a time is too little work for kernels or threads to pay.
    with run.code.scope(), Backend(fused=False).active():
        for character in characters:
            _show(character)
            text += character
    _show("\n")
    asked = json.dumps({"prompt": flags.prompt, **settings}, ensure_ascii=False)
    _keep(folder, store, f"{asked}\n\n{text}\n")
    return 0


def _show(text: str) -> None:
    """Print text at once. A terminal must not obey control characters that the model learnt."""
    safe = inert(text) if sys.stdout.isatty() else text
    print(safe, end="", flush=True)


def _keep(folder: RunFolder, store: Store, content: str) -> None:
    """Save a sample in the run's folder, and send it to MLflow if the run is there."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    file = folder.path / "samples" / f"{stamp}_{uuid.uuid4().hex[:4]}.txt"
    try:
        write_atomically(file, content)
    except OSError as error:
        Terminal().warned(f"the sample cannot be kept in {file.parent}: {error.strerror}.")
        return
    if folder.read_if_any(UploadRecord):
        with Uploader() as uploader, Terminal(uploader=uploader):
            uploader.watch(folder.path, store)
