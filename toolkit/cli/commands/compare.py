"""`toolkit compare`: tune candidates, confirm them and recommend one."""

from collections.abc import Sequence

from toolkit.cli.studies import study_command


def main(arguments: Sequence[str]) -> int:
    return study_command(
        "compare",
        "Tune each candidate of the comma lists alike, and recommend one, with an error bound.",
        {
            "study.budget=10m": "go on until decided, for at most this long",
            "study.trials=16": "settings to try for each candidate and split; 0 tunes nothing",
            "study.seeds=10": "confirming runs of each candidate, spread over the splits",
            "study.splits=N": "outer splits; default: by the size of the data",
            "study.tasks=[a,b]": "experiments to compare them on; so does data=digits,diabetes",
            "study.baseline=NAME": "the candidate that wins, ties and losses are counted against",
            "study.margin=X": "the largest difference that counts as none",
        },
        "toolkit compare optimizer=sgd,adamw,muon study.budget=5m",
        arguments,
    )
