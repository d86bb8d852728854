"""`toolkit refit`: train a run's settings, or a study's best, on all rows."""

from collections.abc import Sequence

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import run_parser
from toolkit.cli.running import show_result
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import parse
from toolkit.errors import UserError, listing
from toolkit.runner.refit import refit_spec
from toolkit.runner.run import Run
from toolkit.storage import RunFolder, SweepFolder, SweepRecord
from toolkit.storage.stored_run import StoredRun
from toolkit.sweep.compare.recommendation import typical_run
from toolkit.system.files import quoted, shown
from toolkit.tracking.lookup import find_folder, find_run
from toolkit.tracking.uploader import Uploader


def main(arguments: Sequence[str]) -> int:
    parser = run_parser("refit", "Train a run's settings, or a study's best, anew on all rows.")
    parser.words("hydra.run.dir, seed, a moved data.path, backend.… or tracking.…")
    flags = parse_flags(parser, arguments)
    run = StoredRun(_source(flags.run), flags.trust_code)
    spec, inputs = refit_spec(run, [parse(line) for line in flags.overrides])
    with Uploader() as uploader, Terminal(uploader) as terminal:
        if spec.store:
            uploader.start()
        terminal.rows([("refit", f"{shown(run.folder.path)}, whose scores are the ones to quote")])
        result = Run(spec, inputs, terminal, uploader).start(f"refit {quoted(run.folder.path)}")
        return show_result(spec, result, terminal)


def _source(name: str) -> RunFolder:
    """The run of this name, the best run of a sweep, or a typical one of a recommendation."""
    if not isinstance(found := find_folder(name), SweepFolder):
        return found or find_run(name)
    if tasks := found.tasks():
        raise UserError(
            f"{name} has several tasks. Name one: {listing(shown(x.path) for x in tasks.values())}."
        )
    if (state := found.current_state()).best is None or state.status == "interrupted":
        if state.status == "finished":
            raise UserError(f"no run of {name} finished, so there is nothing to refit.")
        raise UserError(f"{name} has no best run yet. Finish it, or name one of its trials.")
    if found.read(SweepRecord).comparison and (summary := found.read_summary())["verdict"]:
        return RunFolder(found.path / str(typical_run(summary)))
    return RunFolder(found.path / str(state.best))
