"""Refitting a run or a study from Python."""

import os

from toolkit.api.notebook import NotebookProgress
from toolkit.api.overrides import Overrides, lines_of
from toolkit.api.results import RunResult
from toolkit.config.overrides import parse
from toolkit.runner.refit import refit_spec
from toolkit.runner.run import Run
from toolkit.storage.stored_run import StoredRun
from toolkit.sweep.results.chosen import chosen_run
from toolkit.system.files import quoted
from toolkit.tracking.recovery import recovering
from toolkit.tracking.uploader import Uploader


def refit(
    run: str | os.PathLike[str], overrides: Overrides = (), *, trust_code: bool = False
) -> RunResult:
    """Train a run's configuration, or a study's recommended one, on all rows.

    This is what `toolkit refit` does. The new run holds out no rows, so it has no test metrics.

    Args:
        run: A `RunResult` or a `StudyResult`, its folder, or a prefix of its MLflow run id.
        overrides: Other values for `hydra.run.dir`, `seed`, `backend.…`, `tracking.…` or the path
            of data that has moved, in any form that `toolkit.run` takes.
        trust_code: Whether to import code that the run names and that is not built in.

    Returns:
        A `RunResult`, which `toolkit.load` turns into a model.
    """
    stored = StoredRun(chosen_run(run), trust_code)
    with NotebookProgress() as progress, recovering(), Uploader() as uploader:
        spec, inputs = refit_spec(stored, [parse(line) for line in lines_of(overrides)])
        result = Run(spec, inputs, progress, uploader).start(f"refit {quoted(stored.folder.path)}")
        for problem in uploader.finish():
            progress.warned(problem)
    return RunResult(**vars(result))
