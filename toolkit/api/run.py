"""Running an experiment from Python."""

import logging
from typing import Any

from toolkit.api.given import with_data
from toolkit.api.notebook import NotebookProgress
from toolkit.api.overrides import Overrides, lines_of
from toolkit.api.results import RunResult
from toolkit.backend.ranks import join
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.errors import RankError, UserError
from toolkit.runner.distributed import follow
from toolkit.runner.resolve import Resolver
from toolkit.runner.run import Run
from toolkit.tracking.recovery import recovering
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer


def run(overrides: Overrides = (), *, data: Any = None, trust_code: bool = False) -> RunResult:
    """Train one model, as the `toolkit` command does with the same overrides.

    The run is written to a folder and logged to MLflow. A progress bar is shown in Jupyter, and
    elsewhere only warnings are printed. Under `mpiexec` every rank must call this function, and
    each gets the same result.

    Args:
        overrides: Changes to the default config: a dict such as `{"optimizer.lr": 0.1}`, a list
            of `key=value` strings, or one string of them separated by spaces.
        data: Training data in memory: a DataFrame, whose target column `data.target` names, a
            pair `(x, y)`, or a `Dataset`. It is copied into the run's folder. None reads the data
            that the config names.
        trust_code: Whether a stored run that is given as the `experiment` may run its Hydra
            callbacks and set its environment variables.

    Returns:
        A `RunResult`. Divergence raises nothing, and shows in its `status`.

    Raises:
        UserError: If the config or the data is invalid. No folder is left behind.
    """
    if (ranks := join()).rank:
        if isinstance(result := follow(), BaseException):
            raise result
        assert isinstance(result, RunResult)
        return result
    try:
        with NotebookProgress() as progress:
            result = run_with(progress, overrides, data, trust_code)
    except BaseException as error:
        ranks.tell(error if isinstance(error, UserError) else RankError(f"rank 0 ended: {error!r}"))
        raise
    ranks.tell(result)
    for warning in result.warnings:
        logging.getLogger("toolkit").warning(warning)
    return result


def run_with(
    observer: Observer, overrides: Overrides, data: Any, trust_code: bool = False
) -> RunResult:
    """Train as `run` does, without joining MPI ranks, and report progress to `observer`."""
    resolver = Resolver(Composer(trust_code=trust_code))
    with with_data(lines_of(overrides), data, "hydra.run.dir", resolver.composer) as lines:
        spec = resolver.resolve([parse(line) for line in lines])
        with recovering(), Uploader() as uploader:
            result = Run(spec, resolver.inputs.load(spec), observer, uploader).start()
            for problem in uploader.finish():
                observer.warned(problem)
    return RunResult(**vars(result))
