"""The optimizer from config: a chain of named stages, with groups and frozen parameters."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolkit import optim
from toolkit.errors import UserError, listing, suggest, under
from toolkit.optim.combinators import require_transform
from toolkit.optim.rules import Stage
from toolkit.runner.components import Component, require_known, require_mapping
from toolkit.runner.layers import Config, merged
from toolkit.runner.patterns import Selector
from toolkit.runner.schedulers import Schedulers, Span
from toolkit.runner.stages import OPTIONS, STAGES, Link, check_stage_settings, read_link
from toolkit.schedules import Schedule
from toolkit.settings import NonNegative, conform

_REST = "default"


@dataclass
class _Group:
    """Some parameters and their chain. `listed` has the stages that are off too."""

    name: str
    key: str
    parameters: list[str]
    listed: list[Link]
    config: Config = field(default_factory=dict)

    @property
    def links(self) -> list[Link]:
        return [link for link in self.listed if link.is_on]


class ChainBuilder:
    """`transform`, with the `config` that is in use and the `keys` that bear on it."""

    def __init__(
        self, values: Any, scheduler: Any, selector: Selector, schedulers: Schedulers, span: Span
    ) -> None:
        self._selector, self._schedulers, self._scheduler = selector, schedulers, scheduler
        self._specs: dict[int, Config] = {}
        self.scheduler_config: Config = {}
        with under("optimizer"):
            values = require_mapping(values)
            require_known(values, [*STAGES, *OPTIONS, "groups", "freeze", "search"])
            self.frozen = self._frozen(values.get("freeze"))
            self.groups = self._read_groups(values)
        self.transform = self._assemble(span)
        self.config = self._config(values)

    @property
    def keys(self) -> set[str]:
        """A group inherits the top level's settings, so its stages count there too."""
        keys = {"optimizer.chain", "optimizer.freeze"}
        for group in self.groups:
            own = {"chain", "match", "lr_scale"}.union(*(link.keys() for link in group.listed))
            keys |= {f"{prefix}.{key}" for prefix in ("optimizer", group.key) for key in own}
        return keys

    def has(self, stage: str) -> bool:
        return any(
            link.name == stage for group in self.groups if group.parameters for link in group.links
        )

    def _frozen(self, patterns: Any) -> list[str]:
        with under("freeze"):
            frozen = self._selector.select(patterns) if patterns else []
            if len(frozen) == len(self._selector.parameters):
                raise UserError("this freezes every parameter, which leaves nothing to train.")
        return frozen

    def _read_groups(self, values: Config) -> list[_Group]:
        """The first group that matches a parameter gets it, and the top level gets the rest."""
        if (values.get("schedules") or {}).get("lr") is not None:
            raise UserError("the rate's schedule is chosen with scheduler=NAME.", "schedules.lr")
        free = [name for name in self._selector.parameters if name not in self.frozen]
        top = _Group(_REST, "optimizer", [], _read_chain(values))
        groups = [top]
        with under("groups"):
            for name, own in require_mapping(values.get("groups") or {}).items():
                if own is None:
                    continue
                with under(str(name)):
                    groups.append(self._read_group(str(name), require_mapping(own), values, free))
                free = [each for each in free if each not in groups[-1].parameters]
        top.parameters = free
        return groups

    def _read_group(self, name: str, own: Config, values: Config, free: list[str]) -> _Group:
        require_known(own, [*STAGES, *OPTIONS, "match", "lr_scale"])
        if name == _REST:
            raise UserError(
                "that is the name of the parameters outside all groups. Choose another."
            )
        with under("match"):
            if not own.get("match"):
                raise UserError("is required: a pattern such as 'output.*', or a list of them.")
            matched = self._selector.select(own["match"])
            if not (taken := [each for each in matched if each in free]):
                raise UserError(f"{listing(matched, 5)}: each is frozen or in an earlier group.")
        inherited = merged(values, own)
        factor = conform(own.get("lr_scale", 1), NonNegative, "lr_scale")
        inherited["lr"] = conform(inherited.get("lr"), NonNegative, "lr") * factor
        return _Group(
            name, f"optimizer.groups.{name}", taken, _read_chain(inherited), {"match": own["match"]}
        )

    def _assemble(self, span: Span) -> optim.Transform:
        """The stages that all groups start with act once, on all their parameters.

        So `clip_norm` stays a global norm when a group only has a rate of its own.
        """
        groups = [group for group in self.groups if group.parameters]
        columns = zip(*(group.links for group in groups), strict=False)
        shared = len(
            list(
                itertools.takewhile(lambda links: all(each == links[0] for each in links), columns)
            )
        )
        for idle in (group for group in self.groups if not group.parameters):
            self._chain(idle, idle.links, span, [])  # Checked and recorded all the same.

        def split(rest: Span) -> list[optim.Transform]:
            if all(len(group.links) == shared for group in groups):
                return []
            chains = {
                group.name: self._chain(group, group.links[shared:], rest, []) for group in groups
            }
            labels = {name: group.name for group in groups for name in group.parameters}
            return [
                optim.multi_transform(chains, labels | dict.fromkeys(self.frozen, groups[0].name))
            ]

        inner = span
        for link in groups[0].links[:shared]:
            inner = _inside(link, inner)
        trained = self._chain(groups[0], groups[0].links[:shared], span, split(inner))
        if not self.frozen:
            return trained
        labels = {
            name: "frozen" if name in self.frozen else "trained"
            for name in self._selector.parameters
        }
        return optim.multi_transform({"trained": trained, "frozen": optim.set_to_zero()}, labels)

    def _chain(
        self, group: _Group, links: Sequence[Link], span: Span, tail: list[optim.Transform]
    ) -> optim.Transform:
        transforms: list[optim.Transform] = []
        for place, link in enumerate(links):
            if link.kind.wraps:
                inner = self._chain(group, links[place + 1 :], _inside(link, span), tail)
                return optim.chain(*transforms, self._stage(group, link, span, inner=inner))
            transforms.append(self._stage(group, link, span))
        return optim.chain(*transforms, *tail)

    def _stage(self, group: _Group, link: Link, span: Span, **offered: Any) -> optim.Transform:
        if link.name == "lr" or link.name == "schedule_free" or link.target:
            offered["learning_rate"] = self._rate(group, span)
        scheduled = {} if link.name == "lr" else link.schedules or {}
        for argument in scheduled:
            offered[argument] = self._scheduled(group, link, argument, span)
        with under(f"{group.key}.{'custom.' if link.target else ''}{link.name}"):
            stage = Component("", link.kind.make, link.settings)(output_axis=0, **offered)
            require_transform(stage)
        if isinstance(stage, Stage):
            stage.logged |= {
                each: link.metric(each) for each in scheduled if each in stage.settings
            }
        with under(f"{group.key}.masks.{link.name}"):
            mask = None if link.mask is None else self._selector.mask(link.mask)
        transform: optim.Transform = stage if mask is None else optim.masked(stage, mask)
        return transform

    def _rate(self, group: _Group, span: Span) -> Schedule:
        link = next(link for link in group.links if link.name == "lr")
        if link.schedules:
            return self._scheduled(group, link, "learning_rate", span)
        with under("scheduler"):
            shape, self.scheduler_config = self._schedulers.build(self._scheduler, span)
        return _times(link.settings["learning_rate"], shape)

    def _scheduled(self, group: _Group, link: Link, argument: str, span: Span) -> Schedule:
        assert link.schedules is not None
        with under(f"{group.key}.schedules.{link.metric(argument)}"):
            shape, config = self._schedulers.build(link.schedules[argument], span)
        self._specs[id(link.schedules[argument])] = config
        return _times(link.settings[argument], shape)

    def _config(self, values: Config) -> Config:
        for group in self.groups:
            group.config["chain"] = [link.name for link in group.links]
            for link in group.links:
                own = link.config()
                if link.mask is not None or link.name in (values.get("masks") or {}):
                    own["masks"] = {link.name: link.mask}
                if link.schedules:
                    specs = {
                        name: self._specs.get(id(spec), spec)
                        for name, spec in link.schedules.items()
                    }
                    own["schedules"] = {
                        link.name: specs[link.kind.number] if link.kind.number else specs
                    }
                elif link.name in (values.get("schedules") or {}) and group.name != _REST:
                    own["schedules"] = {link.name: None}
                group.config = merged(group.config, own)
        top, *others = self.groups
        extras = {
            "groups": {group.name: group.config for group in others},
            "freeze": values.get("freeze"),
        }
        return top.config | {key: value for key, value in extras.items() if value}


def _read_chain(values: Mapping[str, Any]) -> list[Link]:
    check_stage_settings(values)
    names, known = (
        conform(values.get("chain"), list[str], "chain"),
        [*STAGES, *(values.get("custom") or {})],
    )
    for name in names:
        if name not in known:
            raise UserError(f"there is no stage '{name}'. {suggest(name, known)}", "chain")
    if names.count("lr") != 1:
        raise UserError(
            f"a chain needs the stage lr exactly once, got [{listing(names)}].", "chain"
        )
    if {"ema", "schedule_free"} <= set(names):
        raise UserError(
            "ema and schedule_free each keep the weights to evaluate. Choose one.", "chain"
        )
    links = [read_link(name, values) for name in names]
    for place, link in enumerate(links):
        if link.kind.follows_lr and place < names.index("lr"):
            raise UserError(f"{link.name} works on finished updates. Put it after lr.", "chain")
        if link.kind.wraps and place > names.index("lr"):
            raise UserError(f"{link.name} wraps the stages after it. Put it before lr.", "chain")
    return links


def _inside(link: Link, span: Span) -> Span:
    """Behind `multi_steps` there are fewer updates, and schedules take their length from those."""
    every = link.settings["every"] if link.name == "multi_steps" else 1
    return span.in_units_of(every, span.steps // every)


def _times(value: float, shape: Schedule) -> Schedule:
    return lambda count: value * shape(count)
