"""`toolkit export`: write a trained model as ONNX, or its optimizer as code."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import open_model, run_parser
from toolkit.cli.printing import Printer, write_output
from toolkit.errors import UserError
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import shown


def main(arguments: Sequence[str]) -> int:
    about = "Write a trained model as ONNX, or its optimizer as optax or PyTorch code."
    parser = run_parser("export", about, True)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.add_argument(
        "--optimizer",
        choices=["optax", "torch"],
        help="write the optimizer and its schedule for this library; RUN may then be a study",
    )
    parser.add_argument(
        "--candidate",
        metavar="NAME",
        help="with --optimizer, a comparison's candidate; default: the recommended one",
    )
    parser.switch("--prepared", "export only the network, which takes preprocessed inputs")
    flags = parse_flags(parser, arguments)
    if flags.optimizer:
        return _export_optimizer(flags)
    if flags.candidate:
        raise UserError("goes with --optimizer. For a model, name the run's folder.", "--candidate")
    open_model(flags).export(flags.output, prepared=flags.prepared)
    _describe(Path(flags.output))
    return 0


def _export_optimizer(flags: argparse.Namespace) -> int:
    from toolkit.codegen import optimizer_code
    from toolkit.sweep.results.chosen import chosen_run

    if flags.prepared or flags.checkpoint != "best":
        flag = "--prepared" if flags.prepared else "--checkpoint"
        raise UserError("is for the model. Leave it out, or leave --optimizer out.", flag)
    path = Path(flags.output).expanduser()
    if path.suffix != ".py" or path.stem in ("optax", "torch", "jax", "numpy"):
        raise UserError(
            f"expected a .py file whose name shadows no library, such as tuned.py, got '{path}'.",
            "--output",
        )
    run = StoredRun(chosen_run(flags.run, flags.candidate), flags.trust_code)
    code = optimizer_code(run, flags.optimizer)
    Printer().line(f"optimizer={run.config['choices']['optimizer']} of {shown(run.folder.path)}")
    write_output(path, code)
    return 0


def _describe(path: Path) -> None:
    from toolkit.export import ports

    printer = Printer()
    rows = [
        (role, port.name, port.type, f"[{', '.join(map(str, port.shape))}]")
        for role, own in zip(("input", "output"), ports(path), strict=True)
        for port in own
    ]
    printer.table(("", "name", "type", "shape"), rows)
    printer.line(f"Wrote {path}")
