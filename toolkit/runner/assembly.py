"""From a config and its data to a trainer that is ready to start."""

from dataclasses import asdict, dataclass, replace

from toolkit.backend import Backend, random
from toolkit.backend.threads import threads_for
from toolkit.data import Dataset
from toolkit.data.batches import Batches
from toolkit.data.dataset import Split
from toolkit.data.tasks import Direction
from toolkit.errors import UserError, suggest, under
from toolkit.nn.module import Statistic, Weights, members
from toolkit.optim.in_place import Optimizer
from toolkit.runner.chains import ChainBuilder
from toolkit.runner.layers import Config
from toolkit.runner.models import build_model, rehearse
from toolkit.runner.objectives import ObjectiveBuilder
from toolkit.runner.patterns import Selector
from toolkit.runner.presets import Presets
from toolkit.runner.schedulers import Schedulers, Span
from toolkit.runner.sections import BackendSettings, TrainerSettings, read_section
from toolkit.settings import conform
from toolkit.train.learner import Learner
from toolkit.train.loop import Timetable, Trainer
from toolkit.train.monitor import Monitor
from toolkit.train.search import LineSearch
from toolkit.train.step import GradientStep

# Evaluation keeps no tape, so it can take more examples at once in the same memory.
_EVAL_BATCH_FACTOR = 4


@dataclass(frozen=True)
class Assembly:
    """`config` holds what is in use, with every choice made: building from it gives the same."""

    trainer: Trainer
    config: Config
    chain: ChainBuilder
    warnings: list[str]


def assemble(config: Config, data: Dataset, presets: Presets) -> Assembly:
    # The trial passes are tiny: they need no kernels, and on a busy machine threads slow them.
    with Backend(fused=False).active():
        return _assemble(config, data, presets)


def _assemble(config: Config, data: Dataset, presets: Presets) -> Assembly:
    seed = conform(config["seed"], int, "seed")
    settings = read_section(TrainerSettings, config, "trainer")
    machine = read_section(BackendSettings, config, "backend")
    with under("backend"):
        backend = Backend(machine.name, machine.dtype, fused=machine.fused)
    data = _limited(data, settings)
    with under("trainer"):
        monitor = _monitor(settings, data)

    model, model_config = build_model(config["model"], data.task, data.train.inputs[:2])
    weights = Weights(model, seed, backend.dtype, backend.xp)
    selector = Selector(dict(model.named_parameters()))
    with under("loss"):
        objective = ObjectiveBuilder(data, selector, presets, backend)
        terms, loss_config = objective.build(config["loss"], config["choices"]["loss"])
    part_size = -(-min(settings.batch_size, len(data.train)) // settings.micro_batches)
    work = rehearse(model, terms, data, backend) * part_size
    backend = Backend(
        machine.name, machine.dtype, machine.threads or threads_for(work), machine.fused
    )

    batches = Batches(data.train, settings.batch_size, seed, settings.shuffle, backend)
    steps = settings.steps or (settings.epochs or 0) * batches.per_epoch
    schedulers = Schedulers(presets, monitor.direction)
    chain = ChainBuilder(
        config["optimizer"],
        config["scheduler"],
        selector,
        schedulers,
        Span(steps, batches.per_epoch),
    )
    grads = weights.params.zeros_like()
    with under("optimizer"):
        optimizer = Optimizer(chain.transform, weights.params, grads, backend)

    gradient = GradientStep(model, terms, grads, seed, settings.micro_batches)
    learner = Learner(
        model,
        weights,
        data.task,
        terms,
        gradient,
        optimizer,
        backend,
        _EVAL_BATCH_FACTOR * part_size,
        chain.has("apply_if_finite"),
        _line_search(chain),
    )
    timetable = Timetable(
        steps,
        settings.log_every,
        settings.eval_every or batches.per_epoch,
        settings.gradcheck_every,
    )
    resolved = {
        "model": model_config,
        "loss": loss_config,
        "optimizer": chain.config,
        "scheduler": chain.scheduler_config or config["scheduler"],
        "backend": asdict(replace(machine, threads=backend.threads)),
        "trainer": asdict(replace(settings, monitor=monitor.metric)),
        "seed": seed,
    }
    trainer = Trainer(learner, data, batches, timetable, monitor, schedulers.listeners)
    return Assembly(trainer, config | resolved, chain, _warnings(trainer, chain))


def _line_search(chain: ChainBuilder) -> LineSearch | None:
    if not chain.has("line_search"):
        return None
    for stage in ("ema", "lookahead", "schedule_free", "multi_steps"):
        if chain.has(stage):
            raise UserError(
                f"{stage} cannot follow a step whose length is searched. Drop it or line_search.",
                "optimizer.chain",
            )
    return LineSearch()


def _warnings(trainer: Trainer, chain: ChainBuilder) -> list[str]:
    warnings = list(trainer.data.warnings)
    if not chain.groups[0].parameters:
        warnings.append(
            "every parameter is frozen or in a group, so optimizer.chain itself trains none."
        )
    if trainer.learner.gradient.parts > 1 and any(
        True for _ in members(trainer.learner.model, Statistic)
    ):
        warnings.append(
            "batch norm takes its statistics from each micro-batch, so accumulation differs from "
            "one large batch."
        )
    for names in ([link.name for link in group.links] for group in chain.groups):
        if "weight_decay" in names[names.index("lr") :]:
            warnings.append("weight_decay after lr makes the weights grow. Put it before lr.")
    return list(dict.fromkeys(warnings))


def _limited(data: Dataset, settings: TrainerSettings) -> Dataset:
    """For debugging: a few batches of each split, or the training examples as validation too."""

    def some(split: Split) -> Split:
        if settings.limit_batches is None:
            return split
        order = random.permutation(random.key(0, "limit"), len(split))
        return split[order[: settings.limit_batches * settings.batch_size]]

    if settings.overfit:
        return replace(data, train=some(data.train), val=some(data.train), test=data.test[:0])
    if settings.limit_batches:
        return replace(data, train=some(data.train), val=some(data.val), test=some(data.test))
    return data


def _monitor(settings: TrainerSettings, data: Dataset) -> Monitor:
    offered: dict[str, Direction] = {}
    if len(data.val):
        defined = data.task.defined_on(data.val.targets)
        offered = {f"val/{name}": way for name, way in data.task.metrics.items() if name in defined}
        offered["val/loss"] = "min"
    offered["train/loss"] = "min"
    metric = settings.monitor or next(iter(offered))
    if metric not in offered:
        why = "" if len(data.val) else " There is no validation split."
        raise UserError(
            f"this run has no '{metric}' to go by.{why} {suggest(metric, offered)}", "monitor"
        )
    return Monitor(metric, offered[metric], settings.patience)
