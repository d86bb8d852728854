"""Making a transform from a few lines of maths on one tensor."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec

import numpy as np

from toolkit.backend import Array, namespace
from toolkit.backend.symbols import Symbol, on_numbers
from toolkit.errors import UserError, suggest
from toolkit.optim.transform import Leaves, Params, State, Transform, cast, plain_number
from toolkit.settings import annotations, range_checker

P = ParamSpec("P")


class Slots:
    """A rule's memory for one tensor: any attribute that it assigns is kept for the next update.

    A slot starts at 0 and takes the shape of what is assigned to it. `count` is the number of
    this update, from 1.
    """

    def __init__(self, count: Any, kept: Mapping[str, Array] | None) -> None:
        """With nothing `kept`, this is the trial run that finds the slots and how they start."""
        vars(self).update(count=count, _kept=kept, _starts={})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.initial(name, 0.0)

    def initial(self, name: str, value: Any) -> Any:
        """The slot `name`, which starts at `value`: a number, or an array such as the parameter."""
        if name not in vars(self):
            if self._kept is None:
                self._starts[name] = value
            vars(self)[name] = _copy(value if self._kept is None else self._kept[name])
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("count", "applied", "initial") or name.startswith("_"):
            raise UserError(f"state.{name} is reserved. Give the slot another name.")
        vars(self)[name] = value
        vars(self).setdefault("_assigned", set()).add(name)


class Stage(Transform):
    """A rule applied to each tensor. A setting that is a schedule is read at each update."""

    def __init__(self, rule: Callable[..., Array], settings: Mapping[str, Any]) -> None:
        self.name = rule.__name__.lstrip("_")
        self.rule, self.settings = rule, settings
        self.logged: dict[str, str] = {}
        """The settings to report as they were applied, with the name of each one's metric."""

    def settings_at(self, count: Any) -> dict[str, Any]:
        return {
            name: on_numbers(functools.partial(_read, value), count) if callable(value) else value
            for name, value in self.settings.items()
        }

    def start(self, params: Params) -> State:
        settings = self.settings_at(0)
        state: State = {"count": 0, "applied": dict.fromkeys(self.logged, 0.0)}
        for leaf, param in params.leaves.items():
            slots = Slots(1, None)
            result = self.rule(np.zeros_like(param), param.copy(), slots, **settings)
            if result is None or np.shape(result) not in (param.shape, ()):
                found = "nothing" if result is None else f"shape {np.shape(result)}"
                raise UserError(
                    f"{self.name} returned {found} for '{leaf}'. It must return the new update, "
                    f"of shape {param.shape}."
                )
            for name, start in self._starts(slots, param).items():
                state.setdefault(name, {})[leaf] = start
        return state

    def _starts(self, slots: Slots, param: Array) -> Leaves:
        assigned = vars(slots).get("_assigned", set())
        for name, start in slots._starts.items():
            if name not in assigned and not np.ndim(start):
                hint = suggest(name, sorted(assigned)) if assigned else "Assign it, or drop it."
                raise UserError(f"{self.name} reads state.{name} but never assigns it. {hint}")
        starts = {}
        for name in sorted(assigned | slots._starts.keys()):
            shape, start = np.shape(vars(slots)[name]), slots._starts.get(name, 0.0)
            is_number = shape == () and param.ndim > 0
            xp = namespace(param)
            starts[name] = float(start) if is_number else xp.full(shape, start, param.dtype)
        return starts

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        settings, count = self.settings_at(state["count"]), state["count"] + 1
        new: State = {"count": count, "applied": {name: settings[name] for name in self.logged}}
        results = {}
        for leaf, update in updates.items():
            kept = self.slots_of(leaf, state)
            slots = Slots(count, kept)
            result = self._call(_copy(update), _copy(params.leaves[leaf]), slots, settings)
            results[leaf] = cast(result, update)
            for name, old in kept.items():
                new.setdefault(name, {})[leaf] = _like(vars(slots).get(name, old), old)
            if late := vars(slots).get("_assigned", set()) - kept.keys():
                raise UserError(
                    f"{self.name} must assign state.{min(late)} at the first update too."
                )
        return results, new

    def _call(self, update: Array, param: Array, slots: Slots, settings: dict[str, Any]) -> Array:
        try:
            return self.rule(update, param, slots, **settings)
        except (TypeError, AttributeError) as error:
            if param is None and "NoneType" in str(error):
                raise UserError(
                    f"{self.name} needs the parameters. Call update(grads, state, params)."
                ) from error
            raise

    @staticmethod
    def slots_of(leaf: str, state: State) -> Leaves:
        slots = {name: each for name, each in state.items() if name not in ("count", "applied")}
        return {name: by_leaf[leaf] for name, by_leaf in slots.items() if leaf in by_leaf}

    def report(self, state: State) -> dict[str, Any]:
        return {metric: state["applied"][name] for name, metric in self.logged.items()}


def stage(rule: Callable[Concatenate[Array, Array, Slots, P], Array]) -> Callable[P, Stage]:
    """Turn `rule(update, param, state, **settings)` into a function that makes the transform.

    The rule is NumPy maths on one tensor, and returns its new update. On arrays it is the
    reference; on symbols it is traced into the fused pass.
    """
    signature, annotated = inspect.signature(rule), annotations(rule)
    if len(signature.parameters) < 3:
        raise UserError(f"{rule.__name__} must take (update, param, state), then its settings.")
    signature = signature.replace(
        parameters=[
            parameter.replace(annotation=annotated.get(parameter.name, parameter.empty))
            for parameter in list(signature.parameters.values())[3:]
        ],
        return_annotation=Stage,
    )

    check = range_checker(rule)

    @functools.wraps(rule)
    def make(*args: P.args, **kwargs: P.kwargs) -> Stage:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        check(bound.arguments)
        return Stage(rule, {name: plain_number(value) for name, value in bound.arguments.items()})

    vars(make)["__signature__"] = signature
    return make


def _read(schedule: Callable[[int], float], count: float) -> float:
    return float(schedule(int(count)))


def _copy(value: Any) -> Any:
    """Rules get copies, so that `state.mean *= 0.9` cannot reach the caller's arrays."""
    return value.copy() if hasattr(value, "copy") else value


def _like(value: Any, old: Any) -> Any:
    if isinstance(old, float):
        return float(value)
    return value if isinstance(old, Symbol) and not old.is_array else cast(value, old)
