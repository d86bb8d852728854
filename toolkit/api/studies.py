"""Grids, searches and comparisons from Python."""

import logging
import os
from typing import Any

from toolkit.api.given import with_data
from toolkit.api.notebook import NotebookProgress
from toolkit.api.overrides import Overrides, lines_of
from toolkit.api.results import StudyResult
from toolkit.config.compose import Composer
from toolkit.errors import UserError
from toolkit.storage import SweepFolder, SweepRecord
from toolkit.sweep.benchmark.summary import summarise_benchmark
from toolkit.sweep.driver import start_sweep
from toolkit.sweep.results.summary import summarise
from toolkit.tracking.lookup import find_folder
from toolkit.tracking.recovery import recovering
from toolkit.tracking.uploader import Uploader


def grid(overrides: Overrides = (), *, data: Any = None, trust_code: bool = False) -> StudyResult:
    """Run a grid search, as `toolkit -m` does: one trial for each combination of the given values.

    Args:
        overrides: As for `toolkit.run`, with a list of values for each key to vary, such as
            `{"optimizer.lr": [0.01, 0.1], "seed": [0, 1]}`. A setting that is itself a list,
            such as `model.hidden`, is varied by a list of lists.
        data: Training data in memory, as for `toolkit.run`. It is copied into the study's folder.
            None reads the data that the config names.
        trust_code: Whether a stored run that is given as the `experiment` may run its Hydra
            callbacks and set its environment variables.

    Returns:
        A `StudyResult`, whose `recommended` is the configuration with the best validation score.

    Raises:
        UserError: If the config or the data is invalid. A trial that fails or diverges raises
            nothing: see the result's `status` and `trials`.
    """
    return _sweep("sweep", overrides, data, trust_code)


def tune(overrides: Overrides = (), *, data: Any = None, trust_code: bool = False) -> StudyResult:
    """Search for the hyperparameters with the best validation score, as `toolkit tune` does.

    `study.trials` is the number of configurations to try. The default sampler is Optuna's TPE.

    Args:
        overrides: As for `toolkit.run`, with the search space among them: a list of choices, or
            a range such as `"tag(log, interval(1e-4, 0.1))"`, for each key to search. If there
            is neither, the optimizer's default ranges are searched.
        data: Training data in memory, as for `toolkit.run`. It is copied into the study's folder.
            None reads the data that the config names.
        trust_code: Whether a stored run that is given as the `experiment` may run its Hydra
            callbacks and set its environment variables.

    Returns:
        A `StudyResult`, whose `recommended` is the best configuration that was found.

    Raises:
        UserError: If the config or the data is invalid. A trial that fails or diverges raises
            nothing: see the result's `status` and `trials`.
    """
    return _sweep("tune", overrides, data, trust_code)


def compare(
    overrides: Overrides = (), *, data: Any = None, trust_code: bool = False
) -> StudyResult:
    """Compare candidates, such as optimizers, and recommend one, as `toolkit compare` does.

    Each candidate is tuned with the same number of trials. Its best one is then trained with
    new seeds, and scored on held-out rows. The recommendation comes with an upper confidence bound
    on how far it is behind the best candidate.

    Args:
        overrides: As for `toolkit.run`. Lists give the candidates, as in
            `{"optimizer": ["sgd", "adamw"]}`. A range, as for `toolkit.tune`, is searched for
            every candidate.
        data: Training data in memory, as for `toolkit.run`. It is copied into the study's folder.
            None reads the data that the config names.
        trust_code: Whether a stored run that is given as the `experiment` may run its Hydra
            callbacks and set its environment variables.

    Returns:
        A `StudyResult`, with the `recommended` candidate and the `verdict`.

    Raises:
        UserError: If the config or the data is invalid. A trial that fails or diverges raises
            nothing: see the result's `status` and `trials`.
    """
    return _sweep("compare", overrides, data, trust_code)


def load_study(study: str | os.PathLike[str], *, trust_code: bool = False) -> StudyResult:
    """Load the results of a stored grid search, hyperparameter search or comparison.

    Nothing is trained. A study that has not finished gives the results of its trials so far.

    Args:
        study: The study's folder, or a prefix of its MLflow run id.
        trust_code: Whether `best.predictions()` may import code that is not built in, such as
            your own model class. Set it only for a study that you trust.

    Returns:
        A `StudyResult`.
    """
    if not isinstance(folder := find_folder(os.fspath(study)), SweepFolder):
        hint = (
            "It is a single run: use toolkit.load." if folder else "Name a folder with sweep.json."
        )
        raise UserError(f"'{os.fspath(study)}' is not a sweep or a study. {hint}")
    status = folder.current_state().status
    if status in ("finished", "failed") and (folder.path / "summary.json").exists():
        summary = folder.read_summary()
    elif folder.read(SweepRecord).tasks:
        summary = summarise_benchmark(folder, {k: summarise(x) for k, x in folder.tasks().items()})
    else:
        summary = summarise(folder)
    return StudyResult(folder.path, status, summary, trust_code=trust_code)


def _sweep(kind: str, overrides: Overrides, data: Any, trust_code: bool) -> StudyResult:
    composer = Composer(trust_code=trust_code)
    with (
        NotebookProgress() as progress,
        with_data(lines_of(overrides, composer), data, "hydra.sweep.dir", composer) as lines,
        recovering(),
        Uploader() as uploader,
    ):
        ended = start_sweep(kind, lines, composer, progress, uploader)
        for problem in uploader.finish():
            progress.warned(problem)
    study = load_study(ended.path, trust_code=True)
    if failed := [each for each in study.summary["trials"] if each["status"] == "failed"]:
        first = f"trial {failed[0]['trial']}: {failed[0]['error']}"
        logging.getLogger("toolkit").warning(f"{len(failed):,} trial(s) failed, first {first}")
    return study
