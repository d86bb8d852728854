"""The interface of an exported file: its raw inputs with their preprocessing, and its metadata."""

import json
from typing import Any

import numpy as np

from toolkit.data.preparation import Preparation, Scaling
from toolkit.data.sequence_tasks import NextToken, Transcription
from toolkit.data.tables.preparation import TablePreparation
from toolkit.data.tasks import Classification, Regression
from toolkit.export.graph import Graph, Value
from toolkit.export.heads import dimensions, output_names
from toolkit.export.merge import TracedModel
from toolkit.export.tables import add_table, describe_columns
from toolkit.scoring.heads import Head
from toolkit.system.version import __version__


def add_inputs(
    graph: Graph, traced: TracedModel, preparation: Preparation | None, head: Head
) -> Value:
    """Add the file's raw inputs and their preparation, and give what the network takes."""
    if isinstance(preparation, TablePreparation):
        return add_table(graph, preparation, output_names(head))
    shape = dimensions(traced.steps[0].shape)
    if traced.steps[0].dtype.kind == "i":
        return graph.input("tokens", np.int64, shape)
    inputs = graph.input("inputs", np.float32, shape)
    return _scaled(inputs, preparation) if isinstance(preparation, Scaling) else inputs


def _scaled(inputs: Value, scaling: Scaling) -> Any:
    """Standardise the inputs.

    The mean goes in two parts, since float32 may round it by more than the data's spread.
    """
    if curves := getattr(scaling, "curves", None):
        longest = max(len(knots) for knots, _ in curves)
        padded = [np.pad(each, ((0, 0), (0, longest - len(each[0]))), "edge") for each in curves]
        return inputs.interpolated(*np.stack(padded, axis=1)).astype(np.float32)
    rounded = np.array(scaling.mean, np.float32)
    return (inputs - rounded - np.subtract(scaling.mean, rounded)) / scaling.scale


def metadata(head: Head, preparation: Preparation | None) -> dict[str, str]:
    """Describe the task and the inputs for the file's metadata, with each value as JSON."""
    task = head.task
    facts: dict[str, Any] = {"toolkit_version": __version__, "task": task.name}
    if isinstance(task, Classification):
        facts["classes"] = task.labels.tolist()
        facts |= {"costs": costs} if (costs := getattr(head, "costs", None)) else {}
    elif isinstance(task, Regression):
        facts["targets"] = task.columns
    elif isinstance(task, Transcription):
        facts["alphabet"] = task.alphabet
    elif isinstance(task, NextToken):
        facts |= {key: getattr(task, key) for key in ("vocabulary", "context", "separator", "end")}
    if isinstance(preparation, TablePreparation):
        facts["columns"] = describe_columns(preparation, output_names(head))
    elif preparation and preparation.input_columns:
        facts["features"] = preparation.input_columns
    return {key: json.dumps(value) for key, value in facts.items()}
