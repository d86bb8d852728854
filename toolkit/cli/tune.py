"""`toolkit tune`."""

from collections.abc import Sequence

from toolkit.cli.studies import study_command


def main(arguments: Sequence[str]) -> int:
    return study_command(
        "tune",
        "Search intervals and choices for the best setting, on validation data.",
        "toolkit tune 'optimizer.lr=tag(log,interval(1e-4,0.1))' trainer.batch_size=32,64 "
        "study.trials=32",
        arguments,
    )
