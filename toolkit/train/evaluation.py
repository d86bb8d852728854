"""Scoring a model on a split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toolkit.backend import Array, Backend
from toolkit.data.dataset import Split
from toolkit.data.tasks import Task
from toolkit.losses.objective import Tally, Term
from toolkit.nn import Module


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    predictions: Array


def evaluation_size(batch_size: int, micro_batches: int) -> int:
    """Evaluation keeps no tape, so it can take more examples at once in the same memory."""
    return 4 * -(-batch_size // micro_batches)


def evaluate(
    model: Module,
    terms: Sequence[Term],
    task: Task,
    split: Split,
    batch_size: int,
    backend: Backend,
) -> Evaluation:
    """Every example weighs the same, whatever the batch size."""
    tally, predictions = Tally(terms), []
    for start in range(0, len(split), batch_size):
        batch = split[start : start + batch_size]
        outputs, targets = model(backend.to_device(batch.inputs)), backend.to_device(batch.targets)
        parts = (term.total(outputs, targets, len(batch)) for term in terms)
        tally.add(
            [float(value) * factor for value, factor in parts],
            [term.count(targets) for term in terms],
        )
        predictions.append(task.predict(outputs))
    joined = np.concatenate(predictions)
    scores = {
        name: value
        for name, value in task.score(joined, split.targets).items()
        if value is not None
    }
    return Evaluation(tally.means() | scores, joined)
