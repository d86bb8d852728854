"""`toolkit export`."""

from collections.abc import Sequence

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import open_model, run_parser


def main(arguments: Sequence[str]) -> int:
    parser = run_parser("export", "Write a trained model as ONNX, for any batch size.", True)
    parser.add_argument("-o", "--output", metavar="FILE.onnx", required=True)
    parser.add_argument(
        "--prepared", action="store_true", help="the network alone, without the preparation"
    )
    flags = parse_flags(parser, arguments)
    open_model(flags).export(flags.output, prepared=flags.prepared)
    print(f"Wrote {flags.output}")
    return 0
