"""Tables and figures for a paper, read back by other libraries."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.sweep.studies import TINY
from toolkit.sweep.report.paper import as_latex, as_markdown
from toolkit.sweep.report.paper_tables import TextTable

HOSTILE = [
    *(r"\input{x} & 5% $a_b^c$ #1 ~", "[x](http://y.z) <b>*a*</b> | `c` _d_ ![e]"),
    *("(1) a--b ``c'' www.x.org a@b.c", "*two\nlines\x1b"),
]
TABLE = TextTable(HOSTILE[0], ["name", HOSTILE[1]], [[x, "1.5 ± 0.2"] for x in HOSTILE], {(0, 1)})
SHOWN = [x.replace("\n", " ").replace("\x1b", "\ufffd") for x in HOSTILE]
NAME = "$x^2$<b>&%_"
TASKS = f"study.tasks={{'{NAME}':{{seed:1}},b:{{data:diabetes}}}}"


def texts_in_markdown(source):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inline = [
        [x for x in each.children if x.content or x.markup]
        for each in tokens
        if each.type == "inline"
    ]
    assert {x.type for own in inline for x in own} <= {"text", "strong_open", "strong_close"}
    return ["".join(x.content for x in own) for own in inline]


def test_names_stay_text_in_markdown():
    cells = [cell for name in SHOWN for cell in (name, "1.5 ± 0.2")]
    assert texts_in_markdown(as_markdown(TABLE)) == [SHOWN[0], "name", SHOWN[1], *cells]


def test_names_stay_text_in_latex():
    rows = as_latex(TABLE).partition("\\midrule\n")[2].partition("\\bottomrule")[0].splitlines()
    assert rows == [
        r"\textbackslash{}input\{x\} \& 5\% \$a\_b\textasciicircum{}c\$ \#1 \textasciitilde{} & "
        r"\textbf{1.5 $\pm$ 0.2} \\",
        r"{[}x{]}(http://y.z) \textless{}b\textgreater{}{*}a{*}\textless{}/b\textgreater{} "
        r"\textbar{} \textasciigrave{}c\textasciigrave{} \_d\_ !{[}e{]} & 1.5 $\pm$ 0.2 \\",
        r"{(}1) a-{}-b \textasciigrave{}\textasciigrave{}c'{}' www.x.org a@b.c & 1.5 $\pm$ 0.2 \\",
        r"{*}two lines? & 1.5 $\pm$ 0.2 \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_typesets_the_table(here):
    head = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
    (here / "t.tex").write_text(f"{head}\n{as_latex(TABLE)}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], check=True, stdin=subprocess.DEVNULL)
    assert (here / "t.pdf").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "tables"),
    [
        (f"compare optimizer=sgd,adam {TASKS} {TINY}", 3),
        (f"compare optimizer.groups.g.match=output,'hidden.*' {TINY}", 2),
        ("-m data=digits,diabetes optimizer=sgd,adam", 2),
        ("tune study.trials=2", 1),
    ],
)
def test_every_kind_of_study_has_every_format(study, says, here, line, tables):
    summary = study(line)
    assert says(0, "report", "s", "--format", "md") == "Wrote s/report.md\n"
    cells = texts_in_markdown((here / "s/report.md").read_text())
    first = summary["settings"][0]["candidate"] or summary["settings"][0]["setting"]
    assert first in cells
    for name in ("t.tex", "f.svg", "f.pdf", "again.pdf"):
        says(0, "report", "s", "-o", f"out/{name}")
    assert (here / "out/t.tex").read_text().count(r"\begin{table}") == tables
    drawn = ElementTree.parse(here / "out/f.svg").getroot().itertext()
    assert first in " ".join(x.strip() for x in drawn if x.strip())
    assert (here / "out/f.pdf").read_bytes() == (here / "out/again.pdf").read_bytes()
    assert (here / "out/f.pdf").read_bytes().startswith(b"%PDF")
    if "tasks" in summary:
        assert {NAME, f"{NAME} ↑", "b ↓"} <= {*cells}
        assert "$x^2$&lt;b&gt;&amp;%_</a>" in (here / "s/report.html").read_text()


@pytest.mark.slow
def test_a_name_is_no_formula_in_a_figure(study, says, write, here):
    write(
        "named.py",
        "from toolkit import losses\n"
        "def loss(x, y, tag: str = ''):\n    return losses.cross_entropy(x, y)\n",
    )
    summary = study(f"compare loss._target_=named.loss loss.tag=a,'{NAME}' {TINY}")
    says(0, "report", "s", "-o", "f.svg")
    drawn = [*ElementTree.parse(here / "f.svg").getroot().itertext()]
    assert all(each["name"] in drawn for each in summary["verdict"]["candidates"])


@pytest.mark.slow
def test_a_logarithmic_axis_has_plain_numbers(study, says, here):
    study("-m data=diabetes optimizer=adam optimizer.lr=0.01,100 trainer.monitor=val/loss")
    says(0, "report", "s", "-o", "f.svg")
    drawn = {x.strip() for x in ElementTree.parse(here / "f.svg").getroot().itertext()}
    assert {"1", "10", "100"} <= drawn


def test_a_format_that_is_unclear_is_refused(study, says):
    study("-m seed=0,1")
    assert "--format is needed for table.txt" in says(2, "report", "s", "-o", "table.txt")
    assert "ends in .pdf" in says(2, "report", "s", "--format", "svg", "-o", "f.pdf")
