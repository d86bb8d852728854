"""A single run as the terminal shows it."""

from collections.abc import Sequence

from toolkit.cli import summaries
from toolkit.cli.terminal import Terminal
from toolkit.runner.execution import claim_folder, execute
from toolkit.runner.loader import Loader
from toolkit.runner.overrides import parse
from toolkit.runner.planning import Plan, Planner
from toolkit.tracking.courier import Courier
from toolkit.tracking.folder import Result


def single(lines: Sequence[str], loader: Loader, courier: Courier) -> int:
    plan = Planner(loader).plan([parse(line) for line in lines])
    with Terminal(courier=courier) as terminal:
        result = execute(plan, claim_folder(plan.draft, "hydra.run.dir"), courier, terminal)
        return conclude(plan, result, terminal)


def conclude(plan: Plan, result: Result, terminal: Terminal) -> int:
    terminal.clear()
    terminal.rows(summaries.outcome(plan, result))
    if plan.config["trainer"]["profile"] and (result.path / "profile.txt").exists():
        terminal.line("\n" + "\n".join((result.path / "profile.txt").read_text().splitlines()[:26]))
    terminal.finish(result.path, plan.store)
    return 0 if result.status == "finished" else 1
