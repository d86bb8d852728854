"""A single run as the terminal shows it."""

from collections.abc import Sequence

from toolkit.build.spec import RunSpec
from toolkit.cli import summaries
from toolkit.cli.terminal import Terminal
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.errors import SeveralValuesError
from toolkit.runner.resolve import Resolver
from toolkit.runner.run import Run
from toolkit.storage import Result, RunFolder
from toolkit.system.files import shown
from toolkit.tracking.uploader import Uploader


def single_run(lines: Sequence[str], composer: Composer, uploader: Uploader) -> int:
    """Resolve, build and train one run. Returns the exit status."""
    resolver = Resolver(composer)
    try:
        overrides = [parse(line) for line in lines]
    except SeveralValuesError as error:
        error.problem += " To sweep over them, add -m."
        raise
    spec = resolver.resolve(overrides)
    with Terminal(uploader) as terminal:
        result = Run(spec, resolver.inputs.load(spec), terminal, uploader).start()
        return show_result(spec, result, terminal)


def _layer_plot(result: Result) -> str:
    """Draw the run's plots, which are otherwise only drawn for MLflow, and name that of layers."""
    from toolkit.tracking.plots.files import plot_files

    is_drawn = "layers.png" in plot_files(RunFolder(result.path))
    return shown(result.path / "plots" / "layers.png") if is_drawn else "none were logged"


def show_result(spec: RunSpec, result: Result, terminal: Terminal) -> int:
    """Show how a run went, and return the exit status."""
    terminal.clear()
    terminal.rows(summaries.result_rows(spec, result))
    for warning in result.warnings:
        terminal.warned(warning)
    if spec.trainer.log_layers and result.steps:
        terminal.rows([("layers", _layer_plot(result))])
    if spec.trainer.profile and (result.path / "profile.txt").exists():
        table = (result.path / "profile.txt").read_text("utf-8")
        terminal.line("\n" + "\n".join(table.splitlines()[:26]))
    terminal.finish(result.path)
    return 0 if result.status == "finished" else 1
