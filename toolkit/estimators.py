"""scikit-learn estimators that train with the toolkit's recipe for tables."""

import re
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from toolkit.api.overrides import lines_of
from toolkit.api.run import run_with
from toolkit.backend import Array
from toolkit.config.overrides import parse
from toolkit.data.given import require_complete
from toolkit.data.tables.settings import Dialect, missing_marks
from toolkit.data.targets import folded, same_label
from toolkit.errors import Stopped, UserError
from toolkit.inference.model import TrainedModel
from toolkit.storage import RunFolder
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.stored_run import StoredRun
from toolkit.train.observer import Observer

__all__ = ["Classifier", "Regressor"]

_OVERRIDE_PREFIX = "overrides__"
_RECORDS = ("config.yaml", "run.json", "data.json")
_BEST = "checkpoints/best.safetensors"
# Fewer rows than this are all needed for training, and would say nothing as a validation split.
_FEWEST_TO_VALIDATE = 30


class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share: their settings, training, and a model that can be pickled."""

    def __init__(
        self,
        overrides: Mapping[str, Any] | None = None,
        *,
        model: str | None = None,
        optimizer: str | None = None,
        loss: str | None = None,
        lr: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        keep_run: bool = False,
    ) -> None:
        self.overrides, self.model, self.optimizer, self.loss = overrides, model, optimizer, loss
        self.lr, self.random_state, self.keep_run = lr, random_state, keep_run

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set the estimator's parameters, and return it.

        Args:
            **params: New values by name. `overrides__KEY` sets one key of `overrides`.
        """
        keys = [key for key in params if key.startswith(_OVERRIDE_PREFIX)]
        own = {key.removeprefix(_OVERRIDE_PREFIX): params.pop(key) for key in keys}
        super().set_params(**params)
        if own:
            self.overrides = {**(self.overrides or {}), **own}
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {k: x for k, x in super().__getstate__().items() if k != "_trained"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_files" in state:
            self._trained = _opened(self._files)

    def _frame(self, x: Any, reset: bool) -> pd.DataFrame:
        """Validate the inputs as scikit-learn does, and return them with `fit`'s column names."""
        cells = x if isinstance(x, pd.DataFrame) and x.size else None
        if hasattr(x, "columns") and hasattr(x, "to_pandas"):
            x = cells = x.to_pandas()
        if cells is None:
            is_mixed = isinstance(x, list) and np.asarray(x).dtype.kind == "U"
            how = {"dtype": object if is_mixed else None, "ensure_all_finite": "allow-nan"}
            cells = pd.DataFrame(check_array(x, estimator=self, **how)).infer_objects()
        validate_data(self, x, reset=reset, skip_check_array=True)
        numbered = [f"x{place}" for place in range(self.n_features_in_)]
        return cells.set_axis(getattr(self, "feature_names_in_", numbered), axis=1)

    def _train(self, frame: pd.DataFrame, y: Array, name: object, task: str) -> None:
        check_consistent_length(frame, y)
        if len(frame) < 2:
            raise UserError(f"training needs more than {len(frame)} sample.")
        name = name if isinstance(name, str) and name.strip() else "target"
        while any(str(column).strip().startswith(name) for column in frame):
            name = f"_{name}"
        names = [name] if y.ndim == 1 else [f"{name}_{place}" for place in range(y.shape[1])]
        data = frame, pd.DataFrame(y, columns=names)
        with tempfile.TemporaryDirectory() as place:
            lines = lines_of(self._settings(task, frame, place))
            try:
                result = run_with(Observer(), lines, data)
            except BaseException as error:
                if self.keep_run:
                    raise
                vars(error).pop("__notes__", None)  # They advise resuming a temporary folder.
                if isinstance(error, Stopped):
                    raise KeyboardInterrupt from None
                raise
            if result.best_step is None:
                raise UserError(f"training diverged at step {result.steps:,}. Try a lower lr.")
            self.metrics_, self.history_ = result.metrics, result.history
            self.path_ = result.path if self.keep_run else None
            self._files = _files_of(RunFolder(result.path))
        self._trained = _opened(self._files)
        for warning in result.warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        if result.status == "diverged":
            said = f"training diverged at step {result.steps:,}, so an earlier step is used."
            warnings.warn(f"{said} Try a lower lr.", ConvergenceWarning, stacklevel=3)

    def _settings(self, task: str, frame: pd.DataFrame, place: str) -> dict[str, Any]:
        if not isinstance(own := {} if self.overrides is None else self.overrides, Mapping):
            raise UserError(f"expected a dict of values by their keys, got {own!r}.", "overrides")
        given = dict(line.partition("=")[::2] for line in lines_of(own))
        seed = self.random_state
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31)
        settings: dict[str, Any] = {
            "experiment": "tabular",
            "seed": seed,
            "data.split_seed": seed,
            "data.task": task,
            "data.test_fraction": 0,
            "data.cache": False,
            "trainer.baselines": False,
        }
        if len(frame) < _FEWEST_TO_VALIDATE:
            settings |= {"data.val_fraction": 0, "trainer.monitor": None}
        numbers = frame.select_dtypes("number")
        dropped = parse(f"data.drop={given.get('data.drop', '')}").value or ()
        whole = [
            x for x in numbers.columns[(numbers % 1 == 0).all()] if x.strip() and x not in dropped
        ]
        if whole:  # The caller chose these columns, so they are no row numbers.
            settings["data.keep"] = whole
        if not self.keep_run:
            settings |= {"tracking.enabled": False, "hydra.run.dir": Path(place, "run")}
        named = {"model": self.model, "optimizer": self.optimizer, "loss": self.loss}
        named |= {"optimizer.lr": self.lr}  # type: ignore[dict-item]
        named = {key: value for key, value in named.items() if value is not None}
        if twice := named.keys() & given.keys():
            raise UserError("is set as an argument too. Leave one out.", min(twice))
        return {key: x for key, x in settings.items() if key not in given} | named | dict(own)


class Classifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that trains a neural network on tabular data.

    `fit` trains the recipe for tables, `experiment=tabular`. The inputs may have numeric,
    categorical, date and text columns and missing values, and need no preprocessing. 15% of the
    rows are held out to choose the best checkpoint, unless there are fewer than 30.

    Args:
        overrides: Any other settings, as a dict such as `{"trainer.steps": 500}`. A parameter
            search can vary one of them as `overrides__KEY`.
        model: The model's preset, such as `"mlp"`. None uses the recipe's.
        optimizer: The optimizer's preset, such as `"adamw"`. None uses the recipe's.
        loss: The loss's preset, such as `"focal"`. None uses the default for the task.
        lr: The learning rate. None uses the recipe's.
        random_state: The seed of training and of the validation split: an int, a `RandomState`,
            or None for NumPy's global generator.
        keep_run: Whether to keep each fit as a run, under `outputs/` and in MLflow. Otherwise it
            trains in a temporary folder.

    Attributes:
        classes_: The class labels, sorted.
        metrics_: The metrics of the best checkpoint, by names such as `val/loss`.
        history_: The logged metrics as a DataFrame, indexed by step.
        path_: The run's folder with `keep_run`, and else None.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new model.

        Args:
            X: The inputs, as a DataFrame or an array of shape `(n_samples, n_features)`.
            y: The class labels, of shape `(n_samples,)`.

        Returns:
            The estimator itself.
        """
        frame, labels = self._frame(X, reset=True), column_or_1d(_required(y, self), warn=True)
        if labels.dtype == object:
            require_complete(labels)
        else:
            assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise UserError(f"y has only one class, {classes[0]}. A classifier needs two or more.")
        # Settings such as trainer.costs know a class by its name, so it keeps that where it can.
        names = (
            classes.astype(str)
            if _suit_as_class_names(classes)
            else np.arange(len(classes)).astype(str)
        )
        self._train(frame, names[codes], getattr(y, "name", None), "classification")
        known = self._trained.classes.astype(str).tolist()
        self._columns = np.array([known.index(same_label(each, known)) for each in names])
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Array:
        """Predict the most probable class, or with `trainer.costs` that of least expected cost.

        Args:
            X: The inputs, with the same columns as in `fit`.

        Returns:
            The class labels, of shape `(n_samples,)`.
        """
        check_is_fitted(self, "classes_")
        predicted = self._trained.predict(self._frame(X, reset=False))
        return self.classes_[pd.Index(self._trained.classes[self._columns]).get_indexer(predicted)]

    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class.

        Args:
            X: The inputs, with the same columns as in `fit`.

        Returns:
            An array of shape `(n_samples, n_classes)`, with columns in the order of `classes_`.
        """
        check_is_fitted(self, "classes_")
        return self._trained.predict_proba(self._frame(X, reset=False))[:, self._columns]


class Regressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """A scikit-learn regressor that trains a neural network on tabular data.

    `fit` trains the recipe for tables, `experiment=tabular`. The inputs may have numeric,
    categorical, date and text columns and missing values, and need no preprocessing. 15% of the
    rows are held out to choose the best checkpoint, unless there are fewer than 30.

    Args:
        overrides: Any other settings, as a dict such as `{"trainer.steps": 500}`. A parameter
            search can vary one of them as `overrides__KEY`.
        model: The model's preset, such as `"mlp"`. None uses the recipe's.
        optimizer: The optimizer's preset, such as `"adamw"`. None uses the recipe's.
        loss: The loss's preset, such as `"huber"`. None uses the default for the task.
        lr: The learning rate. None uses the recipe's.
        random_state: The seed of training and of the validation split: an int, a `RandomState`,
            or None for NumPy's global generator.
        keep_run: Whether to keep each fit as a run, under `outputs/` and in MLflow. Otherwise it
            trains in a temporary folder.

    Attributes:
        metrics_: The metrics of the best checkpoint, by names such as `val/loss`.
        history_: The logged metrics as a DataFrame, indexed by step.
        path_: The run's folder with `keep_run`, and else None.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new model.

        Args:
            X: The inputs, as a DataFrame or an array of shape `(n_samples, n_features)`.
            y: The targets, of shape `(n_samples,)` or `(n_samples, n_targets)`.

        Returns:
            The estimator itself.
        """
        frame, how = self._frame(X, reset=True), {"ensure_2d": False, "input_name": "y"}
        numbers = check_array(_required(y, self), dtype=np.float64, **how)
        self._train(frame, numbers, getattr(y, "name", None), "regression")
        self._shape = numbers.shape[1:]
        return self

    def predict(self, X: Any) -> Array:
        """Predict the targets, in their original units.

        Args:
            X: The inputs, with the same columns as in `fit`.

        Returns:
            An array of shape `(n_samples,)` or `(n_samples, n_targets)`, as `y` had in `fit`.
        """
        check_is_fitted(self, "metrics_")
        return self._trained.predict(self._frame(X, reset=False)).reshape(-1, *self._shape)


def _required(y: Any, estimator: object) -> Any:
    if y is None:  # scikit-learn's checks ask for these words.
        raise UserError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return y


def _suit_as_class_names(classes: Array) -> bool:
    """Say whether a table's reader takes each of these labels as it is, for a class of its own."""
    names = classes.astype(str).tolist()
    if {name.lower() for name in names} & missing_marks(Dialect()):
        return False
    is_number = pd.to_numeric(pd.Series(names), errors="coerce").notna()
    if not all(re.fullmatch("0|-?[1-9][0-9]{0,14}", x) for x in np.array(names)[is_number]):
        return False  # The reader may spell such a number otherwise.
    are_trimmed = all(name == name.strip() and name.isprintable() for name in names)
    return are_trimmed and len(set(map(folded, names))) == len(names)


def _files_of(folder: RunFolder) -> dict[str, bytes]:
    """Read all that predicting needs of a run: its records, and its best weights."""
    with tempfile.TemporaryDirectory() as place:
        Checkpoint.read(folder.checkpoint("best")).for_use().write(weights := Path(place, "best"))
        return {x: (folder.path / x).read_bytes() for x in _RECORDS} | {_BEST: weights.read_bytes()}


def _opened(files: Mapping[str, bytes]) -> TrainedModel:
    """Make the model of a run's files. A pickle can run any code anyway, so its own is trusted."""
    with tempfile.TemporaryDirectory() as place:
        Path(place, _BEST).parent.mkdir()
        for name, content in files.items():
            Path(place, name).write_bytes(content)
        run = StoredRun(RunFolder(Path(place)), trust_code=True)
        # In float32, a row's last digit would depend on which other rows come with it.
        run.config["backend"] |= {"dtype": "float64", "matmul": "float32"}
        return TrainedModel(run)
