"""A chain as PyTorch code. PyTorch cannot chain stages, so it must match one of its optimizers."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from toolkit.build.sections.chain import Chain, Group, shared_stages
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.stages import StageConfig
from toolkit.codegen.formulas import formula_of
from toolkit.codegen.module import (
    ModuleWriter,
    call,
    indented,
    keywords,
    listed,
    refusal,
    shared_average,
)
from toolkit.errors import UserError, listing
from toolkit.settings import Config

_DIFFERENT = {
    "amsgrad": "PyTorch's keeps the largest second moment before its bias is corrected",
    "radam": "PyTorch's adds eps before the bias is corrected",
    "muon": "PyTorch's Muon computes in bfloat16, and does not correct the momentum's bias",
    "factored_rms": "PyTorch's Adafactor follows other formulas",
    "lbfgs": "PyTorch's makes many iterations in a step",
}
_CLIPS = ("clip_norm", "clip")
_LEFT_OUT = ("ema", "gradient_stats")
_USAGE = "optimizer, scheduler = make_optimizer(model)\n...\noptimizer.step()\nscheduler.step()"


class _TorchClass(NamedTuple):
    """One of `torch.optim`'s classes: the chains that it can be, and the settings of a group."""

    name: str
    chains: str
    settings: Callable[..., Config]


def _adam(adam: Config, **_: Config) -> Config:
    return {"betas": (adam["b1"], adam["b2"]), "eps": adam["eps"]}


def _sgd(momentum: Config | None = None, **_: Config) -> Config:
    return {"momentum": momentum["decay"], "nesterov": momentum["nesterov"]} if momentum else {}


def _rmsprop(rms: Config, momentum: Config | None = None, **_: Config) -> Config:
    own = {"alpha": rms["decay"], "eps": rms["eps"], "centered": rms["centered"]}
    return own | {"momentum": momentum["decay"] if momentum else 0.0}


_CLASSES = (
    _TorchClass("SGD", "(weight_decay )?(momentum )?lr", _sgd),
    _TorchClass("AdamW", "adam (weight_decay )?lr", _adam),
    _TorchClass("Adam", "(weight_decay )?adam lr", _adam),
    _TorchClass("RMSprop", "(weight_decay )?rms (momentum )?lr", _rmsprop),
    _TorchClass("Adagrad", "(weight_decay )?rss lr", lambda rss, **_: rss),
    _TorchClass("Adadelta", "(weight_decay )?adadelta lr", lambda adadelta, **_: adadelta),
)
_KNOWN = {*_CLIPS, *_LEFT_OUT, *(x for each in _CLASSES for x in re.findall(r"\w+", each.chains))}
# The settings that PyTorch lacks. They must be 0 or false.
_LACKING = {"adam": ("eps_root", "nesterov"), "rms": ("bias_correction",)}


def torch_code(chain: Chain, selector: Selector, title: str) -> str:
    """The source of a module whose `make_optimizer(model)` gives an optimizer and a scheduler."""
    module, groups = ModuleWriter(selector), [group for group in chain.groups if group.parameters]
    for stage in (stage for group in groups for stage in group.stages):
        _require_known(stage)
    decay, shared = shared_average("PyTorch", groups), groups[0].stages[: shared_stages(groups)]
    clips = _leading_clips([stage for stage in shared if stage.name not in _LEFT_OUT])
    cores = [[x for x in group.stages if x.name not in _LEFT_OUT][len(clips) :] for group in groups]
    kind, entries, shapes = _class_of(cores), [], []
    for group, core in zip(groups, cores, strict=True):
        formula = formula_of(group.shapes["lr", "learning_rate"], "np")
        for entry in _param_groups(module, chain, group, core, kind):
            entries.append(entry)
            shapes.append(module.function("rate_factor", "step", f"return float({formula})"))
    body = ["named = list(model.named_parameters())"]
    if chain.frozen:
        frozen = module.predicate("is_frozen", chain.frozen)
        body += ["for name, p in named:", f"    p.requires_grad_(not {frozen}(name, p))"]
    body.append(f"groups = [{listed(entries)}]")
    body.append(
        f"optimizer = {call(f'torch.optim.{kind.name}', 'groups', *_shared_settings(kind, cores))}"
    )
    if clips:
        body.append(f"optimizer.register_step_pre_hook({_clipping(module, clips)})")
    factors = shapes[0] if len(set(shapes)) == 1 else f"[{', '.join(shapes)}]"
    body.append(f"return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, {factors})")
    module.function("make_optimizer", "model", *body)
    notes = [title, indented(_USAGE)]
    if decay:
        _averaging(module, decay)
        notes.append(
            "Evaluate with `make_average(model)`, and call its `update_parameters(model)` after "
            "every step."
        )
    return module.source(notes, "import numpy as np\nimport torch")


def _require_known(stage: StageConfig) -> None:
    if stage.target or stage.name not in _KNOWN:
        raise refusal("PyTorch", stage, _DIFFERENT.get(stage.name, ""))
    if lacking := [key for key in _LACKING.get(stage.name, ()) if stage.settings[key]]:
        raise refusal("PyTorch", stage, f"PyTorch's has no {lacking[0]} like ours")
    if stage.schedules and stage.name != "lr":
        raise refusal("PyTorch", stage, "PyTorch schedules only the rate")
    if stage.mask is not None and stage.name != "weight_decay":
        raise refusal("PyTorch", stage, "PyTorch's has no mask")


def _leading_clips(stages: Sequence[StageConfig]) -> list[StageConfig]:
    count = next((k for k, stage in enumerate(stages) if stage.name not in _CLIPS), len(stages))
    return list(stages[:count])


def _class_of(cores: Sequence[Sequence[StageConfig]]) -> _TorchClass:
    """The one class that every group's chain is."""
    chains = [" ".join(stage.name for stage in core) for core in cores]
    kind = next((x for x in _CLASSES if all(re.fullmatch(x.chains, own) for own in chains)), None)
    if kind is None:
        shown = listing(dict.fromkeys(f"[{own.replace(' ', ',')}]" for own in chains))
        raise UserError(
            f"no single PyTorch optimizer has the stages {shown}. Export to optax, which chains "
            "stages freely."
        )
    for stage in (stage for core in cores for stage in core):
        if kind.name == "RMSprop" and stage.settings.get("nesterov"):
            raise refusal("PyTorch", stage, "PyTorch's RMSprop has no nesterov")
    return kind


def _settings(kind: _TorchClass, core: Sequence[StageConfig]) -> Config:
    return kind.settings(**{stage.name: stage.settings for stage in core})


def _shared_settings(kind: _TorchClass, cores: Sequence[Sequence[StageConfig]]) -> list[str]:
    """The constructor's settings. Those in which groups differ are given with each group."""
    first, *others = (_settings(kind, core) for core in cores)
    return keywords(**{k: x for k, x in first.items() if all(own.get(k) == x for own in others)})


def _param_groups(
    module: ModuleWriter, chain: Chain, group: Group, core: Sequence[StageConfig], kind: _TorchClass
) -> list[str]:
    """PyTorch's groups for one of ours: the parameters that decay, and those that do not."""
    decay = next((stage for stage in core if stage.name == "weight_decay"), None)
    decayed = group.parameters if decay else []
    if decay and decay.mask is not None:
        decayed = [name for name in module.selector.select(decay.mask) if name in group.parameters]
    own: dict[str, Any] = (
        _settings(kind, core) if any(x.parameters for x in chain.groups[1:]) else {}
    )
    entries = []
    for names in filter(None, (decayed, [x for x in group.parameters if x not in decayed])):
        is_decayed, test = names is decayed, ""
        if len(names) < len(module.selector.parameters):
            wanted = f"{group.name}_{'with' if is_decayed else 'without'}_decay"
            test = f" if {module.predicate(f'in_{wanted}', names)}(name, p)"
        strength = decay.settings["weight_decay"] if decay and is_decayed else 0.0
        settings = keywords(lr=group.rate.settings["learning_rate"], weight_decay=strength, **own)
        entries.append(call("dict", f"params=[p for name, p in named{test}]", *settings))
    return entries


def _clipping(module: ModuleWriter, clips: Sequence[StageConfig]) -> str:
    body = ['params = [p for group in optimizer.param_groups for p in group["params"]]']
    for stage in clips:
        [limit] = stage.settings.values()
        if stage.name == "clip":
            body.append(f"torch.nn.utils.clip_grad_value_(params, {limit!r})")
            continue
        body += [
            "# Unlike clip_grad_norm_, this adds nothing to the norm.",
            "grads = [p.grad for p in params if p.grad is not None]",
            f"factor = ({limit!r} / torch.nn.utils.get_total_norm(grads)).clamp(max=1)",
            "for grad in grads:",
            "    grad.mul_(factor)",
        ]
    return module.function("clip_gradients", "optimizer, args, kwargs", *body)


def _averaging(module: ModuleWriter, decay: float) -> None:
    share = f"(1 - {decay!r}) / (1 - {decay!r} ** (int(count) + 1))"
    average = module.function("average", "old, new, count", f"return old + {share} * (new - old)")
    made = f"torch.optim.swa_utils.AveragedModel(model, avg_fn={average})"
    module.function("make_average", "model", f"return {made}")
