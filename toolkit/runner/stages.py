"""The stages that a chain can name, and the checking of their settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from toolkit import optim
from toolkit.errors import UserError, under
from toolkit.optim import averaging, basic
from toolkit.runner.components import Component, check_settings, require_known, require_mapping
from toolkit.runner.layers import Config
from toolkit.settings import NonNegative, annotations, conform


@dataclass(frozen=True)
class Kind:
    make: Callable[..., optim.Transform]
    number: str | None = None
    """The argument that takes the stage's one number. Without one, its settings are a mapping."""
    siblings: tuple[str, ...] = ()
    optional: bool = False
    """Whether null or 0 turns the stage off."""
    wraps: bool = False
    """Whether the stages after it are its inner transform."""
    follows_lr: bool = False


def _lr(learning_rate: NonNegative) -> optim.Transform:
    return optim.scale_by_learning_rate(learning_rate)


STAGES = {
    "lr": Kind(_lr, "learning_rate"),
    "identity": Kind(optim.identity),
    "set_to_zero": Kind(optim.set_to_zero),
    "scale": Kind(optim.scale, "step_size"),
    "clip": Kind(optim.clip, "max_delta", optional=True),
    "clip_norm": Kind(optim.clip_by_global_norm, "max_norm", optional=True),
    "clip_rms": Kind(optim.clip_by_block_rms, "threshold", optional=True),
    "weight_decay": Kind(basic.decay_weights, "weight_decay", optional=True),
    "momentum": Kind(optim.trace, "decay", ("nesterov",), optional=True),
    "param_rms": Kind(optim.scale_by_param_block_rms, "min_scale"),
    "trust_ratio": Kind(optim.scale_by_trust_ratio),
    "adam": Kind(optim.scale_by_adam),
    "amsgrad": Kind(optim.scale_by_amsgrad),
    "belief": Kind(optim.scale_by_belief),
    "yogi": Kind(optim.scale_by_yogi),
    "radam": Kind(optim.scale_by_radam),
    "rms": Kind(optim.scale_by_rms),
    "rss": Kind(optim.scale_by_rss),
    "adadelta": Kind(optim.scale_by_adadelta),
    "lion": Kind(optim.scale_by_lion),
    "factored_rms": Kind(optim.scale_by_factored_rms),
    "muon": Kind(optim.scale_by_muon),
    "lookahead": Kind(averaging.pull_back, follows_lr=True),
    "ema": Kind(averaging.track_average, "decay", optional=True, follows_lr=True),
    "schedule_free": Kind(averaging.interpolate_average, follows_lr=True),
    "multi_steps": Kind(optim.multi_steps, "every", wraps=True),
    "apply_if_finite": Kind(optim.apply_if_finite, "max_consecutive_errors", wraps=True),
    "gradient_stats": Kind(optim.with_gradient_stats, wraps=True),
}
SUPPLIED = ("inner", "learning_rate", "output_axis")
"""Arguments that a stage with a mapping gets from the runner, if it names them."""

OPTIONS = ("chain", "nesterov", "masks", "schedules", "custom")


@dataclass(frozen=True)
class Link:
    """One stage of a chain as it is configured. Equal links do the same."""

    name: str
    kind: Kind
    settings: Config
    mask: Any = None
    schedules: Config | None = None
    target: str | None = None

    def metric(self, argument: str) -> str:
        """The config key of an argument, which also names its metric when it has a schedule."""
        return self.name if argument == self.kind.number else f"{self.name}.{argument}"

    def config(self) -> Config:
        if self.target:
            return {"custom": {self.name: {"_target_": self.target, **self.settings}}}
        if self.kind.number:
            siblings = {name: self.settings[name] for name in self.kind.siblings}
            return {self.name: self.settings[self.kind.number], **siblings}
        return {self.name: self.settings} if self.settings else {}

    def keys(self) -> set[str]:
        """The keys under `optimizer` that bear on this stage."""
        own = f"custom.{self.name}" if self.target else self.name
        return {own, *self.kind.siblings, f"masks.{self.name}", f"schedules.{self.name}"}

    @property
    def is_on(self) -> bool:
        return not self.kind.optional or bool(self.settings[self.kind.number or ""])


def check_stage_settings(values: Mapping[str, Any]) -> None:
    """Also of stages outside the chain, so that a slip in a file shows at once."""
    for name in STAGES.keys() & values.keys():
        _built_in(name, values)
    custom = {}
    for key in ("custom", "masks", "schedules"):
        with under(key):
            names = require_mapping(values.get(key) or {})
            if key == "custom":
                custom = names
                if taken := STAGES.keys() & names.keys():
                    raise UserError("is a built-in stage. Give yours another name.", min(taken))
            else:
                require_known(
                    {str(name).partition(".")[0]: None for name in names}, [*STAGES, *custom]
                )


def read_link(name: str, values: Mapping[str, Any]) -> Link:
    if name in STAGES:
        kind, settings, target = STAGES[name], _built_in(name, values), None
    else:
        with under(f"custom.{name}"):
            component = Component.read(values["custom"][name], SUPPLIED)
        wraps = "inner" in annotations(component.target)
        kind, settings, target = (
            Kind(component.target, wraps=wraps),
            component.settings,
            component.path,
        )
    mask = (values.get("masks") or {}).get(name)
    if mask is not None and (name == "lr" or kind.wraps):
        raise UserError(
            "this stage cannot skip parameters. Use optimizer.groups or optimizer.freeze.",
            f"masks.{name}",
        )
    return Link(name, kind, settings, mask, _schedules(name, kind, settings, values), target)


def _built_in(name: str, values: Mapping[str, Any]) -> Config:
    kind = STAGES[name]
    if kind.number is None:
        with under(name):
            return check_settings(kind.make, values.get(name) or {}, SUPPLIED)
    types, value = annotations(kind.make), values.get(name)
    is_off = kind.optional and (value is None or (value == 0 and not isinstance(value, bool)))
    number = None if is_off else conform(value, types[kind.number], name)
    siblings = {each: conform(values.get(each, False), types[each], each) for each in kind.siblings}
    return {kind.number: number, **siblings}


def _schedules(name: str, kind: Kind, settings: Config, values: Mapping[str, Any]) -> Config | None:
    """Each scheduled argument's spec. `adam: {b2: cosine}` and `adam.b2: cosine` are the same."""
    given = values.get("schedules") or {}
    with under(f"schedules.{name}"):
        if kind.number:
            specs = {kind.number: given.get(name)}
        else:
            dotted = {
                key.partition(".")[2]: spec
                for key, spec in given.items()
                if key.startswith(f"{name}.")
            }
            specs = require_mapping(given.get(name) or {}) | dotted
            require_known(
                specs, [key for key, value in settings.items() if isinstance(value, float)]
            )
        specs = {argument: spec for argument, spec in specs.items() if spec is not None}
        if specs and kind.wraps:
            raise UserError("this stage's setting cannot have a schedule.")
        if specs and kind.number and settings[kind.number] is None:
            raise UserError(
                f"a schedule multiplies optimizer.{name}, which is off. Give it a value."
            )
    return specs or None
