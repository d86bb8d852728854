"""Runs and sweeps as the terminal shows them."""

import traceback
from collections.abc import Sequence

from toolkit.cli import summaries
from toolkit.cli.terminal import Terminal
from toolkit.errors import UserError
from toolkit.runner.execution import claim_folder, execute
from toolkit.runner.loader import Loader
from toolkit.runner.overrides import parse
from toolkit.runner.planning import Plan, Planner
from toolkit.sweep.grid import plan_grid
from toolkit.tracking.courier import Courier
from toolkit.tracking.folder import Result, claim


def single(lines: Sequence[str], loader: Loader, courier: Courier) -> int:
    plan = Planner(loader).plan([parse(line) for line in lines])
    with Terminal(courier=courier) as terminal:
        result = execute(plan, claim_folder(plan, "hydra.run.dir"), courier, terminal)
        return conclude(plan, result, terminal)


def conclude(plan: Plan, result: Result, terminal: Terminal) -> int:
    terminal.clear()
    terminal.rows(summaries.outcome(plan, result))
    if plan.config["trainer"]["profile"]:
        terminal.line("\n" + "\n".join((result.path / "profile.txt").read_text().splitlines()[:26]))
    terminal.finish(result.path, plan.store)
    return 0 if result.status == "finished" else 1


def sweep(lines: Sequence[str], loader: Loader, courier: Courier) -> int:
    plans = plan_grid(lines, Planner(loader))
    path, results = claim_folder(plans[0], "hydra.sweep.dir"), []
    labels = summaries.trial_labels(plans)
    for number, (plan, label) in enumerate(zip(plans, labels, strict=True)):
        folder = claim(path / str(number), "hydra.sweep.dir", exact=True)
        with Terminal(f"[{number + 1}/{len(plans)}] {label}") as terminal:
            try:
                results.append(execute(plan, folder, courier, terminal))
            except Exception as error:  # One trial's failure must not cost the others.
                said = str(error) if isinstance(error, UserError) else traceback.format_exc()
                terminal.warned(f"trial {number} failed: {said}")
                results.append(Result(folder, "failed"))
    terminal.table(*summaries.ranking(plans, labels, results))
    Terminal(courier=courier).finish(path, plans[0].store)
    return int(any(result.status == "failed" for result in results))
