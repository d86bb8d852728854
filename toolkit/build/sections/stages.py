"""Reading the settings of a chain and of its stages."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from toolkit.build.sections.stage_specs import STAGES, StageSpec, built_in_stages
from toolkit.config.components import (
    Component,
    check_settings,
    locate,
    require_known,
    require_mapping,
)
from toolkit.errors import (
    UnknownKeyError,
    UnusedKeyError,
    UserError,
    listing,
    nearest,
    suggest,
    under,
)
from toolkit.settings import Config, annotations, conform

SUPPLIED = ("inner", "learning_rate", "output_axis", "weight_decay_stage")
"""Arguments that a stage with a mapping gets from the runner, if it names them."""

_OPTIONS = ("chain", "nesterov", "masks", "schedules", "custom")
_OWN_STAGE = "optimizer.custom.NAME._target_=module.function, and NAME in optimizer.chain"


@dataclass(frozen=True)
class StageConfig:
    """One stage of a chain as it is configured. Equal stages do the same."""

    name: str
    spec: StageSpec
    settings: Config
    mask: Any
    schedules: Config
    """The scheduler of each argument that has one."""
    target: str | None

    @property
    def key(self) -> str:
        return f"custom.{self.name}" if self.target else self.name

    @property
    def is_on(self) -> bool:
        return not self.spec.optional or bool(self.settings[self.spec.number or ""])

    @property
    def takes_rate(self) -> bool:
        return "learning_rate" in inspect.signature(self.spec.make).parameters

    def metric(self, argument: str) -> str:
        """The config key of an argument, which also names its metric when it has a schedule."""
        return self.name if argument == self.spec.number else f"{self.name}.{argument}"

    def config(self) -> Config:
        """The stage's config without its schedules. A mask with a default is kept even if null."""
        has_mask = self.mask is not None or self.name == "weight_decay"
        masks = {"masks": {self.name: self.mask}} if has_mask else {}
        if self.target:
            return {"custom": {self.name: {"_target_": self.target, **self.settings}}, **masks}
        if self.spec.number:
            siblings = {name: self.settings[name] for name in self.spec.siblings}
            return {self.name: self.settings[self.spec.number], **siblings, **masks}
        return {self.name: self.settings, **masks} if self.settings else masks

    def keys(self) -> set[str]:
        """The keys under `optimizer` that affect this stage."""
        return {self.key, *self.spec.siblings, f"masks.{self.name}", f"schedules.{self.name}"}


def section(values: Config, key: str, example: str) -> Config:
    """The mapping under a key of the optimizer, which may be null."""
    found = {} if values.get(key) is None else values[key]
    if not isinstance(found, dict):
        raise UserError(f"expected a mapping, got {found!r}. Write optimizer.{example}.", key)
    return {str(name): value for name, value in found.items()}


def read_options(values: Any, extra: Collection[str]) -> Config:
    """The top level or a group, with known keys only, and each schedule under its metric's name."""
    values = require_mapping(values)
    custom = section(values, "custom", "custom.NAME._target_=module.function")
    stages = built_in_stages(custom)
    if taken := stages.keys() & custom.keys():
        raise UserError("is a built-in stage. Give yours another name.", f"custom.{min(taken)}")
    for key in values:
        if key not in (known := [*STAGES, *_OPTIONS, *extra]):
            _refuse_misplaced(str(key), values, custom)
            require_known([key], known)
    schedules: Config = {}
    for name, spec in section(values, "schedules", "schedules.STAGE=SCHEDULER").items():
        has_number = name in stages and stages[name].number
        if has_number or "." in name or not isinstance(spec, dict):
            schedules[name] = spec
        else:
            schedules |= {f"{name}.{argument}": each for argument, each in spec.items()}
    masks = section(values, "masks", "masks.STAGE=PATTERN")
    return {**values, "custom": custom, "masks": masks, "schedules": schedules}


def _refuse_misplaced(key: str, values: Config, custom: Config) -> None:
    """Refuse a key directly under `optimizer` that belongs elsewhere, and say where."""
    hints = {
        "scheduler": "Write scheduler=NAME for the run, or "
        "optimizer.groups.GROUP.schedules.lr=NAME.",
        **{x: f"Your own stage has its settings under optimizer.custom.{x}." for x in custom},
        "_target_": f"An optimizer of your own is a stage: {_OWN_STAGE}.",
    }
    if key in hints:
        raise UnknownKeyError(key, hints[key])
    for name in map(str, values["chain"] if isinstance(values.get("chain"), list) else []):
        if isinstance(values.get(name), dict) and key in values[name]:
            raise UnknownKeyError(key, meant=f"optimizer.{name}.{key}")


def read_chain(values: Config) -> list[StageConfig]:
    """The stages of a chain. Those outside it are checked too, so that a typo shows at once."""
    known = [*built_in_stages(values["custom"]), *values["custom"]]
    for name in built_in_stages(values["custom"]):
        if name in values:
            _built_in(name, values)
    for key in ("masks", "schedules"):
        with under(key):
            require_known([name.partition(".")[0] for name in values[key]], known)
    names = conform(values.get("chain"), list[str], "chain")
    for name in names:
        if name not in known:
            own = "" if nearest(name, known) else f" For one of your own: {_OWN_STAGE}."
            raise UserError(f"there is no stage '{name}'. {suggest(name, known)}{own}", "chain")
    stages = [_read_stage(name, values) for name in names]
    with under("chain"):
        _check_order([stage for stage in stages if stage.is_on], names)
    return stages


def _check_order(stages: list[StageConfig], listed: list[str]) -> None:
    names = [stage.name for stage in stages]
    if names.count("lr") != 1:
        raise UserError(f"a chain needs the stage lr exactly once, got [{listing(listed)}].")
    if {"ema", "schedule_free"} <= set(names):
        raise UserError("ema and schedule_free each keep the weights to evaluate. Choose one.")
    for place, stage in enumerate(stages):
        if stage.spec.follows_lr and place < names.index("lr"):
            raise UserError(f"{stage.name} works on finished updates. Put it after lr.")
        if stage.spec.precedes_lr and place > names.index("lr"):
            raise UserError(f"{stage.name} needs the sign that lr flips. Put it before lr.")
        if stage.spec.is_first and place:
            raise UserError(
                f"{stage.name} computes the gradient again, and would discard what {names[0]} has "
                "done. Put it first."
            )
        if stage.spec.wraps and place > names.index("lr"):
            raise UserError(f"{stage.name} wraps the stages after it. Put it before lr.")


def _read_stage(name: str, values: Config) -> StageConfig:
    if name not in values["custom"]:
        spec, settings, target = STAGES[name], _built_in(name, values), None
    else:
        with under(f"custom.{name}"):
            own = _custom(name, values["custom"][name])
        spec = StageSpec(own.target, wraps="inner" in inspect.signature(own.target).parameters)
        settings, target = own.settings, own.path
    mask = values["masks"].get(name)
    if mask is not None and (name == "lr" or spec.wraps):
        raise UserError(
            "this stage cannot skip parameters. Use optimizer.groups or optimizer.freeze.",
            f"masks.{name}",
        )
    with under(f"schedules.{name}"):
        schedules = _schedules(name, spec, settings, values["schedules"])
    return StageConfig(name, spec, settings, mask, schedules, target)


def _custom(name: str, spec: Any) -> Component:
    if not isinstance(spec, dict):
        raise UserError(f"expected settings. Write optimizer.custom.{name}._target_=module.name.")
    if isinstance(path := spec.get("_target_"), str):
        with under("_target_"):
            if "state" in list(inspect.signature(locate(path)).parameters)[:3]:
                raise UserError(f"{path} is a bare rule. Put @optim.stage above it.")
    return Component.read(spec, SUPPLIED)


def _built_in(name: str, values: Config) -> Config:
    """The checked settings of a built-in stage, by the names of its arguments."""
    spec, value, supplied = STAGES[name], values.get(name), (*SUPPLIED, "optimizer")
    if spec.number is None:
        with under(name):
            return check_settings(spec.make, {} if value is None else value, supplied)
    types = annotations(spec.make)
    is_off = spec.optional and (value is None or (value == 0 and not isinstance(value, bool)))
    number = None if is_off else conform(value, types[spec.number], name)
    siblings = {each: conform(values.get(each, False), types[each], each) for each in spec.siblings}
    return {spec.number: number, **siblings}


def _schedules(name: str, spec: StageSpec, settings: Config, given: Config) -> Config:
    """The schedulers that `given` has for a stage, by the argument that each multiplies."""
    specs = {
        key.partition(".")[2]: each
        for key, each in given.items()
        if key.partition(".")[0] == name and each is not None
    }
    if not specs:
        return {}
    if spec.wraps:
        raise UserError("a stage that wraps others cannot have a schedule. Remove it.")
    if spec.number:
        if settings[spec.number] is None:
            raise UnusedKeyError(
                f"a schedule multiplies optimizer.{name}, which is off. Give it a value."
            )
        if argument := max(specs):
            raise UserError(f"the stage is one number. Write schedules.{name}=NAME.", argument)
        return {spec.number: specs[""]}
    # Without an annotation, 1 may stand for 1.0.
    types = annotations(spec.make)
    numbers = [
        key
        for key, value in settings.items()
        if type(value) is float
        or (type(value) is int and types.get(key) is inspect.Parameter.empty)
    ]
    if "" in specs and numbers:
        raise UserError(
            f"say which of {listing(numbers)} it is for, as in "
            f"optimizer.schedules.{name}.{numbers[0]}={specs['']}."
        )
    require_known(specs, numbers)
    return specs
