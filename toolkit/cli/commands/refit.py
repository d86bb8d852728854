"""`toolkit refit`: train a run's settings, or a study's best, on all rows."""

from collections.abc import Sequence

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import run_parser
from toolkit.cli.running import show_result
from toolkit.cli.summaries import serving
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import parse
from toolkit.runner.refit import refit_spec
from toolkit.runner.run import Run
from toolkit.storage.stored_run import StoredRun
from toolkit.sweep.results.chosen import chosen_run
from toolkit.system.files import quoted, shown
from toolkit.tracking.uploader import Uploader


def main(arguments: Sequence[str]) -> int:
    parser = run_parser("refit", "Train a run's settings, or a study's best, anew on all rows.")
    parser.words("may set hydra.run.dir, seed, data.path if it moved, backend.… or tracking.…")
    flags = parse_flags(parser, arguments)
    run = StoredRun(chosen_run(flags.run), flags.trust_code)
    spec, inputs = refit_spec(run, [parse(line) for line in flags.overrides])
    with Uploader() as uploader, Terminal(uploader) as terminal:
        if spec.store:
            uploader.start()
        source = f"This run takes its settings and its length from {shown(run.folder.path)}."
        terminal.rows([("refit", f"{source} For test scores, quote those of {flags.run}.")])
        result = Run(spec, inputs, terminal, uploader).start(f"refit {quoted(run.folder.path)}")
        if (status := show_result(spec, result, terminal)) == 0:
            terminal.unbroken_rows(serving(result.path))
        return status
