"""`toolkit train`: one run, or with -m a sweep."""

import argparse
from collections.abc import Sequence

from toolkit.cli import hydra_flags
from toolkit.cli.arguments import add_trust_flag, parse_flags
from toolkit.cli.help import help_text
from toolkit.cli.studies import run_study
from toolkit.config.compose import Composer
from toolkit.config.hydra_app import hydra_parser
from toolkit.config.hydra_keys.modes import asks_for_sweep
from toolkit.errors import UserError
from toolkit.tracking.uploader import Uploader


def main(arguments: Sequence[str]) -> int:
    add_trust_flag(parser := hydra_parser())
    flags = parse_flags(parser, arguments)
    if flags.config_path or flags.experimental_rerun:
        raise UserError(
            "--config-path and --experimental-rerun are not supported. Put your files in ./conf "
            "and ./experiments, or name a folder with --config-dir."
        )
    if flags.help:
        print(help_text(Composer(config_dir=flags.config_dir)))
        return 0
    if hydra_flags.wanted(flags):
        hydra_flags.show(parser, flags, _composer(flags))
        return 0
    with Uploader() as uploader:
        if "tracking.enabled=false" not in flags.overrides:
            uploader.start()  # Now, since importing MLflow takes longer than a small run.
        composer = _composer(flags)
        if flags.multirun or asks_for_sweep(flags.overrides, composer):
            return run_study("sweep", flags.overrides, composer, uploader)
        from toolkit.cli.running import single_run

        return single_run(flags.overrides, composer, uploader)


def _composer(flags: argparse.Namespace) -> Composer:
    return Composer(flags.config_name or "toolkit", flags.config_dir, trust_code=flags.trust_code)
