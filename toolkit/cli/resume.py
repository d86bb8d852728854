"""`toolkit resume`."""

from collections.abc import Sequence

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import open_run, run_parser
from toolkit.cli.running import conclude
from toolkit.cli.terminal import Terminal
from toolkit.runner.overrides import parse
from toolkit.runner.resuming import resume
from toolkit.tracking.courier import Courier


def main(arguments: Sequence[str]) -> int:
    parser = run_parser("resume", "Finish a run, to the same bits as if it had never stopped.")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        default=[],
        help="a greater trainer.epochs or trainer.steps, a moved data.path, or tracking.uri",
    )
    flags = parse_flags(parser, arguments)
    run, overrides = open_run(flags), [parse(line) for line in flags.overrides]
    with Courier() as courier, Terminal(courier=courier) as terminal:
        if run.config["tracking"]["enabled"]:
            courier.start()
        plan, result = resume(run, overrides, courier, terminal)
        return conclude(plan, result, terminal)
