"""`toolkit eval`: score a trained model."""

import json
import os
from collections.abc import Sequence

from toolkit.cli import summaries
from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import open_model, open_run, reading_options, run_parser, take_backend
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import parse
from toolkit.errors import UserError
from toolkit.inference.splits import own_split
from toolkit.storage import finite
from toolkit.system.files import shown


def main(arguments: Sequence[str]) -> int:
    parser = run_parser(
        "eval", "Score a trained model, on its own test split or on other data.", True
    )
    parser.words(
        "a file to score in full, data.… options for reading it, and backend=cupy for a GPU",
        "FILE | data.key=value",
    )
    parser.add_argument(
        "--split",
        choices=["train", "val", "test"],
        help="the split of the run's own data to score; default: test",
    )
    parser.switch("--json", "print the metrics as one JSON object")
    flags = parse_flags(parser, arguments)
    take_backend(flags)
    run, terminal = open_run(flags), Terminal()
    lines = [
        x if "=" in x and not os.path.exists(x) else f"data.path='{x}'" for x in flags.overrides
    ]
    overrides = [parse(line) for line in lines if line != f"data={run.config['choices']['data']}"]
    options, model = reading_options(overrides), open_model(flags, run)
    file = options.pop("path", None) or options.pop("test_path", None)
    is_published = run.config["choices"]["data"].endswith("mnist") and os.path.isdir(file or "")
    if file and not flags.split and not is_published:
        # A command copied from training repeats settings that the model has already.
        for key in options.keys() - model.options:
            if key in run.config["data"] and options[key] == run.config["data"][key]:
                del options[key]
        name, what, scores = "test", file, model.evaluate(file, **options)
    else:
        name = flags.split or "test"
        split, changed = own_split(run, name, overrides)
        if changed:
            terminal.warned(
                f"this is not the run's own split, so training may have seen some of it: {changed}."
            )
        what, scores = f"the {name} split", model.evaluate_split(split)
    count = int(scores.pop("examples"))
    if len(finite(scores)) < len(scores):
        raise UserError("the model's outputs are not finite on this data. Check its units.")
    metrics = {f"{name}/{key}": value for key, value in scores.items()}
    if flags.json:
        print(json.dumps({"examples": count, "step": model.step, "metrics": metrics}))
    else:
        about = [
            ("model", f"{shown(model.path)}, at step {model.step:,}"),
            ("data", f"{what}: {count:,} examples"),
        ]
        scored = (name, summaries.metrics_of(metrics, name))
        terminal.rows([*about, scored, *summaries.dashboard(model.path)])
    return 0
