"""The optimizer from config: a chain of named stages, with groups and frozen parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

from toolkit import optim
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.scheduler import Schedulers, Span
from toolkit.build.sections.stages import StageConfig, read_chain, read_options, section
from toolkit.config.components import Component
from toolkit.config.merge import merged
from toolkit.errors import UserError, listing, under
from toolkit.optim import Transform
from toolkit.optim.combinators import require_transform
from toolkit.optim.in_place import Optimizer
from toolkit.optim.rules import Stage
from toolkit.schedules import Schedule
from toolkit.settings import Config, NonNegative, conform, range_checker
from toolkit.train.update_rules import UpdateRule

_REST = "default"
_GROUP_KEYS = ("match", "lr_scale")

_Piece: TypeAlias = Callable[..., list[Transform]]
"""A function that puts one stage in front of the transforms that follow it, or around them."""


@dataclass
class Group:
    """A parameter group and its chain. `listed` also has the stages that are turned off.

    `shapes` has the schedule that multiplies a setting, by the stage's name and the argument's.
    """

    name: str
    key: str
    parameters: list[str]
    listed: list[StageConfig]
    config: Config
    shapes: dict[tuple[str, str], Schedule] = field(default_factory=dict)

    @property
    def stages(self) -> list[StageConfig]:
        return [stage for stage in self.listed if stage.is_on]

    @property
    def rate(self) -> StageConfig:
        return next(stage for stage in self.listed if stage.name == "lr")


class Chain:
    """The optimizer of a run: its `transform`, its `update_rule`, and the `config` that is in use.

    The first of `groups` is the top level, which has the parameters that no other takes.
    """

    def __init__(
        self, values: Any, scheduler: Any, selector: Selector, schedulers: Schedulers, span: Span
    ) -> None:
        self._selector, self._schedulers, self._scheduler = selector, schedulers, scheduler
        self.scheduler_config: Config = {}
        with under("optimizer"):
            values = read_options(values, ["groups", "freeze", "search"])
            self.frozen = self._frozen(values.get("freeze"))
            self.groups = self._read_groups(values)
        self.update_rule = self._update_rule()
        self.transform = self._joined({x.name: self._pieces(x, span) for x in self.groups})
        top, *others = self.groups
        extras = {
            "groups": {group.name: _uninherited(top.config, group.config) for group in others},
            "freeze": values.get("freeze"),
        }
        self.config = top.config | {key: value for key, value in extras.items() if value}

    @property
    def keys(self) -> set[str]:
        """The config keys that affect the chain. A group's stages count at the top level too."""
        keys = {"optimizer.chain", "optimizer.freeze"}
        for group in self.groups:
            own = {"chain", "match", "lr_scale"}.union(*(stage.keys() for stage in group.listed))
            keys |= {f"{prefix}.{key}" for prefix in ("optimizer", group.key) for key in own}
        return keys

    @property
    def in_use(self) -> dict[str, StageConfig]:
        """The stages that act on some parameter, by name."""
        return {x.name: x for group in self.groups if group.parameters for x in group.stages}

    def _update_rule(self) -> Callable[[Optimizer], UpdateRule]:
        stages = self.in_use
        for name, stage in stages.items():
            for other, reason in stage.spec.excludes.items():
                if other in stages:
                    raise UserError(f"{other} {reason}. Drop it or {name}.", "optimizer.chain")
        rules = (x for x in stages.values() if x.spec.is_update_rule)
        return next((partial(x.spec.make, **x.settings) for x in rules), UpdateRule)

    def _frozen(self, patterns: Any) -> list[str]:
        with under("freeze"):
            frozen = self._selector.select(patterns) if patterns else []
            if len(frozen) == len(self._selector.parameters):
                raise UserError("this freezes every parameter, which leaves nothing to train.")
        return frozen

    def _read_groups(self, values: Config) -> list[Group]:
        """The top level and the groups. The first group that matches a parameter gets it."""
        if values["schedules"].get("lr") is not None:
            raise UserError("the rate's schedule is chosen with scheduler=NAME.", "schedules.lr")
        top = Group(_REST, "optimizer", [], read_chain(values), {})
        groups: list[Group] = []
        for name, own in section(values, "groups", "groups.NAME.match=PATTERN").items():
            if own is not None:
                with under(f"groups.{name}"):
                    groups.append(self._read_group(name, own, values, groups))
        taken = set(self.frozen).union(*(group.parameters for group in groups))
        top.parameters = [name for name in self._selector.parameters if name not in taken]
        return [top, *groups]

    def _read_group(self, name: str, own: Any, top: Config, earlier: list[Group]) -> Group:
        if name == _REST:
            raise UserError("that name stands for what is in no group. Choose another.")
        if not isinstance(own, dict):
            raise UserError(f"expected settings. Write optimizer.groups.{name}.match=PATTERN.")
        own = read_options(own, _GROUP_KEYS)
        with under("match"):
            parameters = self._claim(own.get("match"), earlier)
        # A schedule is replaced whole, and is dropped with a stage that the group turns off.
        inherited = {
            key: spec
            for key, spec in top["schedules"].items()
            if own.get(key, True) and key.partition(".")[0] not in own["schedules"]
        }
        values = merged(top, own) | {"schedules": inherited | own["schedules"]}
        factor = conform(own.get("lr_scale", 1), NonNegative, "lr_scale")
        values["lr"] = conform(values.get("lr"), NonNegative, "lr") * factor
        key = f"optimizer.groups.{name}"
        leading = [x.name for x in read_chain(top) if x.spec.is_first and x.is_on]
        if isinstance(names := values.get("chain"), list):
            values["chain"] = [*(x for x in leading if x not in names), *names]
        return Group(name, key, parameters, read_chain(values), {"match": own["match"]})

    def _claim(self, patterns: Any, earlier: list[Group]) -> list[str]:
        if not patterns:
            raise UserError("is required: a pattern such as 'output.*', or a list of them.")
        matched = [each for each in self._selector.select(patterns) if each not in self.frozen]
        owners = {each: group.key for group in earlier for each in group.parameters}
        if matched and owners.keys() >= set(matched):
            owner = owners[matched[0]]
            raise UserError(
                f"an earlier group already has all of these: {listing(matched, 5)}. "
                f"Change {owner}.match, or put your settings under {owner}."
            )
        return [each for each in matched if each not in owners]

    def _pieces(self, group: Group, span: Span) -> list[_Piece]:
        """A piece for each of the group's stages. This also fills in the group's config."""
        group.config["chain"] = [stage.name for stage in group.stages]
        pieces = []
        for stage in group.listed:
            if stage.is_on:
                pieces.append(self._piece(group, stage, span))
            elif stage.mask is not None:
                with under(f"{group.key}.masks.{stage.name}"):
                    self._selector.matches(stage.mask)
            if stage.name == "multi_steps":
                with under(f"{group.key}.multi_steps"):
                    span = span.accumulated(stage.settings["every"])
        for place in _places_with_decay(group.stages):
            [decay] = pieces[place + 1]([])
            pieces[place : place + 2] = partial(pieces[place], weight_decay_stage=decay), list
        return pieces

    def _piece(self, group: Group, stage: StageConfig, span: Span) -> _Piece:
        group.config = merged(group.config, stage.config())
        offered = {each: self._schedule(group, stage, each, span) for each in stage.schedules}
        logged = {} if stage.name == "lr" else {each: stage.metric(each) for each in offered}
        if stage.takes_rate and "learning_rate" not in offered:
            offered["learning_rate"] = self._schedule(group, group.rate, "learning_rate", span)
        with under(f"{group.key}.masks.{stage.name}"):
            mask = None if stage.mask is None else self._selector.mask(stage.mask)

        def make(**inner: Transform) -> Transform:
            with under(f"{group.key}.{stage.key}"):
                component = Component("", stage.spec.make, stage.settings)
                made: Transform = component(output_axis=0, **offered, **inner)
                require_transform(made)
            if isinstance(made, Stage):
                made.logged |= {each: logged[each] for each in logged if each in made.settings}
            return made if mask is None else optim.masked(made, mask)

        if stage.spec.is_update_rule:
            return lambda rest: rest
        if stage.spec.wraps:
            return lambda rest: [make(inner=optim.chain(*rest))]
        return lambda rest, **inner: [make(**inner), *rest]

    def _schedule(self, group: Group, stage: StageConfig, argument: str, span: Span) -> Schedule:
        """The setting times its shape, which for the rate is the run's scheduler by default."""
        value, spec = stage.settings[argument], stage.schedules.get(argument)
        if spec is None:
            with under("scheduler"):
                shape, self.scheduler_config = self._schedulers.build(self._scheduler, span)
        else:
            with under(f"{group.key}.schedules.{stage.metric(argument)}"):
                shape, config = self._schedulers.build(spec, span)
                _require_in_range(stage, argument, shape, span)
            own = config if stage.spec.number else {argument: config}
            group.config = merged(group.config, {"schedules": {stage.name: own}})
        group.shapes[stage.name, argument] = shape
        return lambda count: value * shape(count)

    def _joined(self, pieces: dict[str, list[_Piece]]) -> Transform:
        """The groups' chains as one transform.

        The stages that all groups start with act once, on all their parameters. So `clip_norm`
        stays a global norm when a group only has a rate of its own.
        """
        groups = [group for group in self.groups if group.parameters]
        first, shared, split = groups[0].name, shared_stages(groups), []
        if any(len(group.stages) > shared for group in groups):
            chains = {group.name: _chain(pieces[group.name][shared:], []) for group in groups}
            labels = {name: group.name for group in groups for name in group.parameters}
            split = [optim.multi_transform(chains, labels | dict.fromkeys(self.frozen, first))]
        trained = _chain(pieces[first][:shared], split)
        if not self.frozen:
            return trained
        labels = dict.fromkeys(self._selector.parameters, "trained")
        labels |= dict.fromkeys(self.frozen, "frozen")
        return optim.multi_transform({"trained": trained, "frozen": optim.set_to_zero()}, labels)


def _chain(pieces: Sequence[_Piece], tail: list[Transform]) -> Transform:
    for piece in reversed(pieces):
        tail = piece(tail)
    return optim.chain(*tail)


def shared_stages(groups: Sequence[Group]) -> int:
    """How many stages at the head of every group's chain do the same."""
    same_rate = all(group.rate == groups[0].rate for group in groups)
    columns = list(zip(*(group.stages for group in groups), strict=False))
    differing = (
        place
        for place, (stage, *others) in enumerate(columns)
        if any(each != stage for each in others) or (stage.takes_rate and not same_rate)
    )
    place = next(differing, len(columns))
    # A stage that applies the weight decay itself must stay together with it.
    return place - any(place - 1 in _places_with_decay(group.stages) for group in groups)


def _places_with_decay(stages: Sequence[StageConfig]) -> list[int]:
    """The indices of the stages, such as Prodigy, that apply the next `weight_decay` themselves."""
    pairs = enumerate(pairwise(stages))
    return [k for k, (one, after) in pairs if one.spec.takes_decay and after.name == "weight_decay"]


def _require_in_range(stage: StageConfig, argument: str, shape: Schedule, span: Span) -> None:
    check = range_checker(stage.spec.make)
    for count in span.samples():
        try:
            check({argument: stage.settings[argument] * shape(count)})
        except UserError as error:
            raise UserError(
                f"takes {stage.metric(argument)} out of its range at update {count}: "
                f"{error.problem} Change the setting, or the shape that multiplies it."
            ) from None


def _uninherited(top: Config, own: Config) -> Config:
    """A group's config, with null for each mask and schedule of the top level that it drops."""
    dropped: Config = {}
    for key in ("masks", "schedules"):
        for name, spec in top.get(key, {}).items():
            if name in own["chain"]:
                by_argument = key == "schedules" and "_target_" not in spec
                dropped.setdefault(key, {})[name] = dict.fromkeys(spec) if by_argument else None
    return own | {key: merged(nulls, own.get(key, {})) for key, nulls in dropped.items()}
