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
    """Train every combination of some values, as `toolkit -m` does.

    Args:
        overrides: As for `run`, with a list of the values to try for some keys. A setting that is a
            list itself, such as `model.hidden`, takes a list of lists.
        data: As for `run`.
        trust_code: As for `run`.
    """
    return _sweep("sweep", overrides, data, trust_code)


def tune(overrides: Overrides = (), *, data: Any = None, trust_code: bool = False) -> StudyResult:
    """Search for the best setting on validation data, as `toolkit tune` does.

    Args:
        overrides: As for `grid`, and ranges such as "tag(log, interval(1e-4, 0.1))". With neither,
            the optimizer's own ranges are searched.
        data: As for `run`.
        trust_code: As for `run`.
    """
    return _sweep("tune", overrides, data, trust_code)


def compare(
    overrides: Overrides = (), *, data: Any = None, trust_code: bool = False
) -> StudyResult:
    """Tune each candidate alike, and recommend one with an error bound, as `toolkit compare` does.

    Args:
        overrides: As for `tune`. Lists give the candidates, as in {"optimizer": ["sgd", "adamw"]}.
        data: As for `run`.
        trust_code: As for `run`.
    """
    return _sweep("compare", overrides, data, trust_code)


def load_study(study: str | os.PathLike[str], *, trust_code: bool = False) -> StudyResult:
    """The result of a grid, a search or a comparison. Nothing is trained or written.

    Args:
        study: Its folder, or the start of its MLflow id.
        trust_code: Whether its `best` run may import code that is not built in, to predict.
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
