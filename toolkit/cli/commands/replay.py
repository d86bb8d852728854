"""`toolkit replay`: train a run again, and compare it with its record."""

from collections.abc import Sequence

from toolkit.cli import summaries
from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import open_run, run_parser
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import parse
from toolkit.runner.replay import replay


def main(arguments: Sequence[str]) -> int:
    parser = run_parser("replay", "Train a run again, and compare every step with its record.")
    parser.words("may set data.path if the data has moved, or backend.…")
    flags = parse_flags(parser, arguments)
    with Terminal() as terminal:
        run = open_run(flags)
        found = replay(run, [parse(line) for line in flags.overrides], terminal)
    link = summaries.dashboard(run.folder.path)
    if not found.difference:
        notes = [("despite", f"{kind}: {text}") for kind, text in found.changes.items()]
        terminal.rows([("result", f"identical, over {found.step:,} steps"), *notes, *link])
        return 0
    if found.damaged:
        verdict = f"the run repeats, but {found.damaged} is damaged at step {found.step:,}"
        terminal.rows([("result", f"{verdict}: {found.difference}"), *link])
        return 1
    causes = [f"{kind}: {text}" for kind, text in found.changes.items()] or [
        "nothing on record. Look for a changed library, for randomness or state in any code of "
        "your own, or for damage to the record"
    ]
    verdict = f"differs from step {found.step:,}: {found.difference}"
    terminal.rows([("result", verdict), *(("changed", cause) for cause in causes), *link])
    return 1
