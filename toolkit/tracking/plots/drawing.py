"""Drawing the plots of a run from its folder."""

import io
import itertools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from toolkit.errors import shortened
from toolkit.storage import RunFolder, journal_lines
from toolkit.tracking.plots.fonts import fonts_for

_MOST_POINTS = 4000
_LABELS = {"confusion": "classes", "two_classes": "classes", "residuals": "columns"}
_NO_FONT = "#k is label k in evaluation.json, counted from 0.\nNo installed font can draw it."
_COLOURS = {"train": "#0072b2", "val": "#d55e00"}
_LAYER_PANELS = {
    "grad_norm": "gradient norm",
    "update_norm": "update norm",
    "weight_norm": "weight norm",
    "dead_units": "share of dead units",
}
# Labels are the user's text: a dollar sign in one is not the start of a formula.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "legend.frameon": False,
}


def draw_plots(folder: RunFolder) -> dict[str, bytes]:
    """The run's plots as PNG files, by name."""
    lines, details = _thinned(folder.journal), folder.read_evaluation()
    images = {}
    labels = {name: details[name][key] for name, key in _LABELS.items() if name in details}
    families, lacking = fonts_for(itertools.chain(*labels.values()))
    for own in labels.values():  # A label that would be drawn as boxes gives way to its place.
        own[:] = [f"#{k}" if lacking & set(label) else label for k, label in enumerate(own)]
    with matplotlib.rc_context(STYLE | {"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figures = {}
        if lines and "range_test" not in details:
            monitor = folder.read_config()["trainer"]["monitor"]
            figures["curves"] = _curves(lines, monitor, folder.read_result().best_step)
        if any(name.startswith("layers/") for line in lines for name in line):
            figures["layers"] = _layers(lines)
        for name, draw in _DETAILS.items():
            if name in details:
                figures[name] = draw(details[name], details["split"])
        for name, figure in figures.items():
            if lacking and name in labels:
                figure.supxlabel(_NO_FONT, size="x-small")
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=110)
            images[f"{name}.png"] = image.getvalue()
    return images


def _thinned(journal: Path) -> list[dict[str, Any]]:
    """Evenly spaced lines of a long journal, of each kind: with a validation, and without."""
    kept: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    strides, seen = dict.fromkeys(kept, 1), dict.fromkeys(kept, 0)
    for line in journal_lines(journal):
        kind = "epoch" in line
        if seen[kind] % strides[kind] == 0:
            kept[kind].append(line)
        seen[kind] += 1
        if len(kept[kind]) > _MOST_POINTS:
            kept[kind], strides[kind] = kept[kind][::2], 2 * strides[kind]
    return sorted(kept[True] + kept[False], key=lambda line: line["step"])


def _panels(count: int, width: float = 4.2, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = Figure((width * count, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def log_scale(axes: Axes, axis: str) -> None:
    """Make an axis logarithmic, with plain numbers as labels, since formulas are switched off."""
    axes.set(**{f"{axis}scale": "log"})
    getattr(axes, f"{axis}axis").set_major_formatter("{x:g}")
    getattr(axes, f"{axis}axis").set_minor_formatter("")


def _curves(lines: Sequence[Mapping[str, float]], monitor: str, best_step: int | None) -> Figure:
    def series(name: str) -> tuple[list[float], list[float]]:
        having = [line for line in lines if name in line]
        return [line["step"] for line in having], [line[name] for line in having]

    groups = {"loss": ["train/loss", "val/loss"], monitor: [monitor], "learning rate": ["lr"]}
    groups = {title: names for title, names in groups.items() if not title.endswith("/loss")}
    figure, panels = _panels(len(groups))
    panels[0].plot(*series("train/batch_loss"), color=_COLOURS["train"], alpha=0.25, label="batch")
    for axes, (title, names) in zip(panels, groups.items(), strict=True):
        for name in names:
            steps, values = series(name)
            split, marker = name.partition("/")[0], "." if len(steps) < 40 else ""
            if steps:
                colour = _COLOURS.get(split, "0.3")
                axes.plot(steps, values, color=colour, marker=marker, label=split)
        if best_step is not None and names != ["lr"]:
            axes.axvline(best_step, color="0.6", linestyle=":", label="best checkpoint")
        axes.set(title=title, xlabel="step")
    losses = series("train/batch_loss")[1] + series("val/loss")[1]
    if losses and 0 < 30 * min(losses) < max(losses):
        log_scale(panels[0], "y")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _layers(lines: Sequence[Mapping[str, float]]) -> Figure:
    """The metrics of `trainer.log_layers`, in colours that run from the first layer to the last."""
    names = dict.fromkeys(name for line in lines for name in line if name.startswith("layers/"))
    layers = list(dict.fromkeys(name.removeprefix("layers/").rpartition("/")[0] for name in names))
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(layers)))
    columns = 6 if all(len(layer) <= 16 for layer in layers) else 4
    figure, panels = _panels(len(_LAYER_PANELS), 3.4, 3.4 + 0.2 * (len(layers) // columns))
    drawn = {}
    for axes, (what, title) in zip(panels, _LAYER_PANELS.items(), strict=True):
        for layer, colour in zip(layers, colours, strict=True):
            name = f"layers/{layer}/{what}"
            if points := [(line["step"], line[name]) for line in lines if name in line]:
                marker = "." if len(points) < 40 else ""
                [drawn[layer]] = axes.plot(*zip(*points, strict=True), color=colour, marker=marker)
        axes.set(title=title, xlabel="step")
        values = [y for line in axes.lines for y in np.asarray(line.get_ydata())]
        if what == "dead_units":
            axes.set_ylim(-0.03, 1.03)
        elif values and 0 < 30 * min(values) < max(values):
            log_scale(axes, "y")
    labels = [shortened(layer, 32) for layer in drawn]
    figure.legend(drawn.values(), labels, loc="outside lower center", ncols=columns)
    return figure


def _confusion(content: Mapping[str, Any], split: str) -> Figure:
    counts = np.array(content["counts"])
    names = [shortened(name, 24) for name in content["classes"]]
    side = min(4.2 + 0.2 * len(names), 16)
    figure, [axes] = _panels(1, side, side)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    slanted = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
    axes.set_xticks(range(len(names)), names, **slanted)  # type: ignore[arg-type]
    axes.set_yticks(range(len(names)), names)
    axes.set(title=f"Confusion matrix ({split})", xlabel="predicted", ylabel="actual")
    if len(names) <= 30:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    return figure


def _two_classes(content: Mapping[str, Any], split: str) -> Figure:
    """The ROC, precision-recall and calibration curves. A dot marks the model's own decision."""
    figure, (roc, precision, calibration) = _panels(3, 4.2, 4.3)
    hits, alarms = (np.array(content[name]) for name in ("true_positives", "false_positives"))
    (hit, alarm), positives, negatives = content["decision"], hits[-1], alarms[-1]
    line: dict[str, Any] = {"color": _COLOURS["train"]}
    dot: dict[str, Any] = {
        "color": _COLOURS["val"],
        "label": "the model's decision",
        "clip_on": False,
    }
    chance: dict[str, Any] = {"color": "0.6", "linestyle": ":"}
    roc.plot(np.r_[0, alarms] / negatives, np.r_[0, hits] / positives, **line)
    roc.plot(alarm / negatives, hit / positives, "o", **dot)
    roc.set(title=f"ROC: AUC {content['auc']:.3f}", xlabel="false positive rate", ylabel="recall")
    roc.legend(loc="lower right")
    shares = hits / (hits + alarms)
    precision.step(np.r_[0, hits] / positives, np.r_[shares[0], shares], **line)
    if hit + alarm:
        precision.plot(hit / positives, hit / (hit + alarm), "o", **dot)
    precision.axhline(shares[-1], **chance)
    title = f"Precision-recall: average {content['average_precision']:.3f}"
    precision.set(title=title, xlabel="recall", ylabel="precision")
    points, sizes = (content["probability"], content["frequency"]), np.array(content["count"])
    calibration.plot(*points, linewidth=1, **line)
    calibration.scatter(*points, 8 + 150 * sizes / sizes.max(), clip_on=False, **line)
    calibration.set(title="Calibration (area: rows)", xlabel="probability", ylabel="frequency")
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], **chance)
    for axes in (roc, precision, calibration):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    figure.suptitle(f"Finding {shortened(content['classes'][1], 60)} ({split})")
    return figure


def _residuals(content: Mapping[str, Any], split: str) -> Figure:
    shown = list(zip(content["columns"], content["actual"], content["predicted"], strict=True))[:3]
    figure, panels = _panels(2 * len(shown), 4.8, 4)
    dots: dict[str, Any] = {"s": 10, "alpha": 0.4, "linewidths": 0, "color": _COLOURS["train"]}
    for place, (name, actual, predicted) in enumerate(shown):
        fit, errors = panels[2 * place : 2 * place + 2]
        fit.scatter(predicted, actual, **dots)
        fit.axline((predicted[0], predicted[0]), slope=1, color="0.4", linewidth=1)
        fit.set(title=f"{name} ({split})", xlabel="predicted", ylabel="actual")
        errors.scatter(predicted, np.subtract(actual, predicted), **dots)
        errors.axhline(0, color="0.4", linewidth=1)
        errors.set(title="Residuals", xlabel="predicted", ylabel="actual − predicted")
    for axes in panels:
        axes.locator_params(nbins=5)
    return figure


def _range_test(content: Mapping[str, Any], split: str) -> Figure:
    figure, [axes] = _panels(1, 6.4, 4)
    rates, smoothed = content["rates"], content["smoothed"]
    axes.plot(rates, content["losses"], color=_COLOURS["train"], alpha=0.25, label="batch")
    axes.plot(rates, smoothed, color=_COLOURS["train"], label="smoothed")
    if (rate := content["suggestion"]) is not None:
        axes.axvline(rate, color=_COLOURS["val"], linestyle="--", label=f"suggested: {rate:g}")
    log_scale(axes, "x")
    axes.set(title="Learning-rate range test", xlabel="learning rate", ylabel=f"{split} loss")
    axes.set_ylim(top=min(axes.get_ylim()[1], smoothed[0] + abs(smoothed[0])))
    axes.set_ylim(bottom=min(content["losses"]) - 0.05 * abs(smoothed[0]))
    axes.legend()
    return figure


_DETAILS = {
    "confusion": _confusion,
    "two_classes": _two_classes,
    "residuals": _residuals,
    "range_test": _range_test,
}
