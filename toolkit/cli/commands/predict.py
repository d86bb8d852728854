"""`toolkit predict`: write a trained model's predictions."""

import sys
from collections.abc import Sequence
from pathlib import Path

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import open_model, open_run, reading_options, run_parser, take_backend
from toolkit.config.overrides import parse
from toolkit.data.tasks import Classification
from toolkit.errors import UserError
from toolkit.inference.output import write
from toolkit.inference.splits import target_name
from toolkit.scoring.heads import PREDICTION
from toolkit.system.files import replacing

_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet", "")


def main(arguments: Sequence[str]) -> int:
    parser = run_parser("predict", "Predict for new examples, in their own labels and units.", True)
    if not any(each.startswith("--split") for each in arguments):
        kinds = "a table, arrays, images, or lines of text"
        parser.add_argument("input", metavar="INPUT", help=kinds)
    parser.add_argument(
        "--split",
        choices=["train", "val", "test"],
        help="predict for this split of the run's own data instead of INPUT",
    )
    parser.words("options for reading INPUT, and backend=cupy for a GPU", "data.key=value")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=".csv, .tsv, .jsonl or .parquet; default: CSV on standard output",
    )
    parser.switch("--no-inputs", "leave the input's own columns out")
    flags = parse_flags(parser, arguments)
    if flags.split and ("input" in flags or any("=" not in each for each in flags.overrides)):
        raise UserError("name either an INPUT, or one of the run's own splits with --split.")
    take_backend(flags)
    options = reading_options(overrides := [parse(line) for line in flags.overrides])
    run, inputs, labels = open_run(flags), not flags.no_inputs, {}
    own = [(run.config["data"] | options).get(f"{x}path") for x in ("", "val_", "test_")]
    output = _checked(flags.output, own if flags.split else [flags.input])
    model = open_model(flags, run)
    if flags.split:
        batches = model.split_batches(flags.split, inputs, overrides)
    else:
        batches = model.predict_batches(flags.input, inputs, options)
    if isinstance(task := run.task, Classification) and task.label_type in ("bool", "float"):
        spellings = task.classes if task.label_type == "bool" else map(str, task.labels)
        labels = dict(zip(task.labels.tolist(), spellings, strict=True))
    target = target_name(run) if flags.split else ""
    target = f"input_{target}" if target in ("row", PREDICTION) else target
    if output is None:
        write(batches, sys.stdout.buffer, "", labels, target)
        return 0
    try:
        with replacing(output) as file:
            count = write(batches, file, output.suffix.lower(), labels, target)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}.", "--output") from error
    print(f"Wrote {count:,} prediction(s) to {output}")
    return 0


def _checked(name: str | None, sources: Sequence[str | None]) -> Path | None:
    if name in (None, "-", "/dev/stdout"):
        return None
    output = Path(str(name))
    if output.suffix.lower() not in _SUFFIXES:
        raise UserError(
            f"expected .csv, .tsv, .jsonl or .parquet, got {output.suffix}.", "--output"
        )
    if output.exists() and not output.is_file():
        raise UserError(f"{output} is not a plain file. Name one.", "--output")
    if output.resolve() in [Path(each).resolve() for each in sources if each]:
        raise UserError("is the input, which would be lost. Name another file.", "--output")
    return output
