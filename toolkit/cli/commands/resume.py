"""`toolkit resume`: finish or extend a run, a sweep or a study."""

from collections.abc import Sequence
from functools import partial

from toolkit.cli.arguments import parse_flags
from toolkit.cli.opening import run_parser
from toolkit.cli.running import show_result
from toolkit.cli.terminal import Terminal
from toolkit.config.overrides import parse
from toolkit.runner.resume import resume
from toolkit.storage import SweepFolder
from toolkit.storage.stored_run import StoredRun
from toolkit.tracking.lookup import find_folder, find_run
from toolkit.tracking.uploader import Uploader


def main(arguments: Sequence[str]) -> int:
    parser = run_parser(
        "resume",
        "Finish a run, a sweep or a study, as if it had never stopped, or extend it.",
    )
    parser.words(
        "a greater trainer.epochs or trainer.steps, a moved data.path, backend.…, sweep.… or "
        "tracking.uri; for a study also more study.seeds or study.trials, a study.budget, or a "
        "longer list of candidates or tasks"
    )
    flags = parse_flags(parser, arguments)
    if isinstance(found := find_folder(flags.run), SweepFolder):
        return _resume_sweep(found, flags.overrides, flags.trust_code)
    run = StoredRun(found or find_run(flags.run), flags.trust_code)
    overrides = [parse(line) for line in flags.overrides]
    with Uploader() as uploader, Terminal(uploader=uploader) as terminal:
        if run.config["tracking"]["enabled"]:
            uploader.start()
        spec, result = resume(run, overrides, terminal, uploader)
        return show_result(spec, result, terminal)


def _resume_sweep(folder: SweepFolder, lines: Sequence[str], trusted: bool) -> int:
    from toolkit.cli.sweep_output import watch
    from toolkit.sweep.driver import resume_sweep

    with Uploader() as uploader:
        work = partial(resume_sweep, folder, lines, trusted, uploader=uploader)
        return watch(work, uploader, trusted)
