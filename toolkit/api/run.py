"""Running an experiment from Python."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolkit.api.load import load
from toolkit.backend.ranks import join
from toolkit.config.overrides import parse
from toolkit.errors import RankError, UserError
from toolkit.runner.distributed import follow
from toolkit.runner.resolve import Resolver
from toolkit.runner.run import Run
from toolkit.storage import Result
from toolkit.tracking.recovery import recovering
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunResult(Result):
    """The `Result` of a run that this process has trained, and whose code it therefore trusts."""

    def predictions(self, split: str = "test", *, inputs: bool = True) -> "pd.DataFrame":
        """The best checkpoint's predictions for the run's own rows. See `TrainedModel`."""
        return load(self.path, trust_code=True).predictions(split, inputs=inputs)


def run(overrides: Sequence[str] | str = ()) -> RunResult:
    """Train once, as `toolkit` does with the same overrides, but without printing.

    Bad config or input raises `UserError` and leaves no run behind. Divergence does not raise:
    it is the result's `status`. Under mpiexec every rank must call it, and gets the same.
    """
    if (ranks := join()).rank:
        if isinstance(result := follow(), BaseException):
            raise result
        assert isinstance(result, RunResult)
        return result
    try:
        result = _run(overrides)
    except BaseException as error:
        ranks.tell(error if isinstance(error, UserError) else RankError(f"rank 0 ended: {error!r}"))
        raise
    ranks.tell(result)
    return result


def _run(overrides: Sequence[str] | str) -> RunResult:
    lines = shlex.split(overrides) if isinstance(overrides, str) else overrides
    resolver, observer = Resolver(), Observer()
    spec = resolver.resolve([parse(line) for line in lines])
    with recovering(), Uploader() as uploader:
        result = Run(spec, resolver.inputs.load(spec), observer, uploader).start()
        for problem in uploader.finish():
            observer.warned(problem)
    for warning in result.warnings:
        logging.getLogger("toolkit").warning(warning)
    return RunResult(**vars(result))
