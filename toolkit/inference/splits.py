"""Reading a split of a run's own data again, to score its model on it or to predict for it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.build.inputs import from_where_it_started, limited, load_data
from toolkit.build.spec import RunSpec
from toolkit.build.stored import changed_config, data_changes, stored_spec, terms_of
from toolkit.config.overrides import Override
from toolkit.data.array_tasks import ArrayTask
from toolkit.data.dataset import Dataset, Split
from toolkit.data.preparation import Reading
from toolkit.data.rules import use_rules
from toolkit.data.sequence_tasks import Transcription
from toolkit.data.tables.preparation import TablePreparation
from toolkit.data.tasks import Classification, Regression
from toolkit.errors import UserError
from toolkit.inference.output import Batch
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import quoted

SplitName: TypeAlias = Literal["train", "val", "test"]

_ROW = "row"
_OF_FILES = ("toolkit.data.table", "toolkit.data.images")


def own_split(run: StoredRun, name: str, overrides: Sequence[Override]) -> tuple[Split, str]:
    """A split, prepared as the run's was, and how the data differs from the run's, if it does.

    It may differ only where `overrides` ask for other data.
    """
    spec, data, changed = _reloaded(run, name, overrides)
    if changed and (not overrides or data.task != run.task):
        raise _changed(run, name, changed, "score", "eval")
    return _filled(limited(data, spec.trainer), name), changed


def split_rows(
    run: StoredRun, name: str, inputs: bool, overrides: Sequence[Override]
) -> tuple[Split, Iterable[Batch]]:
    """A split, and batches of its columns: `row`, any `inputs` as written, and the target."""
    spec, data, changed = _reloaded(run, name, overrides)
    if changed:
        raise _changed(run, name, changed, "predict for", "predict")
    if spec.trainer.all_rows and len(data.val) + len(data.test):
        raise UserError("this run merged its splits. Name a file to predict for.")
    split, indices = _filled(limited(data, spec.trainer), name), _indices(data, spec, name)
    if (np.diff(indices) < 0).any():
        split, indices = split[np.argsort(indices)], np.sort(indices)
    key = f"{name}_path" if spec.data.get(f"{name}_path") and not spec.trainer.overfit else "path"
    # A file of its own holds the split alone, and its examples follow the others.
    first = getattr(data.origin.target.rows, name)[0] if data.origin and key != "path" else 0
    places, targets = indices - first, _targets(run, split.targets)
    reading = _source(run, spec, key, data, name)
    rows = places if not reading or reading.positions is None else reading.positions[places]
    if inputs and reading and reading.shown:
        return split, _taken(map(dict, reading.shown()), places, rows, targets)
    return split, [_with_rows(rows, (_features(data, indices) if inputs else {}) | targets)]


def _reloaded(
    run: StoredRun, name: str, overrides: Sequence[Override]
) -> tuple[RunSpec, Dataset, str]:
    """The run's spec, its data, and how that differs from what it was trained on."""
    spec = stored_spec(run, changed_config(run, overrides))
    try:
        data = load_data(spec, terms_of(run))
    except UserError as error:
        if error.key == "data.path" and not overrides:
            error.problem += f" If the training data has moved, add: --split {name} data.path=…"
        raise
    return spec, data, data_changes(run, spec, data)


def _changed(run: StoredRun, name: str, changes: str, verb: str, command: str) -> UserError:
    return UserError(
        f"the data has changed since this run, so its {name} split differs: {changes}. To "
        f"{verb} a whole file, name it: toolkit {command} {quoted(run.folder.path)} FILE"
    )


def _filled(data: Dataset, name: str) -> Split:
    if not len(split := getattr(data, name)):
        raise UserError(
            f"this run has no {name} split. Choose another with --split, or name a file."
        )
    return Split(split.inputs, split.targets)


def _indices(data: Dataset, spec: RunSpec, name: str) -> Array:
    """Each example's index in the whole data set, or in its split if the data came split."""
    rows = [np.arange(len(each)) for each in (data.train, data.val, data.test)]
    if data.origin and list(map(len, rows)) == list(map(len, data.origin.target.rows)):
        rows = list(data.origin.target.rows)
    train, val, test = map(Split, rows, rows)
    indices = limited(replace(data, train=train, val=val, test=test), spec.trainer)
    return getattr(indices, name).inputs


def _source(run: StoredRun, spec: RunSpec, key: str, data: Dataset, name: str) -> Reading | None:
    """Reread the table or images at the setting `key`. None unless they are the run's examples."""
    preparation, is_table = run.preparation, isinstance(run.preparation, TablePreparation)
    if not (preparation and data.origin and spec.data["_target_"] in _OF_FILES):
        return None
    options = {k: spec.data[k] for k in preparation.options if k in spec.data and k != "target"}
    with from_where_it_started(spec), use_rules(spec.data_rules):
        reading = preparation.read(
            Path(spec.data[key]).expanduser().absolute(), is_table, **options
        )
    whole = data.origin.compact
    own = (
        whole[: len(reading.compact)]
        if key == "path"
        else whole[getattr(data.origin.target.rows, name)]
    )
    return reading if is_table or np.array_equal(reading.compact, own) else None


def _features(data: Dataset, indices: Array) -> Batch:
    """The inputs of examples that came as rows of numbers."""
    if not data.origin or data.origin.compact.ndim != 2:
        return {}
    values = data.origin.compact[indices]
    names = data.origin.preparation.input_columns or [f"x{k}" for k in range(values.shape[1])]
    return dict(zip(names, values.T, strict=True))


def _taken(batches: Iterable[Batch], places: Array, rows: Array, targets: Batch) -> Iterator[Batch]:
    """The source's cells at the `places` among all its batches, with their `rows` and `targets`."""
    start = 0
    for batch in batches:
        stop = start + len(next(iter(batch.values())))
        own = slice(*np.searchsorted(places, [start, stop]))
        if len(picked := places[own] - start):
            cells = {
                k: [x[j] for j in picked] if isinstance(x, list) else x.take(picked)
                for k, x in batch.items()
            }
            yield _with_rows(rows[own], cells | {name: x[own] for name, x in targets.items()})
        start = stop


def _with_rows(rows: Array, columns: Batch) -> Batch:
    return {_ROW: rows, **{f"input_{k}" if k == _ROW else k: x for k, x in columns.items()}}


def target_name(run: StoredRun) -> str:
    """The name of the column with a classifier's targets."""
    return run.preparation.targets[0] if isinstance(run.preparation, TablePreparation) else "target"


def _targets(run: StoredRun, targets: Array) -> Batch:
    """The targets in the labels or units of the predictions."""
    task = run.task
    if isinstance(task, Regression):
        return dict(zip(task.columns, task.actual(targets).T, strict=True))
    if isinstance(task, Classification):
        return {target_name(run): task.labels[targets]}
    if isinstance(task, ArrayTask):
        elements = task.actual(targets).reshape(len(targets), -1).T
        return {f"target_{k}": values for k, values in enumerate(elements)}
    assert isinstance(task, Transcription)
    return {"target": list(map(task.decode, targets))}
