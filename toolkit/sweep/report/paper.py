"""A study for a paper: its tables as Markdown or LaTeX, and its figure as PDF or SVG."""

import re
from collections.abc import Callable

from toolkit.errors import UserError, inert
from toolkit.storage import Summary, SweepRecord
from toolkit.sweep.report.paper_tables import TextTable, tables_of

FORMATS = ("md", "tex", "pdf", "svg")

_IN_LATEX = str.maketrans(
    {
        **{each: f"\\{each}" for each in "&%$#_{}"},
        # At the start of a row, these would be taken for options of the row before.
        **{each: f"{{{each}}}" for each in "[]*"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
        **{'"': r"\texttt{\char34}", "`": r"\textasciigrave{}"},
        **{"\ufffd": "?", "±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"},
    }
)


def for_a_paper(kind: str, summary: Summary, record: SweepRecord) -> str | bytes:
    """The content of a file in one of the `FORMATS`."""
    if summary["kind"] == "compare" and not (summary["verdict"] or summary.get("overall")):
        raise UserError("this study has no verdict yet. Finish it with toolkit resume.")
    if kind == "md":
        return "\n".join(map(as_markdown, tables_of(summary)))
    if kind == "tex":
        return "\n".join(
            ["% Needs \\usepackage{booktabs,adjustbox}.", *map(as_latex, tables_of(summary))]
        )
    from toolkit.sweep.report.paper_figures import figure_of

    return figure_of(kind, summary, record)


def as_markdown(table: TextTable) -> str:
    header, *rows = _cells(table, _markdown, "**{}**")
    rule = ["---:" if side == "r" else "---" for side in _alignment(table)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    note = [_markdown(table.note), ""] if table.note else []
    return "\n".join([_markdown(table.caption), "", *lines, "", *note])


def as_latex(table: TextTable) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in _cells(table, _latex, r"\textbf{{{}}}"))
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{_latex(table.caption)}}}"),
        *([rf"\label{{tab:{table.label}}}"] if table.label else []),
        r"\smallskip",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{_alignment(table)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        *(r"\end{tabular}", r"\end{adjustbox}"),
        *([rf"\par\smallskip\footnotesize\raggedright {_latex(table.note)}"] if table.note else []),
        *(r"\end{table}", ""),
    ]
    return "\n".join(lines)


def _alignment(table: TextTable) -> str:
    """LaTeX's letter for each column. One with numbers goes to the right, unless it is first."""
    numbers = {k for row in table.rows for k, x in enumerate(row) if re.match(r"[-+]?\d", x)}
    return "".join("r" if k and k in numbers else "l" for k in range(len(table.header)))


def _cells(table: TextTable, escaped: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and the rows, in a language of markup."""
    return [
        [(bold if (row, k) in table.best else "{}").format(escaped(x)) for k, x in enumerate(cells)]
        for row, cells in enumerate([table.header, *table.rows], -1)
    ]


def _one_line(text: str) -> str:
    return " ".join(inert(text).split())


def _markdown(text: str) -> str:
    """Text with its markup escaped. An underscore inside a word is none, and bare links are."""
    special = r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\."
    return re.sub(special, lambda found: f"\\{found[0]}", _one_line(text))


def _latex(text: str) -> str:
    """Text with its commands escaped, and with no dashes or quotes joined into ligatures."""
    escaped = re.sub(r"([-',])(?=\1)", r"\1{}", _one_line(text).translate(_IN_LATEX))
    # A row that starts with a bracket would give options to the rule above it.
    return re.sub(r"^\(", "{(}", re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped))
