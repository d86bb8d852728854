"""Running an experiment from Python."""

import shlex
from collections.abc import Sequence

from toolkit.runner.execution import Observer, claim_folder, execute
from toolkit.runner.overrides import parse
from toolkit.runner.planning import Planner
from toolkit.tracking.courier import Courier
from toolkit.tracking.folder import Result
from toolkit.tracking.recovery import recovering


def run(overrides: Sequence[str] | str = ()) -> Result:
    """Train once, as `toolkit` does with the same overrides, but without printing.

    Bad config or input raises `UserError` and leaves no run behind. Divergence does not raise:
    it is the result's `status`.
    """
    lines = shlex.split(overrides) if isinstance(overrides, str) else overrides
    plan, observer = Planner().plan([parse(line) for line in lines]), Observer()
    with recovering(), Courier() as courier:
        result = execute(plan, claim_folder(plan.draft, "hydra.run.dir"), courier, observer)
        for problem in courier.finish():
            observer.warned(problem)
    return result
