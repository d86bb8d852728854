"""`TrainedModel`, which takes raw examples and predicts in the user's labels and units."""

import functools
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from toolkit.backend import Array, Backend, to_host
from toolkit.backend.cuda.runtime import explaining_memory
from toolkit.build.sections.loss import LossBuilder, on_raw_outputs
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.scoring import build_scorer
from toolkit.build.spec import RunSpec
from toolkit.build.stored import stored_model
from toolkit.config.components import require_known
from toolkit.config.compose import Composer
from toolkit.config.overrides import Override
from toolkit.data.array_tasks import ArrayTask
from toolkit.data.dataset import Deferred, Split
from toolkit.data.numeric.preparation import ArrayPreparation
from toolkit.data.preparation import Preparation, Reading
from toolkit.data.rules import use_rules
from toolkit.data.sequence_tasks import NextToken
from toolkit.data.targets import encode_target
from toolkit.data.tasks import Classification
from toolkit.data.texts.characters import TextPreparation
from toolkit.errors import UserError, under
from toolkit.inference.output import Batch, as_frame
from toolkit.inference.splits import SplitName, split_rows
from toolkit.nn.module import Module, Weights
from toolkit.scoring.heads import PREDICTION, ClassHead
from toolkit.settings import conform
from toolkit.storage.stored_run import StoredRun
from toolkit.train.evaluation import evaluate, evaluation_size
from toolkit.train.samples import answer

if TYPE_CHECKING:
    import pandas as pd

_VALUES_AT_ONCE = 1 << 17
_LOG = logging.getLogger("toolkit")


class TrainedModel:
    """A trained model together with its fitted preprocessing. `toolkit.load` returns one.

    Its methods take raw examples of the kind that it was trained on, as the argument `rows`. That
    is the path of a file, or examples in memory: a DataFrame, dicts or lists for a table; an array;
    a list of image paths, Pillow images or pixel arrays; or a list of prompts. A single string is
    always a path.
    """

    path: Path
    """The folder of the run."""
    module: Module
    """The network, with its trained weights. It takes what `prepare` returns."""
    step: int
    """The training step that the weights are from."""

    def __init__(
        self,
        run: StoredRun,
        checkpoint: str = "best",
        warn: Callable[[str], None] = warnings.warn,
        note: Callable[[str], None] = _LOG.info,
        *,
        backend: Literal["numpy", "cupy"] = "numpy",
        device: int = 0,
    ) -> None:
        self._run, self._warn, self._note, self._task = run, warn, note, run.task
        self.path, self._checkpoint = run.folder.path, checkpoint
        self._spec = RunSpec.from_config(run.config)
        self._machine = replace(self._spec.backend, name=backend, device=device)
        self._backend = Backend(**vars(replace(self._machine, fused=False)))
        self.module, self._example = stored_model(run)
        saved = run.trained(warn, checkpoint)
        self.step, self._head = saved.step, run.head.calibrated(saved.calibration)
        with explaining_memory():
            weights = Weights(self.module, 0, self._backend.dtype, self._backend.xp)
            weights.restore(saved.evaluated, saved.section("statistics"))
        for change in run.code_changes():
            warn(change)

    def __repr__(self) -> str:
        return f"TrainedModel('{self.path}': {self._task.describe()})"

    @property
    def classes(self) -> Array:
        """A classifier's class labels, in the order of the columns of `predict_proba`."""
        if not isinstance(task := self._head.task, Classification):
            raise UserError(f"this model has no classes: its task is {task.name}.")
        return task.labels

    @property
    def threshold(self) -> float | None:
        """The probability above which a binary classifier predicts `classes[1]`, or else None.

        It is 0.5, unless the run has `trainer.costs`.
        """
        return self._head.threshold if isinstance(self._head, ClassHead) else None

    @property
    def options(self) -> tuple[str, ...]:
        """The names of the settings for reading a file that the methods accept as keywords."""
        return self._preparation.options

    def predict(self, rows: Any, **options: Any) -> Array:
        """Predict labels, text, or numbers in the target's original units.

        Args:
            rows: The path of a file, or raw examples in memory.
            **options: Settings for reading a file, such as `delimiter=";"`.

        Returns:
            An array `[N]`, or `[N, ...]` if each example has several targets.
        """
        columns = self._answers(self._inputs(self._read(rows, False, options)))
        if PREDICTION in columns:
            return columns[PREDICTION]
        if isinstance(task := self._head.task, ArrayTask):
            return np.stack([*columns.values()], 1).reshape(-1, *task.shape)
        return np.stack([*columns.values()][: self._task.outputs], 1)

    def predict_proba(self, rows: Any, **options: Any) -> Array:
        """Predict the probability of each class.

        Args:
            rows: The path of a file, or raw examples in memory.
            **options: Settings for reading a file, such as `delimiter=";"`.

        Returns:
            An array `[N, classes]`, with its columns in the order of `classes`.
        """
        count = len(self.classes)
        columns = self._answers(self._inputs(self._read(rows, False, options)))
        return np.stack([*columns.values()][-count:], 1)

    def predict_frame(self, rows: Any, *, inputs: bool = False, **options: Any) -> "pd.DataFrame":
        """Predict, and return a DataFrame with the columns that `toolkit predict` writes.

        Those are `prediction`, and any class probabilities or quantiles. If `rows` is a DataFrame,
        the result has its index.

        Args:
            rows: The path of a file, or raw examples in memory.
            inputs: Whether to put the columns of `rows` before the predictions.
            **options: Settings for reading a file, such as `delimiter=";"`.
        """
        import pandas as pd

        frames = [as_frame(batch) for batch in self.predict_batches(rows, inputs, options)]
        frame = pd.concat(frames, ignore_index=True)
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame

    def predict_batches(self, rows: Any, inputs: bool, options: dict[str, Any]) -> Iterator[Batch]:
        """The columns of `predict_frame`, some rows at a time. All are read before it returns."""
        reading = self._read(rows, False, options)
        shown = reading.shown() if inputs and reading.shown else [{}]
        return self._batches(self._inputs(reading), shown)

    def predictions(self, split: str = "test", *, inputs: bool = True) -> "pd.DataFrame":
        """Predict for one of the run's own splits, whose data is read again.

        Args:
            split: `"train"`, `"val"` or `"test"`.
            inputs: Whether to include the input columns.

        Returns:
            A DataFrame with the column `row`, which is the index in the source data from 0, then
            the inputs, the target, and the columns of `predict_frame`.
        """
        import pandas as pd

        batches = self.split_batches(conform(split, SplitName, "split"), inputs)
        frame = pd.concat(map(as_frame, batches), ignore_index=True).infer_objects()
        for column in getattr(self._preparation, "columns", ()):  # A text file's cells are text.
            is_plain = column.kind == "number" and not column.unit and column.decimal != ","
            if is_plain and column.name in frame:
                with suppress(ValueError, TypeError):
                    frame[column.name] = pd.to_numeric(frame[column.name])
        return frame

    def split_batches(
        self, name: str, inputs: bool, overrides: Sequence[Override] = ()
    ) -> Iterator[Batch]:
        """The columns of `predictions`, some rows at a time. `overrides` say where the data is."""
        if isinstance(self._task, NextToken):
            raise UserError("a text has no rows to predict. Use toolkit eval or toolkit generate.")
        split, shown = split_rows(self._run, name, inputs, overrides)
        return self._batches(split.inputs, shown)

    def _batches(self, rows: Array, shown: Iterable[Mapping[str, Any]]) -> Iterator[Batch]:
        start, size = 0, max(1, _VALUES_AT_ONCE // self._head.width)
        for own in shown:
            count = len(next(iter(own.values()), rows))
            for first in range(0, count, size):
                stop = min(first + size, count)
                columns = self._answers(rows, start + first, start + stop)
                names = (f"input_{name}" if name in columns else name for name in own)
                yield dict(zip(names, (x[first:stop] for x in own.values()), strict=True)) | columns
            start += count

    def prepare(self, rows: Any, **options: Any) -> Array:
        """Preprocess raw examples, and return the array that `module` takes.

        Args:
            rows: The path of a file, or raw examples in memory.
            **options: Settings for reading a file, such as `delimiter=";"`.
        """
        compact = self._read(rows, False, options).compact
        return self._backend.to_device(self._preparation.expand(compact))

    def evaluate(self, rows: Any, **options: Any) -> dict[str, float]:
        """Score the model on examples that have targets.

        Args:
            rows: The path of a file, a table with the target column, or for arrays and images in
                memory the pair `(inputs, targets)`.
            **options: Settings for reading a file, such as `delimiter=";"`.

        Returns:
            A dict with `loss`, each of the run's metrics, and the number of `examples`.
        """
        reading = self._read(rows, True, options)
        targets, notes = encode_target(reading.targets, self._task)
        for note in notes:
            self._note(note)
        return self.evaluate_split(Split(self._inputs(reading), targets))

    def export(self, path: str | os.PathLike[str], *, prepared: bool = False) -> None:
        """Write the model as an ONNX file, by default with its preprocessing.

        Args:
            path: The file to write, such as `model.onnx`.
            prepared: Whether to leave the preprocessing out, so that the file takes what `prepare`
                returns instead of raw examples.
        """
        from toolkit.export import export

        if self._backend.gpu is not None:  # Tracing works on NumPy arrays only.
            on_host = TrainedModel(self._run, self._checkpoint, lambda repeated: None)
            on_host.export(path, prepared=prepared)
            return
        preparation = None if prepared else self._preparation
        with self._run.code.scope():
            tokens = self._preparation.sizes().get("num_tokens")
            export(Path(path), self.module, self._example, self._head, preparation, tokens)

    def evaluate_split(self, split: Split) -> dict[str, float]:
        """Score a split with the run's kernels, threads and batch size, so its metrics repeat."""
        run, config = self._run, self._run.config
        backend, presets = Backend(**vars(self._machine)), Composer().presets
        selector = Selector(dict(self.module.named_parameters()))
        with run.code.scope(config["loss"]), under("loss"):
            builder = LossBuilder(
                self._task, run.data.class_counts, selector, presets, backend, run.outputs
            )
            terms = builder.build(config["loss"], config["choices"]["loss"])[0]
        terms = on_raw_outputs(terms) if run.data.raw_outputs else terms
        with run.code.scope(config["trainer"]), backend.active():
            scorer = replace(
                build_scorer(self._spec.trainer, run.head), head=self._head, calibrates=False
            )
            found = evaluate(self.module, terms, scorer, split, self._batch_size, backend)
        return {**found.metrics, "examples": len(split)}

    @property
    def _batch_size(self) -> int:
        return evaluation_size(self._spec.examples_at_once(self._run.data.examples["train"]))

    @functools.cached_property
    def _preparation(self) -> Preparation:
        if isinstance(self._task, NextToken):
            return TextPreparation(self._task)
        shape = self._example.shape[1:]
        return self._run.preparation or ArrayPreparation(shape, (0.0,), (1.0,), 0.0, 1.0)

    def _read(self, rows: Any, targets: bool, options: dict[str, Any]) -> Reading:
        with under("data"):
            require_known(options, self.options)
        try:
            with use_rules(self._run.record.data_rules):
                reading = self._preparation.read(rows, targets, **options)
        except UserError as error:
            if error.key in self.options:
                error.key = f"data.{error.key}"
            raise
        for note in reading.notes:
            self._note(note)
        for warning in reading.warnings:
            self._warn(warning)
        return reading

    def _inputs(self, reading: Reading) -> Array:
        """The model's inputs, which are expanded as they are needed. Prompts stay text."""
        compact, expand = reading.compact, self._preparation.expand
        is_text = isinstance(self._task, NextToken) and reading.targets is None
        return compact if is_text else Deferred(compact, np.arange(len(compact)), expand)

    def _answers(self, rows: Array, start: int = 0, stop: int | None = None) -> Batch:
        """The prediction columns for a range of rows. Batch boundaries do not depend on it."""
        task, size, on_device = self._task, self._batch_size, self._backend.to_device
        stop = len(rows) if stop is None else stop
        with self._run.code.scope(), np.errstate(all="ignore"), explaining_memory():
            if isinstance(task, NextToken):
                said = [answer(self.module, task, x) for x in rows[start:stop]]
                return {PREDICTION: np.array(said, str)}
            batches = (
                on_device(rows[k : k + size]) for k in range(start - start % size, stop, size)
            )
            outputs = np.concatenate([to_host(self.module(batch)) for batch in batches])
        outputs = outputs[start % size :][: stop - start]
        if not (finite := np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)).all():
            raise UserError(
                f"the model's output for example {start + finite.argmin() + 1:,} is not finite. "
                "Its values are far outside those of training: check their units."
            )
        return self._head.columns(outputs)
