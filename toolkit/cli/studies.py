"""What `-m`, `tune` and `compare` have in common."""

import argparse
from collections.abc import Sequence

from toolkit.cli.arguments import parse_flags
from toolkit.runner.loader import Loader
from toolkit.tracking.courier import Courier


def study_command(kind: str, description: str, example: str, arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        f"toolkit {kind}", description=description, epilog=f"Example: {example}"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="as for training, and study.… and sweep.…"
    )
    parser.add_argument("-cd", "--config-dir", help="another folder of config files")
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    flags = parse_flags(parser, arguments)
    with Courier() as courier:
        if "tracking.enabled=false" not in flags.overrides:
            courier.start()
        return run_study(kind, flags.overrides, Loader(config_dir=flags.config_dir), courier)


def run_study(kind: str, lines: Sequence[str], loader: Loader, courier: Courier) -> int:
    from toolkit.cli.sweeping import watch
    from toolkit.runner.planning import Planner
    from toolkit.sweep.conducting import begin

    return watch(lambda audience: begin(kind, lines, Planner(loader), courier, audience), courier)
