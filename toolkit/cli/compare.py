"""`toolkit compare`."""

from collections.abc import Sequence

from toolkit.cli.studies import study_command


def main(arguments: Sequence[str]) -> int:
    return study_command(
        "compare",
        "Tune each candidate of the comma lists alike, confirm on fresh seeds, and give a verdict.",
        "toolkit compare optimizer=sgd,adamw,muon study.trials=16 study.seeds=10",
        arguments,
    )
