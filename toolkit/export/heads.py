"""ONNX nodes that turn the network's outputs into predictions in the user's labels and units."""

from typing import Any

import numpy as np

from toolkit.data.array_tasks import ArrayRegression, RawOutputs
from toolkit.data.tasks import LARGEST_LOG, Regression
from toolkit.export.graph import Dimensions, Value
from toolkit.export.merge import BATCH, Size
from toolkit.losses.links import link_offsets
from toolkit.scoring.calibration import NORMAL_PLACES
from toolkit.scoring.heads import PREDICTION, SMALLEST_SHARE, ClassHead, Head, NumberHead

PROBABILITIES = "probabilities"


def output_names(head: Head) -> list[str]:
    """The names that the file's outputs may have, and so its inputs may not."""
    suffixes = head.suffixes if isinstance(head, NumberHead) else [""]
    return [*(PREDICTION + each for each in suffixes), PROBABILITIES]


def dimensions(shape: tuple[int | Size, ...]) -> Dimensions:
    return [size.name if isinstance(size, Size) else size for size in shape]


def add_outputs(outputs: Value, head: Head) -> None:
    """Declare the file's outputs: labels and probabilities, numbers and quantiles, or logits."""
    graph = outputs.graph
    if isinstance(head, ClassHead):
        _add_classes(outputs, head)
    elif isinstance(head, NumberHead):
        for suffix, values in zip(head.suffixes, _numbers(outputs, head), strict=True):
            graph.output(PREDICTION + suffix, values, [BATCH, head.task.outputs])
    elif isinstance(task := head.task, ArrayRegression):
        values = outputs.astype(np.float64).reshape((-1, *task.shape))
        graph.output(PREDICTION, values * task.scale + task.mean, [BATCH, *task.shape])
    elif isinstance(task, RawOutputs):
        graph.output(PREDICTION, outputs, dimensions(outputs.shape))
    else:
        graph.output("logits", outputs, dimensions(outputs.shape))


def _add_classes(outputs: Value, head: ClassHead) -> None:
    graph, labels, logs = outputs.graph, head.task.labels, outputs
    if head.scores == "log_odds":
        logs = outputs.apply("Neg").apply("Softplus").apply("Neg")
    elif head.scores == "shares":
        logs = outputs.apply("Max", np.float32(SMALLEST_SHARE)).apply("Log")
    if head.calibration:
        logs = logs * head.calibration.scale + head.calibration.shift
    shares = logs.apply("Softmax", axis=1)
    merits = logs if head.calibration else outputs
    if head.costs is not None:
        merits = shares @ -np.array(head.costs)
    best = merits.apply("ArgMax", axis=1, keepdims=0, dtype=np.int64)
    known = graph.constant(labels.astype(object) if labels.dtype.kind == "U" else labels)
    graph.output(PREDICTION, known.take(best, 0), [BATCH])
    graph.output(PROBABILITIES, shares, dimensions(outputs.shape))


def _numbers(outputs: Value, head: NumberHead) -> list[Value]:
    """The value of each of the head's `suffixes`, as [N, T]."""
    task, count, link = head.task, head.outputs.count, head.outputs.link
    blocks = [outputs.astype(np.float64)]
    if count > 1:
        blocks = outputs.graph.nodes("Split", count, blocks[0], axis=1)
    if not head.levels:
        if link == "identity":
            return [_in_units(blocks[0], task), *blocks[1:]]
        odds = _exponential(blocks[0] + link_offsets(link, task.mean))
        return [odds if link == "log" else odds / (1 + odds), *blocks[1:]]
    stds = []
    if head.outputs.normal:
        std = _exponential(blocks[1] / 2) * (head.calibration.scale if head.calibration else 1)
        blocks, stds = [blocks[0] + place * std for place in NORMAL_PLACES], [std * task.scale]
    else:
        blocks = _sorted(blocks)
        if head.calibration:
            shifts = np.reshape(head.calibration.shift, (count, -1))
            blocks = _sorted([x + shift for x, shift in zip(blocks, shifts, strict=True)])
    median = sum(
        x * weight for x, weight in zip(blocks, head.median_weights, strict=True) if weight
    )
    return [*(_in_units(each, task) for each in (median, *blocks)), *stds * head.has_std]


def _sorted(blocks: list[Value]) -> list[Value]:
    """The blocks with their elements in rising order from one to the next."""
    joined = blocks[0].graph.node("Concat", *(each.unsqueeze(2) for each in blocks), axis=2)
    ordered = joined.graph.nodes("TopK", 2, joined, [len(blocks)], axis=2, largest=0)[0]
    return [ordered.take(place, 2) for place in range(len(blocks))]


def _in_units(scaled: Any, task: Regression) -> Any:
    values = scaled * task.scale + task.mean
    return _exponential(values) - (task.transform == "log1p") if task.transform else values


def _exponential(logs: Value) -> Any:
    return logs.apply("Min", LARGEST_LOG).apply("Exp")
