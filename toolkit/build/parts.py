"""The parts of a run that take no memory: the model without its weights, the loss and the chain.

Validation tries them out, and `build` gives them their arrays.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from toolkit.backend import Array, Backend
from toolkit.build.inputs import RunInputs, limited
from toolkit.build.sections.callbacks import build_callbacks
from toolkit.build.sections.chain import Chain
from toolkit.build.sections.loss import (
    LossBuilder,
    is_custom_loss,
    on_raw_outputs,
    outputs_of,
    require_in_range,
    require_mixable,
    weights_by_class,
)
from toolkit.build.sections.model import build_model
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.scheduler import Schedulers, Span
from toolkit.build.sections.scoring import build_scorer, preferred
from toolkit.build.spec import RunSpec
from toolkit.config.schema import TrainerSettings
from toolkit.data import Dataset
from toolkit.data.array_tasks import RawOutputs
from toolkit.data.augmentation import Augmenter
from toolkit.data.batches import Batches
from toolkit.data.tasks import Classification, Direction, Regression
from toolkit.errors import UserError, suggest, under
from toolkit.losses.links import Outputs
from toolkit.losses.objective import TargetLoss, Term
from toolkit.nn import Module
from toolkit.nn.module import with_placeholders
from toolkit.schedules.feedback import Plateau
from toolkit.scoring.catalogue import implied
from toolkit.scoring.heads import ArrayHead, Head, head_for
from toolkit.scoring.scorer import Scorer
from toolkit.settings import seconds_of
from toolkit.train.callbacks import Callbacks
from toolkit.train.loop import Intervals
from toolkit.train.monitor import Monitor

NO_BASELINES = "are for classes and numbers, and not for sequences or whole arrays."


@dataclass(frozen=True)
class RunParts:
    """The components of a run. `spec` has every default filled in that they were made with."""

    spec: RunSpec
    data: Dataset
    model: Module
    untrained: list[str]
    """The parameters that `trainer.init_from` has no values for."""
    terms: list[Term]
    scorer: Scorer
    augment: Augmenter | None
    batches: Batches
    intervals: Intervals
    monitor: Monitor
    chain: Chain
    metric_schedules: list[tuple[int, Plateau]]
    callbacks: Callbacks


def make_parts(spec: RunSpec, inputs: RunInputs, backend: Backend) -> RunParts:
    """Turn each section of the spec into its component."""
    data = limited(inputs.data, spec.trainer)
    outputs = outputs_of(spec.loss, inputs.presets)
    sizes = data.train.inputs[:2], head_for(data.task, "logits", outputs).width, data.preparation
    model, model_config = build_model(spec.model, data.task, *sizes)
    selector = Selector(dict(model.named_parameters()))
    with under("trainer.init_from"):
        kept = inputs.initial and inputs.initial.match(selector, data.task, model_config, outputs)
    with under("loss"):
        losses = LossBuilder(
            data.task, data.class_counts, selector, inputs.presets, backend, outputs
        )
        terms, loss_config = losses.build(spec.loss, spec.choices["loss"])
        for split in (data.train, data.val, data.test):
            require_in_range(terms, outputs.link, data.task, split.targets)
    scores = next(term for term in terms if isinstance(term, TargetLoss)).form.scores
    head = head_for(data.task, scores, outputs)
    if is_custom_loss(terms) and outputs == Outputs() and (raw := _raw_outputs(model, data, head)):
        head, terms = ArrayHead(raw), on_raw_outputs(terms)
    scorer = _scorer(spec.trainer, head, data)
    callbacks, callbacks_config = build_callbacks(spec.trainer.callbacks)
    monitor = _monitor(spec.trainer, data, scorer)
    with under("augment"):
        augment = Augmenter(spec.augment, data, spec.seed) if spec.augment.in_use else None
        require_mixable(spec.augment, terms)
    batches = _batches(spec, data, backend, augment)
    intervals = _intervals(spec.trainer, batches.per_epoch)
    schedulers = Schedulers(inputs.presets, monitor.direction)
    chain = make_chain(spec, selector, schedulers, batches.per_epoch)
    spec = replace(spec, model=model_config, loss=loss_config, optimizer=chain.config)
    settings = replace(spec.trainer, monitor=monitor.metric, callbacks=callbacks_config)
    spec = replace(spec, scheduler=chain.scheduler_config or spec.scheduler, trainer=settings)
    untrained = [name for name in selector.parameters if kept and name not in kept]
    loop = batches, intervals, monitor, chain, schedulers.metric_driven, callbacks
    return RunParts(spec, data, model, untrained, terms, scorer, augment, *loop)


def make_chain(spec: RunSpec, selector: Selector, schedulers: Schedulers, per_epoch: int) -> Chain:
    """The optimizer. If the run has been extended, its schedules keep their first length."""
    intervals = _intervals(spec.trainer, per_epoch)
    schedulers.holds = bool(intervals.earlier_ends)
    span = Span([*intervals.earlier_ends, intervals.steps][0], per_epoch)
    return Chain(spec.optimizer, spec.scheduler, selector, schedulers, span)


def total_steps(spec: RunSpec, data: Dataset) -> int:
    """The number of updates that a run makes, unless it stops early."""
    batches = _batches(spec, limited(data, spec.trainer), Backend(), None)
    return _intervals(spec.trainer, batches.per_epoch).steps


def _raw_outputs(model: Module, data: Dataset, head: Head) -> RawOutputs | None:
    """The task `RawOutputs`, if the model gives an array an example that does not fit its task."""
    backend = Backend(fused=False)
    with suppress(Exception):  # The dry run explains what is wrong.
        inputs = backend.to_device(data.train.inputs[:2])
        shape = with_placeholders(model, backend.dtype)(inputs).shape
        if shape[:1] == (len(inputs),) and not data.task.fits(shape, inputs, head.width):
            return RawOutputs(shape[1:], head.width)
    return None


def _intervals(settings: TrainerSettings, per_epoch: int) -> Intervals:
    steps = settings.total_steps(per_epoch)
    checks = settings.eval_every or per_epoch, settings.gradcheck_every, settings.checkpoint_every
    seconds = math.inf if settings.max_time is None else seconds_of(settings.max_time)
    return Intervals(steps, settings.log_every, *checks, settings.earlier_steps or [], seconds)


def _batches(spec: RunSpec, data: Dataset, backend: Backend, augment: Augmenter | None) -> Batches:
    settings = spec.trainer
    with under("trainer.sampling"):
        weights = data.weights if settings.sampling is None else _sampling_weights(settings, data)
    order = data.train, settings.batch_size, spec.seed, settings.shuffle, backend
    with under("trainer"):
        return Batches(*order, drop_last=settings.drop_last, weights=weights, augment=augment)


def _sampling_weights(settings: TrainerSettings, data: Dataset) -> Array:
    """The weight of each training example, multiplied by that of its class."""
    if not isinstance(data.task, Classification):
        raise UserError(
            f"weighs classes, and this task is {data.task.name}. To weigh examples, use "
            "data.sample_weight."
        )
    labels = data.train.targets
    masses = np.bincount(labels, data.weights, data.task.outputs).tolist()
    by_class = weights_by_class(settings.sampling, data.task.classes, masses)[labels]
    weights = by_class if data.weights is None else by_class * data.weights
    if not weights.any():
        raise UserError("every example has a weight of 0. Raise at least one.")
    return weights


def _scorer(settings: TrainerSettings, head: Head, data: Dataset) -> Scorer:
    scorer = build_scorer(settings, head)
    if scorer.calibrates and not len(data.val):
        raise UserError(
            "needs validation rows to be fitted on. Set data.val_fraction above 0, or "
            "trainer.calibrate=false.",
            "trainer.calibrate" if settings.calibrate else "trainer.costs",
        )
    if settings.baselines and not isinstance(head.task, Classification | Regression):
        raise UserError(NO_BASELINES, "trainer.baselines")
    return scorer


def _monitor(settings: TrainerSettings, data: Dataset, scorer: Scorer) -> Monitor:
    offered: dict[str, Direction] = {}
    if len(data.val):
        defined = scorer.defined_on(data.val.targets)
        offered = {f"val/{name}": way for name, way in scorer.directions.items() if name in defined}
        offered["val/loss"] = "min"
    offered["train/loss"] = "min"
    # With costs or quantiles, their metric is the default.
    usual = [f"val/{name}" for name in implied(scorer.head) if name in ("cost", "pinball")]
    is_unmet = isinstance(settings.monitor, list) and not len(data.val)
    wanted = None if is_unmet else preferred(settings.monitor, scorer.head)
    metric = wanted or next(each for each in (*usual, *offered) if each in offered)
    metric = metric if "/" in metric else f"val/{metric}"
    if metric not in offered:
        why = "" if len(data.val) else " There is no validation split."
        if len(data.val) and metric.removeprefix("val/") in scorer.extra:
            why = " It is undefined for the validation split's targets."
        raise UserError(
            f"this run has no '{metric}' to monitor.{why} {suggest(metric, offered)}",
            "trainer.monitor",
        )
    stops = settings.patience, settings.thresholds or (), settings.target
    return Monitor(metric, offered[metric], *stops)
