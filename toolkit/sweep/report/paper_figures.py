"""The report's main charts as one vector figure, drawn by Matplotlib."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from toolkit.errors import inert, shortened
from toolkit.storage import Summary, SweepRecord
from toolkit.storage.sweep_records import Overall
from toolkit.sweep.report.benchmark import charts_of
from toolkit.sweep.report.charts import Chart, Forest
from toolkit.sweep.report.rankings import differences, rankings
from toolkit.sweep.report.study import Study
from toolkit.tracking.plots.drawing import STYLE, log_scale
from toolkit.tracking.plots.fonts import fonts_for

# Those of templates/style.css. On paper without colours, the dashes tell the lines apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES: Sequence[Any] = ("-", "--", ":", "-.", (0, (7, 2)), (0, (3, 3)), (0, (1, 3)))
_GREY = "#76808d"
_OUTCOMES = {"wins": "#0072b2", "ties": "#c9ced6", "losses": "#d55e00"}
# Text stays text, which can be searched and edited, and the same study gives the same bytes.
_VECTOR = {"font.size": 8, "svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "toolkit"}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_WIDTH, _ROW_HEIGHT, _LABEL_LENGTH, _PANEL_LABEL_LENGTH = 7.2, 0.21, 48, 28


def figure_of(kind: str, summary: Summary, record: SweepRecord) -> bytes:
    """The figure of a study as the content of a `pdf` or an `svg` file."""
    families, _ = fonts_for(each["setting"] for each in summary["settings"])
    style = STYLE | _VECTOR | {"font.family": families}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        overall = summary.get("overall")
        figure = _benchmark(overall) if overall else _study(Study(summary, record))
        figure.savefig(content := io.BytesIO(), format=kind, metadata=_UNDATED[kind])
    return content.getvalue()


def _benchmark(overall: Overall) -> Figure:
    charts, rows = charts_of(overall), overall["candidates"]
    height = _height(names := [row["name"] for row in rows])
    figure = Figure((_WIDTH, height + 2), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[height, 2])
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    ranks, gains, counts = above.subplots(1, 3, sharey=True, width_ratios=[4, 5, 3])
    _forest(gains, charts.improvements, names)
    gains.axvline(0, color=_GREY, linewidth=0.7, zorder=0)
    _forest(ranks, charts.ranks, names)
    for axes in (ranks, gains):
        axes.set_xlabel(textwrap.fill(axes.get_xlabel(), _PANEL_LABEL_LENGTH))
    for place, row in enumerate(rows):
        left = 0
        for outcome, count in zip(
            _OUTCOMES, (row["wins"], row["ties"], row["losses"]), strict=True
        ):
            if count and row["name"] != overall["baseline"]:
                bar = counts.barh(place, count, 0.7, left, color=_OUTCOMES[outcome])
                label = f"{count}{outcome[0].upper()}"
                counts.bar_label(
                    bar, [label], label_type="center", color="k" if outcome == "ties" else "w"
                )
            left += count
    counts.set(
        xlabel="wins (W), ties (T)\nand losses (L)", xticks=[], xlim=(0, len(rows[0]["ranks"]))
    )
    _lines(below.subplots(), charts.profiles)
    return figure


def _study(study: Study) -> Figure:
    forests = [*rankings(study), *filter(None, [differences(study)])]
    heights = [_height([row.label for row in each.rows]) for each in forests]
    figure = Figure((_WIDTH, sum(heights)), layout="constrained")
    panels = figure.subplots(len(forests), squeeze=False, height_ratios=heights)[:, 0]
    for axes, forest in zip(panels, forests, strict=True):
        _forest(axes, forest, [row.label for row in forest.rows])
        if forest.margin is not None:
            axes.axvspan(-forest.margin, forest.margin, color="#dbe7f3", zorder=0)
            axes.axvline(0, color=_GREY, linewidth=0.7, zorder=0)
    return figure


def _height(names: Sequence[str]) -> float:
    """The inches of a panel with these rows. Each gets room for the longest label's lines."""
    lines = max((_row_label(name).count("\n") + 1 for name in names), default=1)
    return 0.6 + _ROW_HEIGHT * len(names) * (1 + 0.6 * (lines - 1))


def _forest(axes: Axes, forest: Forest, names: Sequence[str]) -> None:
    """Draw each row at the place that its label has among the names."""
    for row in forest.rows:
        place, colour = names.index(row.label), _colour(row.colour)
        axes.plot(row.runs, [place + 0.25] * len(row.runs), ".", color=colour, alpha=0.4, ms=3)
        if row.low is not None and row.high is not None:
            axes.plot([row.low, row.high], [place, place], color=colour)
        if row.value is not None:
            axes.plot(row.value, place, "o", color=colour, ms=4)
    scale = forest.scale
    if scale.log:
        log_scale(axes, "x")
    axes.set_xlim(scale.low, scale.high)
    axes.set(xlabel=_label(forest.label, 2 * _LABEL_LENGTH), ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(range(len(names)), [*map(_row_label, names)], linespacing=0.9)
    if scale.whole:
        axes.locator_params("x", integer=True)


def _lines(axes: Axes, chart: Chart) -> None:
    lines = [
        axes.plot(*zip(*each.line, strict=True), color=_colour(each.colour), linestyle=dashes)[0]
        for each, dashes in zip(chart.series, _DASHES, strict=False)
    ]
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    labels = [_label(each.label) for each in chart.series]
    axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5))


def _colour(name: str) -> str:
    return _COLOURS[int(name[1:])] if name[1:].isdigit() else _GREY


def _row_label(text: str) -> str:
    return "\n".join(textwrap.wrap(_label(text, 2 * _LABEL_LENGTH), _LABEL_LENGTH))


def _label(text: str, limit: int = _LABEL_LENGTH) -> str:
    return shortened(" ".join(inert(text).split()), limit)
