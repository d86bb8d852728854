"""`toolkit report`: rebuild a sweep's summary and report, or write its tables and figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.printing import Printer, write_output
from toolkit.cli.summaries import dashboard
from toolkit.cli.sweep_results import show_results
from toolkit.config.components import read_section
from toolkit.config.overrides import parse
from toolkit.config.schema import StudySettings
from toolkit.errors import UserError, suggest
from toolkit.storage import SweepFolder, SweepRecord
from toolkit.sweep.driver import judge_again
from toolkit.sweep.report.paper import FORMATS, for_a_paper
from toolkit.sweep.request import JUDGING
from toolkit.system.files import shown
from toolkit.tracking.lookup import find_folder


def main(arguments: Sequence[str]) -> int:
    parser = Parser("report", "Rebuild a sweep's summary and report from its folder.")
    parser.add_argument(
        "sweep", metavar="SWEEP", help="a sweep's folder, or a prefix of its MLflow run id"
    )
    parser.words(f"judge a comparison again with other values of {', '.join(JUDGING)}")
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="also write tables (md, tex) or a figure (pdf, svg) for a paper",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="where to write those; default: report.FORMAT in the sweep's folder",
    )
    flags = parse_flags(parser, arguments)
    kind = _format(flags.format, flags.output)
    if not isinstance(folder := find_folder(flags.sweep), SweepFolder):
        raise UserError(
            f"'{flags.sweep}' is not the folder or the MLflow id of a sweep or a study."
        )
    try:
        summary = judge_again(folder, _judged(folder.read(SweepRecord), flags.overrides))
    except PermissionError as error:
        raise UserError(f"cannot write to {shown(folder.path)}. Work on a copy of it.") from error
    if kind is None:
        show_results(folder, summary, printer := Printer())
        printer.unbroken_rows(dashboard(folder.path))
        return 0
    path = Path(flags.output or folder.path).expanduser()
    is_folder = path.is_dir() or (flags.output or "").endswith("/")
    path = path / f"report.{kind}" if is_folder else path
    write_output(path, for_a_paper(kind, summary, folder.read(SweepRecord)))
    return 0


def _format(given: str | None, output: str | None) -> str | None:
    """The format that was asked for, by its name or by the ending of the file's."""
    ending = Path(output or "").suffix.lower().removeprefix(".")
    if given and ending in FORMATS and ending != given:
        raise UserError(
            f"is {given}, and the file's name ends in .{ending}. Change one.", "--format"
        )
    if output and not given and ending not in FORMATS:
        problem = f"is needed for {output}, whose ending is not one of the formats."
        raise UserError(f"{problem} {suggest('', FORMATS)}", "--format")
    return given or ending or None


def _judged(record: SweepRecord, lines: Sequence[str]) -> dict[str, Any]:
    """The study settings that these overrides give, once they are validated."""
    overrides = [parse(line) for line in lines]
    for each in overrides:
        if each.key not in JUDGING:
            raise UserError(f"a report takes only {', '.join(JUDGING)}.", each.key)
        if record.kind != "compare":
            raise UserError("is for a study that toolkit compare made.", each.key)
        if not record.comparison:
            raise UserError(
                "version 0.1 began this study, and kept no predictions to judge again. Start anew "
                f"with: {record.command}",
                each.key,
            )
    given = {each.key.removeprefix("study."): each.value for each in overrides}
    study = read_section(StudySettings, {"study": vars(record.study) | given}, "study")
    return {name: getattr(study, name) for name in given}
