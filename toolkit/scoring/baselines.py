"""Baselines: a constant, a linear model and boosted trees, on the same rows as a run.

They are scikit-learn's, with its default settings. They learn from the training rows, and where the
run is calibrated on the validation rows, so are they.
"""

import multiprocessing
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from sklearn import compose, dummy, ensemble, linear_model, preprocessing
from threadpoolctl import threadpool_limits

from toolkit.backend import Array
from toolkit.data.dataset import Dataset, Split
from toolkit.data.tasks import Regression
from toolkit.scoring.heads import ClassHead, NumberHead, baseline_head
from toolkit.scoring.scorer import Predictions, Scorer
from toolkit.system.memory import require_room

NAMES = ("constant", "linear", "trees")

_Model: TypeAlias = Callable[[Array], Array]
_MOST_LEVELS = 255  # What the trees can take as a category.
_SMALLEST_SHARE = 1e-15
_COPIES = 3


def predict_baselines(
    data: Dataset, scorer: Scorer, splits: Sequence[str], threads: int
) -> dict[str, dict[str, Predictions]]:
    """Each baseline's predictions for those of the `splits` that have rows."""
    size = 8 * _COPIES * np.prod(data.train.inputs.shape, dtype=float)
    require_room(size, "the baselines' copy of the data", "Set trainer.baselines=false.")
    found: dict[str, dict[str, Predictions]] = {name: {} for name in NAMES}
    fitter = _BaselineFitter(data, scorer)
    # OpenMP hangs in a forked worker on the threads that its parent had, as a notebook may have.
    limits = {"blas": threads, "openmp": 1 if multiprocessing.parent_process() else threads}
    with threadpool_limits(limits), warnings.catch_warnings(action="ignore"):
        for name in NAMES:
            model, head = fitter.fit(name), baseline_head(scorer.head)
            for split_name in (each for each in splits if len(getattr(data, each))):
                split = getattr(data, split_name)
                own = replace(scorer, head=head, keeps_outputs=True)
                found[name][split_name] = own.predictions(model(_rows(split)), split.targets)
                head = found[name][split_name].head
    return found


def _rows(split: Split) -> Array:
    return np.asarray(split.inputs).reshape(len(split), -1)


class _BaselineFitter:
    """Fits a baseline, as a function from rows to outputs: logits, or standardised numbers."""

    def __init__(self, data: Dataset, scorer: Scorer) -> None:
        self._x, self._y, self._weights = _rows(data.train), data.train.targets, data.weights
        self._head, sizes = scorer.head, data.preparation.sizes() if data.preparation else {}
        self._levels: list[int] = sizes.get("category_levels", [])

    def fit(self, name: str) -> _Model:
        encode = self._encoder(name)
        x, head = encode(self._x), self._head
        if isinstance(head, NumberHead):
            models = [self._for_numbers(name, x, head, k) for k in range(head.task.outputs)]
            return lambda rows: np.stack([each(encode(rows)) for each in models], 2).reshape(
                len(rows), -1
            )
        model = self._classifier(name).fit(x, self._y, sample_weight=self._weights)

        def logits(rows: Array) -> Array:
            shares = np.zeros((len(rows), head.width))
            shares[:, model.classes_] = model.predict_proba(encode(rows))
            return np.log(np.maximum(shares, _SMALLEST_SHARE))

        return logits

    def _encoder(self, name: str) -> _Model:
        """A function that re-encodes the run's category codes, if it has any, for a baseline."""
        if name == "constant" or not self._levels:
            return lambda rows: rows
        codes = list(range(self._x.shape[1]))[-len(self._levels) :]
        if name == "linear":
            encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
        else:
            unknown = {"handle_unknown": "use_encoded_value", "unknown_value": np.nan}
            encoder = preprocessing.OrdinalEncoder(max_categories=_MOST_LEVELS - 1, **unknown)
        columns = compose.make_column_transformer((encoder, codes), remainder="passthrough")
        transform: _Model = columns.fit(self._x).transform
        return transform

    def _trees(self, kind: Any, **settings: Any) -> Any:
        """The boosted trees. `_encoder` has put the categories first."""
        # Stopping early holds rows out by class, which a class with one row does not allow.
        is_rare = isinstance(self._head, ClassHead) and 1 in np.bincount(self._y)
        settings |= {"early_stopping": False if is_rare else "auto", "random_state": 0}
        return kind(categorical_features=list(range(len(self._levels))) or None, **settings)

    def _classifier(self, name: str) -> Any:
        if name == "constant" or not np.ptp(self._y):
            return dummy.DummyClassifier()
        if name == "linear":
            return linear_model.LogisticRegression(max_iter=1000)
        return self._trees(ensemble.HistGradientBoostingClassifier)

    def _for_numbers(self, name: str, x: Array, head: NumberHead, column: int) -> _Model:
        """One target's model, which gives [N, quantiles], or [N, 1]."""
        y, trees, task = self._y[:, column], ensemble.HistGradientBoostingRegressor, head.task
        if name == "trees" and head.levels:
            each_level = [self._trees(trees, loss="quantile", quantile=q) for q in head.levels]
            fitted = [each.fit(x, y, sample_weight=self._weights) for each in each_level]
            return lambda rows: np.stack([each.predict(rows) for each in fitted], axis=1)
        if name != "constant" and head.outputs.link == "log":
            return self._for_counts(name, x, task, column)
        models = {"constant": dummy.DummyRegressor(), "linear": linear_model.Ridge()}
        model = models[name] if name in models else self._trees(trees)
        model.fit(x, y, sample_weight=self._weights)
        shifts = np.quantile(y - model.predict(x), head.levels) if head.levels else np.zeros(1)
        return lambda rows: model.predict(rows)[:, None] + shifts

    def _for_counts(self, name: str, x: Array, task: Regression, column: int) -> _Model:
        counts = task.actual(self._y)[:, column]
        unit = counts.mean()
        model = linear_model.PoissonRegressor(alpha=1 / len(counts), max_iter=1000)
        if name == "trees":
            model = self._trees(ensemble.HistGradientBoostingRegressor, loss="poisson")
        model.fit(x, counts / unit, sample_weight=self._weights)
        mean, scale = task.mean[column], task.scale[column]
        return lambda rows: (unit * model.predict(rows)[:, None] - mean) / scale
