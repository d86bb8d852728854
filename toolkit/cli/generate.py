"""`toolkit generate`."""

import argparse
import json
import re
import sys
import time
import uuid
from collections.abc import Sequence

from toolkit.backend import Backend
from toolkit.cli.arguments import parse_flags
from toolkit.errors import UserError, under
from toolkit.files import write_atomically
from toolkit.runner.components import require_known
from toolkit.runner.overrides import parse
from toolkit.runner.stored import find_run, load_sequence_model
from toolkit.settings import Count, NonNegative, conform
from toolkit.tracking.attachments import attach
from toolkit.tracking.folder import RunFolder
from toolkit.tracking.store import Store
from toolkit.train.samples import continuation, whole_prompt


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "toolkit generate", description="Continue a prompt with a trained sequence model."
    )
    parser.add_argument("run", metavar="RUN", help="a run folder, or the start of an MLflow run id")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="tracking.uri=URI",
        help="the store that has the run",
        default=[],
    )
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--tokens", type=int, default=200, help="the most to add; default: 200")
    manner = parser.add_mutually_exclusive_group()
    manner.add_argument("--temperature", type=float, help="default: 0.8 for text, 0 for answers")
    manner.add_argument(
        "--greedy", dest="temperature", action="store_const", const=0.0, help="temperature 0"
    )
    parser.add_argument("--top-k", type=int, help="sample among this many likeliest tokens")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--trust-code", action="store_true", help="let the run name a model that is not built in"
    )
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = parse_flags(_parser(), arguments)
    overrides = {each.key: each.value for each in map(parse, flags.overrides)}
    require_known(overrides, ["tracking.uri"])
    store = Store.named(overrides.get("tracking.uri"))
    settings = {
        "tokens": conform(flags.tokens, Count, "--tokens"),
        "temperature": conform(flags.temperature, NonNegative | None, "--temperature"),
        "top_k": conform(flags.top_k, Count | None, "--top-k"),
        "seed": flags.seed,
    }
    folder = find_run(flags.run)
    model, task = load_sequence_model(folder, flags.trust_code)
    if not flags.prompt:
        raise UserError("expected at least one character to start from.", "--prompt")
    text = whole_prompt(task, flags.prompt)
    with under("--prompt"):
        characters = continuation(model, task, text, **settings)
    _show(text)
    # One token at a time is too little work for kernels or threads to pay.
    with Backend(fused=False).active():
        for character in characters:
            _show(character)
            text += character
    _show("\n")
    _keep(
        folder,
        store,
        f"{json.dumps({'prompt': flags.prompt, **settings}, ensure_ascii=False)}\n\n{text}\n",
    )
    return 0


def _show(text: str) -> None:
    """A terminal must not obey control characters that the model learnt."""
    shown = (
        re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text) if sys.stdout.isatty() else text
    )
    print(shown, end="", flush=True)


def _keep(folder: RunFolder, store: Store, content: str) -> None:
    file = (
        folder.path / "samples" / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:4]}.txt"
    )
    try:
        write_atomically(file, content)
    except OSError as error:
        print(
            f"warning: the sample cannot be kept in {file.parent}: {error.strerror}.",
            file=sys.stderr,
        )
        return
    if problem := attach(folder, file, store):
        print(
            f"warning: the sample is in {file}, but did not reach MLflow: {problem}",
            file=sys.stderr,
        )
