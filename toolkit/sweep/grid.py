"""A grid sweep: every combination of the values on the command line."""

import itertools
import math
from collections.abc import Sequence

from toolkit.errors import UserError
from toolkit.runner.overrides import MAX_TRIALS, parse_sweep
from toolkit.runner.planning import Plan, Planner


def plan_grid(lines: Sequence[str], planner: Planner) -> list[Plan]:
    """Validate every trial. Trials that differ only in settings they do not use are one."""
    axes = [parse_sweep(line, planner.loader) for line in lines]
    for axis in axes:
        if len(axis) > 1 and axis[0].is_under("hydra"):
            raise UserError("cannot be swept. Give it one value.", axis[0].key)
    if (size := math.prod(map(len, axes))) > MAX_TRIALS:
        raise UserError(f"this grid has {size:,} trials, and a sweep takes 1 to {MAX_TRIALS:,}.")
    plans = [planner.plan_trial(overrides) for overrides in itertools.product(*axes)]
    planner.require_used(plans)
    distinct: dict[str, Plan] = {}
    for plan in plans:
        distinct.setdefault(plan.identity, plan)
    return list(distinct.values())
