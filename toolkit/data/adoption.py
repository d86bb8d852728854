"""Data in the terms of an earlier run, so that its weights mean what they meant."""

from dataclasses import replace

import numpy as np

from toolkit.backend import Array
from toolkit.data.dataset import Dataset, Split
from toolkit.data.preparation import Preparation, Scaling
from toolkit.data.sequence_tasks import NextToken
from toolkit.data.tasks import Classification, Regression, Task


def adopted(data: Dataset, task: Task, preparation: Preparation | None) -> Dataset:
    """With the earlier scaling, classes, units or tokens, as far as they fit this data."""
    if isinstance(data.task, NextToken):
        return _with_tokens(data, data.task, task) if isinstance(task, NextToken) else data
    if (examples := data.origin) is None:
        return data
    own, target = examples.preparation, examples.target
    alike = isinstance(own, Scaling) and isinstance(preparation, type(own))
    if alike and isinstance(preparation, Scaling) and preparation.shape == getattr(own, "shape"):  # noqa: B009
        examples = replace(examples, preparation=preparation)
    if task != data.task and (values := _restated(target.values, data.task, task)) is not None:
        examples = replace(examples, target=target._replace(task=task, values=values))
    return replace(examples.dataset(), notes=data.notes, warnings=data.warnings)


def _restated(values: Array, own: Task, task: Task) -> Array | None:
    if isinstance(own, Regression) and isinstance(task, Regression) and own.columns == task.columns:
        return (own.predict(values) - task.mean) / task.scale
    are_classes = isinstance(own, Classification) and isinstance(task, Classification)
    places = _places(own.classes, task.classes) if are_classes else None  # type: ignore[attr-defined]
    return None if places is None else places[values]


def _with_tokens(data: Dataset, own: NextToken, task: NextToken) -> Dataset:
    if (places := _places(tuple(own.vocabulary), tuple(task.vocabulary))) is None:
        return data
    train, val, test = (
        Split(
            places[x.inputs], np.where(x.targets < 0, x.targets, places[np.maximum(x.targets, 0)])
        )
        for x in (data.train, data.val, data.test)
    )
    return replace(
        data, task=replace(own, vocabulary=task.vocabulary), train=train, val=val, test=test
    )


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> Array | None:
    place = {name: k for k, name in enumerate(among)}
    return np.array([place[name] for name in names]) if place.keys() >= set(names) else None
