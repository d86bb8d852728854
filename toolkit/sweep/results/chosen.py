"""The trial that stands for a sweep or a study, when it is refitted or exported."""

import os

from toolkit.errors import UserError, listing
from toolkit.storage import RunFolder, SweepFolder, SweepRecord
from toolkit.sweep.compare.analysis.standings import candidate_named
from toolkit.sweep.compare.recommendation import typical_run
from toolkit.system.files import shown
from toolkit.tracking.lookup import find_folder, find_run


def chosen_run(name: str | os.PathLike[str], candidate: str | None = None) -> RunFolder:
    """The named run, a sweep's best, or a typical run of a comparison's candidate.

    The default `candidate` is the recommended one.
    """
    found = find_folder(name := os.fspath(name))
    if isinstance(found, SweepFolder) and (tasks := found.tasks()):
        raise UserError(
            f"{name} has several tasks, each with its own tuned settings. Name one: "
            f"{listing(shown(x.path) for x in tasks.values())}."
        )
    record = found.read(SweepRecord) if isinstance(found, SweepFolder) else None
    if candidate and not (record and record.comparison):
        raise UserError(f"is for a comparison, and {name} is not one. Leave it out.", "--candidate")
    if not isinstance(found, SweepFolder) or record is None:
        return find_run(name)
    if (state := found.current_state()).best is None or state.status == "interrupted":
        if state.status == "finished":
            raise UserError(f"no run of {name} finished, so it has no settings to take.")
        raise UserError(f"{name} has no best run yet. Finish it, or name one of its trials.")
    if record.comparison and (summary := found.read_summary())["verdict"]:
        candidate = candidate and candidate_named(candidate, record.candidates, "--candidate")
        return found.run_of(typical_run(summary, candidate))
    if candidate:
        raise UserError(f"{name} has no verdict yet. Finish it, or name one of its trials.")
    if record.kind == "sweep" and any("data" in x for x in found.read_summary()["settings"]):
        raise UserError(
            f"{name} has a best run for each of several data sets. Name one of its trials, such "
            f"as {shown(found.run_of(state.best).path)}."
        )
    return found.run_of(state.best)
