"""The overview of a run: what it is made of, in the lines that the terminal shows at its start."""

from collections.abc import Mapping
from typing import Any

from toolkit.backend import Backend
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cuda.runtime import name_of
from toolkit.build.parts import RunParts
from toolkit.build.sections.stages import StageConfig
from toolkit.build.spec import RunSpec
from toolkit.errors import listing

RAMP = "toolkit.schedules.shapes.geometric"
"""The scheduler of the range test, whose first and last rate are shown in place of one rate."""


def overview(parts: RunParts, backend: Backend) -> list[tuple[str, str]]:
    """A label and a text for each line. A line that continues the one above has no label."""
    spec, data, choices = parts.spec, parts.data, parts.spec.choices
    shape = "×".join(map(str, data.train.inputs.shape[1:]))
    splits = f"{len(data.train):,} train, {len(data.val):,} validation, {len(data.test):,} test"
    rows = [("data", f"{choices['data']}: {splits}; {shape} inputs; {data.task.describe()}")]
    rows += [("", note) for note in data.notes]
    rows += [("", "no rows are held out, by trainer.all_rows")] * spec.trainer.all_rows
    sampling = {"sampling": spec.trainer.sampling, "drop_last": spec.trainer.drop_last}
    if text := _settings({"weighted": data.weights is not None, **sampling, **spec.augment.in_use}):
        rows.append(("batches", text))
    size = sum(each.size for _, each in parts.model.named_parameters())
    rows.append(("model", f"{_named(choices['model'], spec.model)}: {size:,} parameters"))
    if source := spec.trainer.init_from:
        new = f"; new: {listing(parts.untrained, 6)}" if parts.untrained else ""
        rows.append(("", f"weights from {source}{new}"))
    if (read := parts.scorer.head.task) != data.task:
        rows.append(("", read.describe()))
    terms = [x.name if x.scale == 1 else f"{x.scale:g}·{x.name}" for x in parts.terms]
    loss = " + ".join(terms) if len(terms) > 1 else _named(choices["loss"], spec.loss)
    rows += [("loss", loss), *_optimizer(parts), ("schedule", _schedule(parts))]
    if decision := parts.scorer.head.describe_decision():
        rows.append(("predicts", decision))
    rows.append(("backend", _backend(spec, backend)))
    return [*rows, ("hint", spec.hint)] if spec.hint else rows


def _optimizer(parts: RunParts) -> list[tuple[str, str]]:
    rows, chain = [], parts.chain
    for group in chain.groups:
        stages = " → ".join(_stage(each, parts.spec) for each in group.stages)
        if group is chain.groups[0]:
            rows.append(("optimizer", f"{parts.spec.choices['optimizer']}: {stages}"))
        else:
            rows.append(("", f"group {group.name}, {len(group.parameters)} tensor(s): {stages}"))
    return rows + ([("", f"{len(chain.frozen)} tensor(s) frozen")] if chain.frozen else [])


def _schedule(parts: RunParts) -> str:
    steps, epochs = parts.intervals.steps, parts.intervals.steps / parts.batches.per_epoch
    passes = f"{epochs:.3g}" if epochs < 100 else f"{epochs:,.0f}"
    passes += " epoch" if passes == "1" else " epochs"
    length = f"{steps:,} steps of {parts.batches.size} examples ({passes})"
    return f"{_named(parts.spec.choices['scheduler'], parts.spec.scheduler)} over {length}"


def _backend(spec: RunSpec, backend: Backend) -> str:
    means = f"{backend.threads} thread(s)"
    if backend.gpu is not None:
        means = f"GPU {backend.gpu.id} ({name_of(backend.gpu)}){', TF32' * backend.tf32}"
    if backend.matmul == "bfloat16":
        is_quick = backend.gpu is not None or (backend.fused and processor().multiplies_bfloat16)
        means += ", bfloat16 products" + " (emulated here, and no faster)" * (not is_quick)
    means += ", graph" * backend.graph
    if spec.backend.ranks > 1:
        means = f"{spec.backend.ranks} ranks, each with {means if backend.gpu is None else 'a GPU'}"
    path = "fused" if backend.fused else "plain"
    return f"{backend.name}, {backend.dtype}, {means}, {path}; seed {spec.seed}"


def _stage(stage: StageConfig, spec: RunSpec) -> str:
    number = stage.spec.number
    words = [_value(stage.settings[number])] if number else []
    if stage.name == "lr" and spec.scheduler.get("_target_") == RAMP:
        rates = (stage.settings["learning_rate"] * spec.scheduler[x] for x in ("start", "end"))
        words = ["{:g} to {:g}".format(*rates)]
    words += [
        _settings({key: value for key, value in stage.settings.items() if key != number}),
        "scheduled" if stage.schedules else "",
        f"on {_value(stage.mask)}" if stage.mask else "",
    ]
    return f"{stage.name}({shown})" if (shown := ", ".join(filter(None, words))) else stage.name


def _settings(settings: Mapping[str, Any]) -> str:
    """The settings that are set to something, as text."""
    shown = {key: value for key, value in settings.items() if value and key != "_target_"}
    return ", ".join(f"{key}={_value(value)}" for key, value in shown.items())


def _value(value: Any) -> str:
    if isinstance(value, dict):
        name = str(value.get("_target_", "")).rpartition(".")[2]
        return _named(name, value) if name else f"{{{_settings(value)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_value, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return "true" if value is True else str(value)


def _named(name: str, settings: Mapping[str, Any]) -> str:
    shown = _settings({k: x for k, x in settings.items() if (k, x) != ("reduction", "mean")})
    return f"{name}({shown})" if shown else name
