"""`toolkit compare`: tune candidates, confirm them and recommend one."""

from collections.abc import Sequence

from toolkit.cli.studies import study_command


def main(arguments: Sequence[str]) -> int:
    return study_command(
        "compare",
        "Tune each candidate with the same number of trials, and recommend one, with a confidence "
        "bound. Comma lists give the candidates.",
        {
            "study.budget=10m": "add runs until it is decided, for at most this long",
            "study.trials=16": "settings to try for each candidate and split; 0 tunes nothing",
            "study.seeds=10": "runs that score each tuned candidate, spread over the splits",
            "study.splits=N": "outer train/test splits; default: by the size of the data",
            "study.tasks=[a,b]": "experiments to compare on; data=digits,diabetes also gives tasks",
            "study.baseline=NAME": "the candidate that wins, ties and losses are counted against",
            "study.margin=X": "the largest difference that counts as a tie",
        },
        "toolkit compare optimizer=sgd,adamw,muon study.budget=5m",
        arguments,
    )
