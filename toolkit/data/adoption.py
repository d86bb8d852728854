"""Re-encoding a data set as an earlier run's was, so that its weights keep their meaning."""

from dataclasses import replace

import numpy as np

from toolkit.backend import Array
from toolkit.data.array_tasks import ArrayRegression
from toolkit.data.dataset import Dataset, Deferred, Split
from toolkit.data.preparation import Preparation, Scaling
from toolkit.data.sequence_tasks import NextToken
from toolkit.data.targets import composed
from toolkit.data.tasks import Classification, Regression, Task


def adopted(data: Dataset, task: Task, earlier: Preparation | None) -> Dataset:
    """Give the data an earlier run's scaling, classes, units or tokens, as far as they fit it."""
    if isinstance(data.task, NextToken):
        return _with_tokens(data, data.task, task) if isinstance(task, NextToken) else data
    if (examples := data.origin) is None:
        return data
    target, own = examples.target, examples.preparation
    if isinstance(own, Scaling) and isinstance(earlier, type(own)) and earlier.shape == own.shape:
        order = _places(earlier.input_columns, own.input_columns) if own.input_columns else None
        compact = (
            examples.compact if order is None or not len(order) else examples.compact[:, order]
        )
        examples = replace(examples, compact=compact, preparation=earlier)
    if task != data.task and (values := _restated(target.values, data.task, task)) is not None:
        examples = replace(examples, target=target._replace(task=task, values=values))
    if examples.preparation == own and examples.target.task == data.task:
        return data  # A user's loader may have changed it since it was made from its origin.
    return replace(examples.dataset(), notes=data.notes, warnings=data.warnings)


def _restated(values: Array, own: Task, task: Task) -> Array | None:
    """Convert targets from the task `own` to `task`, or give None if they have no meaning there."""
    if isinstance(own, Regression) and isinstance(task, Regression) and own.columns == task.columns:
        return task.encode(own.predict(values))
    if isinstance(own, ArrayRegression) and isinstance(task, ArrayRegression):
        return task.encode(own.actual(values)) if own.shape == task.shape else None
    if isinstance(own, Classification) and isinstance(task, Classification):
        places = _places(*(tuple(map(composed, each.classes)) for each in (own, task)))
        return None if places is None else places[values]
    return None


def _with_tokens(data: Dataset, own: NextToken, task: NextToken) -> Dataset:
    """Renumber the tokens by the vocabulary of `task`, if that has all of them."""
    if own.vocabulary == task.vocabulary or (places := _places(own.classes, task.classes)) is None:
        return data

    def renumber(tokens: Array) -> Array:
        return np.where(tokens < 0, tokens, places[np.maximum(tokens, 0)])

    def renumbered(split: Split) -> Split:
        pair = split.inputs, split.targets
        return Split(*(x.then(renumber) if isinstance(x, Deferred) else renumber(x) for x in pair))

    train, val, test = map(renumbered, (data.train, data.val, data.test))
    own = replace(own, vocabulary=task.vocabulary)
    return replace(data, task=own, train=train, val=val, test=test)


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> Array | None:
    """The index of each name in `among`, or None if one is not there."""
    place = {name: k for k, name in enumerate(among)}
    return np.array([place[name] for name in names]) if place.keys() >= set(names) else None
