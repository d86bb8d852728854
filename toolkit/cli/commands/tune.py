"""`toolkit tune`: search for the best setting."""

from collections.abc import Sequence

from toolkit.cli.studies import study_command


def main(arguments: Sequence[str]) -> int:
    return study_command(
        "tune",
        "Search intervals and choices for the best validation score. If none is given, the "
        "optimizer's default ranges are searched.",
        {
            "study.trials=16": "settings to try",
            "study.sampler=tpe": "the sampler: tpe or quasi_random",
            "study.prune=false": "if true, stop trials that fall behind the median",
        },
        "toolkit tune 'optimizer.lr=tag(log,interval(1e-4,0.1))' trainer.batch_size=32,64",
        arguments,
    )
