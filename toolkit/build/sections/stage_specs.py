"""The built-in stages that a chain can name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolkit import optim
from toolkit.optim.stages import averaging, basic, gradients
from toolkit.settings import NonNegative
from toolkit.train.update_rules import LineSearch, UpdateRule, WolfeSearch


@dataclass(frozen=True)
class StageSpec:
    """What a name in `optimizer.chain` stands for: a transform, or an update rule."""

    make: Callable[..., Any]
    number: str | None = None
    """The argument that takes the stage's one number. Without one, its settings are a mapping."""
    siblings: tuple[str, ...] = ()
    """Further arguments, which are keys directly under `optimizer`, such as `nesterov`."""
    optional: bool = False
    """Whether null or 0 turns the stage off."""
    wraps: bool = False
    """Whether the stages after it are its inner transform."""
    takes_decay: bool = False
    """Whether a `weight_decay` right after it is its `weight_decay_stage`."""
    follows_lr: bool = False
    precedes_lr: bool = False
    is_first: bool = False
    """Whether it must head the chain. At the top level it then heads every group's too."""
    rates: str = ""
    """If it rescales the updates: the preset whose search range of learning rates suits it."""
    ranges: str = ""
    """Otherwise: the preset that has a search range for its setting, if any does."""
    sets_rate: bool = False
    """Whether it finds the length of a step itself, so that the default scheduler is constant."""
    excludes: Mapping[str, str] = field(default_factory=dict)
    """The stages that cannot be in the same optimizer, each with the reason."""

    @property
    def is_update_rule(self) -> bool:
        """Whether it replaces the usual update, as opposed to being a part of the chain."""
        return isinstance(self.make, type) and issubclass(self.make, UpdateRule)


def _lr(learning_rate: NonNegative) -> optim.Transform:
    return optim.scale_by_learning_rate(learning_rate)


_NOT_SEARCHED = dict.fromkeys(
    ("ema", "lookahead", "schedule_free", "multi_steps"),
    "cannot be combined with a line search",
)
STAGES = {
    "lr": StageSpec(_lr, "learning_rate"),
    "identity": StageSpec(optim.identity),
    "set_to_zero": StageSpec(optim.set_to_zero),
    "scale": StageSpec(optim.scale, "step_size"),
    "clip": StageSpec(optim.clip, "max_delta", optional=True),
    "clip_norm": StageSpec(optim.clip_by_global_norm, "max_norm", optional=True),
    "clip_rms": StageSpec(optim.clip_by_block_rms, "threshold", optional=True),
    "weight_decay": StageSpec(basic.decay_weights, "weight_decay", optional=True),
    "momentum": StageSpec(optim.trace, "decay", ("nesterov",), optional=True, ranges="sgd"),
    "param_rms": StageSpec(optim.scale_by_param_block_rms, "min_scale", rates="adafactor"),
    "trust_ratio": StageSpec(optim.scale_by_trust_ratio, rates="lamb"),
    "adam": StageSpec(optim.scale_by_adam, rates="adamw"),
    "amsgrad": StageSpec(optim.scale_by_amsgrad, rates="amsgrad"),
    "belief": StageSpec(optim.scale_by_belief, rates="adabelief"),
    "yogi": StageSpec(optim.scale_by_yogi, rates="yogi"),
    "radam": StageSpec(optim.scale_by_radam, rates="radam"),
    "rms": StageSpec(optim.scale_by_rms, rates="rmsprop"),
    "rss": StageSpec(optim.scale_by_rss, rates="adagrad"),
    "adadelta": StageSpec(optim.scale_by_adadelta, rates="adadelta"),
    "lion": StageSpec(optim.scale_by_lion, rates="lion"),
    "factored_rms": StageSpec(optim.scale_by_factored_rms, rates="rmsprop"),
    "muon": StageSpec(optim.scale_by_muon, rates="muon"),
    "lookahead": StageSpec(averaging.pull_back, follows_lr=True),
    "ema": StageSpec(
        averaging.track_average, "decay", optional=True, follows_lr=True, ranges="adamw_ema"
    ),
    "schedule_free": StageSpec(
        averaging.interpolate_average, follows_lr=True, sets_rate=True, rates="schedule_free_adamw"
    ),
    "line_search": StageSpec(
        LineSearch, follows_lr=True, sets_rate=True, rates="line_search", excludes=_NOT_SEARCHED
    ),
    "multi_steps": StageSpec(optim.multi_steps, "every", wraps=True),
    "apply_if_finite": StageSpec(optim.apply_if_finite, "max_consecutive_errors", wraps=True),
    "gradient_stats": StageSpec(optim.with_gradient_stats, wraps=True),
}
LATER_STAGES = {
    "adan": StageSpec(optim.scale_by_adan, rates="adan"),
    "adopt": StageSpec(optim.scale_by_adopt, rates="adopt"),
    "ademamix": StageSpec(optim.scale_by_ademamix, rates="ademamix"),
    "signum": StageSpec(optim.scale_by_signum, rates="signum"),
    "soap": StageSpec(optim.scale_by_soap, rates="soap"),
    "shampoo": StageSpec(optim.scale_by_shampoo, rates="shampoo"),
    "lbfgs": StageSpec(optim.scale_by_lbfgs, rates="lbfgs"),
    "prodigy": StageSpec(optim.scale_by_prodigy, rates="prodigy", takes_decay=True),
    "cautious": StageSpec(optim.cautious, precedes_lr=True),
    "add_noise": StageSpec(optim.add_noise),
    "sam": StageSpec(gradients.sharpness_aware, "rho", optional=True, is_first=True, ranges="sam"),
    "polyak": StageSpec(optim.scale_by_polyak, sets_rate=True, rates="polyak_sgd"),
    "wolfe": StageSpec(
        WolfeSearch,
        follows_lr=True,
        sets_rate=True,
        excludes=_NOT_SEARCHED | {"line_search": "is a search too"},
    ),
}
"""Stages added after the first release. A user's custom stage of the same name takes priority."""
STAGES |= LATER_STAGES


def built_in_stages(custom: Any) -> dict[str, StageSpec]:
    """The built-in stages, without those that a stage in `optimizer.custom` replaces."""
    own = custom.keys() & LATER_STAGES.keys() if isinstance(custom, dict) else set()
    return {name: spec for name, spec in STAGES.items() if name not in own}
