"""What a run reads from files: its data, its initial weights and the config presets."""

import contextlib
import functools
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.backend import Array, random
from toolkit.build.initial_weights import InitialWeights
from toolkit.build.spec import RunSpec
from toolkit.config.components import Component
from toolkit.config.compose import Composer
from toolkit.config.presets import Presets
from toolkit.config.schema import TrainerSettings
from toolkit.data import Dataset
from toolkit.data.adoption import adopted
from toolkit.data.dataset import Split
from toolkit.data.rules import use_rules
from toolkit.errors import UserError, under
from toolkit.storage.given_data import relocated
from toolkit.storage.stored_run import StoredRun
from toolkit.system.memory import within_memory
from toolkit.tracking.lookup import find_run

_KEPT_DATASETS = 12


@dataclass(frozen=True)
class RunInputs:
    """The loaded inputs of one run. They are only read, so that many runs can share them."""

    data: Dataset
    initial: InitialWeights | None
    presets: Presets
    terms: InitialWeights | None = None
    """For a stored run, the task and the preparation that its data was read with."""


class InputCache:
    """A loader of inputs, which reads data once for all the runs with the same data settings."""

    def __init__(self, composer: Composer | None = None) -> None:
        self._presets = (composer or Composer()).presets
        self._initial = functools.cache(_weights_of)
        self._datasets: dict[str, Dataset] = {}
        self.folder: Path | None = None
        """The folder of the stored sweep that these runs belong to, which may hold their data."""

    def load(self, spec: RunSpec) -> RunInputs:
        earlier = spec.trainer.init_from
        spec = replace(spec, data=relocated(spec.data, self.folder))
        with spec.code.scope(spec.data), from_where_it_started(spec):
            with under("trainer.init_from"):
                initial = None if earlier is None else self._initial(earlier)
            key = json.dumps(
                [data_source(spec).config, earlier, spec.data_rules, spec.hydra.env_set],
                sort_keys=True,
                default=str,
            )
            data = self._datasets.pop(key) if key in self._datasets else load_data(spec, initial)
        self._datasets[key] = data
        if len(self._datasets) > _KEPT_DATASETS:
            del self._datasets[next(iter(self._datasets))]
        return RunInputs(data, initial, self._presets)


def data_source(spec: RunSpec) -> Component:
    """The function that loads the run's data, with its checked settings."""
    with spec.code.scope(), under("data"):
        return Component.read(spec.data, ["fitted"])


def load_data(spec: RunSpec, initial: InitialWeights | None) -> Dataset:
    """Read the run's data. With `initial` weights, it is encoded as their run's data was."""
    with spec.code.scope(spec.data), from_where_it_started(spec):
        source = data_source(spec)
        guard = within_memory("the data", "Choose smaller sizes, or less of it.")
        with under("data"), use_rules(spec.data_rules), guard:
            data = source(fitted=initial and initial.preparation)
            if not isinstance(data, Dataset):
                raise UserError(
                    f"must return a Dataset, got {type(data).__name__}. "
                    "toolkit.data.from_arrays(inputs, targets) makes one.",
                    "_target_",
                )
            return adopted(data, initial.task, initial.preparation) if initial else data


def from_where_it_started(spec: RunSpec) -> contextlib.AbstractContextManager[Any]:
    """Change to the run's original working directory, if one of its paths is missing from here."""
    data = spec.data if spec.directory else {}
    paths = [*(data.get(key) for key in ("path", "val_path", "test_path")), spec.trainer.init_from]
    is_lost = any(isinstance(path, str) and not os.path.exists(path) for path in paths)
    is_elsewhere = is_lost and os.path.isdir(spec.directory)
    return contextlib.chdir(spec.directory) if is_elsewhere else contextlib.nullcontext()


def limited(data: Dataset, settings: TrainerSettings) -> Dataset:
    """The data as the trainer's settings divide it: `all_rows`, `limit_batches` and `overfit`."""
    data = data.merged() if settings.all_rows else data
    if not (settings.overfit or settings.limit_batches):
        return data

    def some(split: Split) -> Array:
        if settings.limit_batches is None:
            return np.arange(len(split))
        order = random.permutation(random.key(0, "limit"), len(split))
        return order[: settings.limit_batches * settings.batch_size]

    train, val, test = (each[some(each)] for each in (data.train, data.val, data.test))
    val, test = (train, test[:0]) if settings.overfit else (val, test)
    weights = None if data.weights is None else data.weights[some(data.train)]
    return replace(data, train=train, val=val, test=test, weights=weights, origin=None)


def _weights_of(name: str) -> InitialWeights:
    run = StoredRun(find_run(name))
    trained = run.trained(warn=None)
    return replace(InitialWeights.of(run, trained), warnings=tuple(run.missing("best", trained)))
