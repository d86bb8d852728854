"""What `-m`, `tune` and `compare` have in common."""

import argparse
from collections.abc import Mapping, Sequence

from toolkit.cli.arguments import Parser, parse_flags
from toolkit.config.compose import Composer
from toolkit.tracking.uploader import Uploader

_SHARED_KEYS = {
    "study.tuning_seeds=1": "seeds that each setting is averaged over",
    "sweep.workers=N": "trials at a time; default: one for each core or GPU",
    "hydra.sweep.dir=DIR": "the folder; default: under outputs/",
}


def study_command(
    kind: str, description: str, keys: Mapping[str, str], example: str, arguments: Sequence[str]
) -> int:
    """The `main` of `tune` or `compare`. `keys` are the settings that its help explains."""
    usual = "\n".join(f"  {key:<22}{text}" for key, text in {**keys, **_SHARED_KEYS}.items())
    parser = Parser(kind, description, epilog=f"usual settings:\n{usual}\n\nExample: {example}")
    parser.words("config overrides, as for training, and study.… and sweep.… settings")
    parser.composing()
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    flags = parse_flags(parser, arguments)
    with Uploader() as uploader:
        if "tracking.enabled=false" not in flags.overrides:
            uploader.start()
        composer = Composer(config_dir=flags.config_dir, trust_code=flags.trust_code)
        return run_study(kind, flags.overrides, composer, uploader)


def run_study(kind: str, lines: Sequence[str], composer: Composer, uploader: Uploader) -> int:
    """Run a sweep of this kind in the terminal. Returns the exit status."""
    from toolkit.cli.sweep_output import watch
    from toolkit.sweep.driver import start_sweep

    return watch(lambda observer: start_sweep(kind, lines, composer, observer, uploader), uploader)
