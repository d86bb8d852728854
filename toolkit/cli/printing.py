"""Lines, labelled rows and tables, in which the user's text stays text."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from rich.console import Console
from rich.table import Table
from rich.text import Text

from toolkit.errors import UserError, inert
from toolkit.system.files import shown, write_atomically

Rows: TypeAlias = list[tuple[str, str]]

_LABEL_WIDTH = 11


def number(value: float, like: float | None = None) -> str:
    """A number as text, with the decimals that `like` would get, so an error matches its mean."""
    size = abs(value if like is None else like)
    if 1e4 <= size < 1e9:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.01 <= size < 10 else f"{value:.{4 if like is None else 3}g}"


def write_output(path: Path, content: str | bytes) -> None:
    """Write the file that `--output` names, and say so."""
    try:
        write_atomically(path, content)
    except OSError as error:
        problem = f"cannot write {path}: {error.strerror}. Choose another file."
        raise UserError(problem, "--output") from error
    Printer().line(f"Wrote {shown(path)}")


def _as_text(text: str) -> Text:
    """Text that is shown as it is, and never obeyed as markup or escapes."""
    return Text(inert(text).replace("\t", " "))


class Printer:
    """The writer of lines, rows and tables to the terminal."""

    def __init__(self) -> None:
        self.console = Console(highlight=False, soft_wrap=not sys.stdout.isatty())

    def line(self, text: str) -> None:
        self.console.print(_as_text(text), soft_wrap=True)

    def rows(self, rows: Rows) -> None:
        if not self.console.is_terminal:
            self.unbroken_rows(rows)
            return
        grid = Table.grid()
        grid.add_column(style="bold cyan", width=_LABEL_WIDTH)
        grid.add_column(overflow="fold")
        for label, text in rows:
            grid.add_row(label, _as_text(text))
        self.console.print(grid)

    def unbroken_rows(self, rows: Rows) -> None:
        """Rows that are never folded, so that a link in one can be clicked or copied."""
        for label, text in rows:
            head = Text(f"{label:<{_LABEL_WIDTH}}", style="bold cyan")
            self.console.print(Text.assemble(head, _as_text(text)), soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], gap: bool = True) -> None:
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
        self.line("\n".join([*[""] * gap, *lines, ""]))

    def warned(self, message: str) -> None:
        print(f"warning: {_as_text(message)}", file=sys.stderr)
