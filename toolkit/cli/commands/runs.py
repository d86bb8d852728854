"""`toolkit runs`: list, filter and sort runs."""

import itertools
import json
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.printing import Printer, number
from toolkit.errors import UserError
from toolkit.settings import spelled
from toolkit.storage import catalogue
from toolkit.storage.catalogue import Row
from toolkit.storage.folders import runs_under
from toolkit.storage.spreadsheets import as_csv
from toolkit.tracking.dashboard.links import link_of


def _parser() -> Parser:
    parser = Parser(
        "runs",
        "List runs from their folders, oldest first.",
        epilog="Example: toolkit runs optimizer=sgd,adamw 'val/accuracy>0.9' --sort val/loss --csv",
    )
    parser.words(
        "folders to search (default: outputs), and filters: key=a,b*, key!=a, key<x or key>=x",
        "FOLDER | CONDITION",
        "words",
    )
    parser.add_argument(
        "--sort",
        metavar="KEY",
        default="started",
        help="a metric, a setting, or a column such as status or seconds; default: started",
    )
    parser.switch("--desc", "sort in descending order")
    parser.add_argument("--limit", type=int, metavar="N", help="list only the first N")
    parser.add_argument(
        "--columns",
        metavar="KEY,KEY",
        help="the columns to show, of which link is the dashboard's page; default: a few in the "
        "table, all in CSV and JSON",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--format", choices=["table", "csv", "json"], default="table")
    for name in ("csv", "json"):
        form.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"--format {name}"
        )
    return parser


def main(arguments: Sequence[str]) -> int:
    flags, printer = parse_flags(_parser(), arguments), Printer()
    places = [x for x in flags.words if os.path.isdir(x) or not catalogue.is_condition(x)]
    if flags.limit is not None and flags.limit < 1:
        raise UserError(f"expected at least 1, got {flags.limit}.", "--limit")
    rows, conditions = _rows(places, printer), [x for x in flags.words if x not in places]
    columns = flags.columns.split(",") if flags.columns else []
    if "link" in columns:
        rows = [row | {"link": link_of(row["folder"])} for row in rows]
    for name in columns:
        catalogue.require_column(name, rows)
    rows = catalogue.ordered(rows, flags.sort, flags.desc)
    rows = catalogue.matching(rows, conditions)[: flags.limit]
    if flags.format == "table":
        _show(rows, columns or _usual_columns(rows, flags.sort), printer)
        return 0
    columns = columns or list(dict.fromkeys(itertools.chain(catalogue.FACTS, *rows)))
    if flags.format == "json":
        plain = [{name: _plain(row.get(name)) for name in columns} for row in rows]
        print(json.dumps(plain, indent=2, default=str))
    else:
        sys.stdout.write(as_csv([columns, *([_cell(row.get(x)) for x in columns] for row in rows)]))
    return 0


def _rows(places: Sequence[str], printer: Printer) -> list[Row]:
    for place in places:
        if not os.path.isdir(place):
            raise UserError(
                f"'{place}' is neither a folder nor a condition such as status=finished."
            )
    found = (each for place in places or ["outputs"] for each in runs_under(Path(place)))
    rows = []
    for folder in {each.path.resolve(): each for each in found}.values():
        try:
            rows.append(catalogue.row_of(folder))
        except UserError as error:
            printer.warned(f"left out: {error}")
    return rows


def _usual_columns(rows: Sequence[Row], sort: str) -> list[str]:
    monitors = dict.fromkeys(row["trainer.monitor"] for row in rows)
    metrics = [name for each in monitors for name in (each, each.replace("val/", "test/"))]
    present = [name for name in metrics if any(name in row for row in rows)][:4]
    columns = ["folder", "status", "steps", *present, *([sort] * (sort != "started")), "name"]
    return list(dict.fromkeys(columns))


def _show(rows: Sequence[Row], columns: Sequence[str], printer: Printer) -> None:
    def text(value: Any) -> str:
        return number(value) if isinstance(value, float) else _cell(value)

    if rows:
        printer.table(columns, [[text(row.get(name)) for name in columns] for row in rows])
    printer.line(f"{len(rows):,} run(s)")


def _cell(value: Any) -> str:
    return "" if value is None else spelled(value)


def _plain(value: Any) -> Any:
    """A value that JSON can hold. A setting may be infinite."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
