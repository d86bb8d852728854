"""Making a transform from a few lines of maths on one tensor."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Concatenate, NoReturn, ParamSpec

import numpy as np

from toolkit.backend import Array, namespace
from toolkit.backend.arrays import Shape
from toolkit.backend.compiler.symbols import Symbol, on_count
from toolkit.errors import UserError, suggest
from toolkit.optim.context import RuleCall, own_copy, run_together
from toolkit.optim.transform import (
    Leaves,
    Params,
    State,
    Transform,
    UpdateContext,
    cast,
    plain_number,
)
from toolkit.settings import annotations, conform, range_checker

P = ParamSpec("P")

_MOST_TRIALS = 32
_LARGE_TENSOR = 1 << 20


class Slots:
    """A rule's state for one tensor: any attribute that it assigns is kept for the next update.

    A slot starts at 0 and takes the shape of what is assigned to it. `count` is the number of
    this update, from 1.
    """

    def __init__(self, count: Any, kept: Mapping[str, Array] | None) -> None:
        """With nothing `kept`, this is a trial run that finds the slots and how they start."""
        vars(self).update(count=count, _kept=kept, _starts={}, _shaped={}, _assigned=set())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.initial(name, 0.0)

    def initial(self, name: str, value: Any) -> Any:
        """The slot `name`, which starts at `value`: a number, or an array such as the parameter."""
        if name in vars(self):
            return vars(self)[name]
        if self._kept is None:
            self._starts[name] = own_copy(value)
            value = self._shaped.get(name, value)
        elif name in self._kept:
            value = self._kept[name]
        else:
            raise _unknown_slot(name)
        # As in a fused pass, dividing by a number that is 0 gives infinity and does not raise.
        vars(self)[name] = np.float64(value) if isinstance(value, int | float) else own_copy(value)
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("count", "applied", "initial") or name.startswith("_"):
            raise UserError(f"state.{name} is reserved. Give the slot another name.")
        vars(self)[name] = value
        self._assigned.add(name)


def zeros_slot(state: Slots, name: str, shape: Shape, like: Array) -> Array:
    """The slot `name`, which starts as zeros of a shape that is not the tensor's."""
    xp = namespace(like)
    return state.initial(name, xp.broadcast_to(xp.zeros((), like.dtype), shape))


class _NoParameter(np.lib.mixins.NDArrayOperatorsMixin):
    """A stand-in for a parameter that was not given. NumPy would take None for NaN in places."""

    def __init__(self, rule: str) -> None:
        self._rule = rule

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(f"{self._rule} needs the parameters. Call update(grads, state, params).")

    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __getattr__ = __getitem__ = __len__ = _refuse


class Stage(Transform):
    """A rule applied to each tensor. A setting that is a schedule is read at each update."""

    def __init__(self, rule: Callable[..., Array], settings: Mapping[str, Any]) -> None:
        self.name = rule.__name__.lstrip("_")
        self.rule, self.settings = rule, settings
        self.logged: dict[str, str] = {}
        """The settings to report as they were applied, with the name of each one's metric."""

    def settings_at(self, count: Any) -> dict[str, Any]:
        return {
            name: on_count(functools.partial(_read, value), count) if callable(value) else value
            for name, value in self.settings.items()
        }

    def start(self, params: Params) -> State:
        settings = self.settings_at(0)
        state: State = {"count": 0, "applied": dict.fromkeys(self.logged, 0.0)}
        for leaf, param in params.leaves.items():
            if param.size:
                for name, start in self._find_slots(leaf, param, settings).items():
                    state.setdefault(name, {})[leaf] = start
        return state

    def _count_for(self, leaf: Array, count: Any) -> Any:
        """Return the count for a rule. A user's rule gets it on the device, for its np.where."""
        is_ours = self.rule.__module__.startswith("toolkit.")
        return count if is_ours or namespace(leaf) is np else namespace(leaf).asarray(count)

    def _find_slots(self, leaf: str, param: Array, settings: dict[str, Any]) -> Leaves:
        """The first value of each slot that the rule keeps for a tensor."""
        if param.size >= _LARGE_TENSOR:
            symbol = Symbol("input", dims=param.shape, precision=param.dtype.name)
            with suppress(Exception):  # Arrays show what is wrong, or do what symbols cannot.
                return self._try_rule(leaf, param, symbol, settings)
        return self._try_rule(leaf, param, param, settings)

    def _try_rule(self, leaf: str, param: Array, tried: Any, settings: dict[str, Any]) -> Leaves:
        """Find the slots by calls on `tried`: the parameter, or a symbol, which takes no memory.

        The rule is tried until the shapes settle, since one slot may be filled from another.
        """
        starts: Leaves = {}
        for _ in range(_MOST_TRIALS):
            slots = Slots(self._count_for(param, 1) if tried is param else 1, None)
            slots._shaped.update(starts)
            zeros = np.zeros_like(tried)
            call = RuleCall(self.name, leaf, zeros, 1, UpdateContext({leaf: zeros}), is_trial=True)
            result = call.run(functools.partial(self.rule, zeros, tried.copy(), slots, **settings))
            for name, start in slots._starts.items() if tried is not param else ():
                is_param = isinstance(start, Symbol) and start.current is tried
                slots._starts[name] = param if is_param else float(start)  # Other symbols raise.
            before, starts = starts, self._starts(slots, param)
            shapes = [np.shape(start) for start in starts.values()]
            if set(shapes) <= {param.shape} or shapes == [np.shape(x) for x in before.values()]:
                self._require_update(result, leaf, param)
                return starts
        raise UserError(f"the state of {self.name} keeps changing shape. Give each slot one shape.")

    def _starts(self, slots: Slots, param: Array) -> Leaves:
        """The slots that a trial has shown, at their first values, as read-only broadcasts."""
        assigned = slots._assigned
        for name, start in slots._starts.items():
            if name not in assigned and type(start) in (int, float):
                hint = suggest(name, sorted(assigned)) if assigned else "Assign it, or drop it."
                raise UserError(f"{self.name} reads state.{name} but never assigns it. {hint}")
        starts = {}
        for name in sorted(assigned | slots._starts.keys()):
            shape, start = np.shape(vars(slots)[name]), slots._starts.get(name, 0.0)
            is_number = shape == () and param.ndim > 0
            xp = namespace(param)
            starts[name] = (
                float(start)
                if is_number
                else xp.broadcast_to(xp.asarray(start, param.dtype), shape)
            )
        return starts

    def _require_update(self, result: Any, leaf: str, like: Array) -> None:
        if result is None or np.shape(result) not in (like.shape, ()):
            found = "nothing" if result is None else f"shape {np.shape(result)}"
            raise UserError(
                f"{self.name} returned {found} for '{leaf}'. It must return the new update, "
                f"of shape {like.shape}."
            )

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        settings, count = self.settings_at(state["count"]), state["count"] + 1
        new: State = {"count": count, "applied": {name: settings[name] for name in self.logged}}

        def run(call: RuleCall) -> tuple[Any, Slots]:
            param = params.leaves[call.leaf]
            param = _NoParameter(self.name) if param is None else param.copy()
            slots = Slots(self._count_for(call.update, count), self.slots_of(call.leaf, state))
            return self.rule(call.update.copy(), param, slots, **settings), slots

        results = dict(updates)
        calls = {
            leaf: RuleCall(self.name, leaf, update, count, params.context)
            for leaf, update in updates.items()
            if update.size
        }
        for leaf, (result, slots) in run_together(calls, run).items():
            update, kept = updates[leaf], self.slots_of(leaf, state)
            self._require_update(result, leaf, update)
            if late := slots._assigned - kept.keys():
                raise _unknown_slot(min(late))
            results[leaf] = cast(_settled(result), update)
            for name, old in kept.items():
                value = vars(slots).get(name, old)
                # The caller may edit its updates, which must not reach the state.
                value = own_copy(value) if value is result else value
                new.setdefault(name, {})[leaf] = _like(_settled(value), old, name)
        return results, new

    @staticmethod
    def slots_of(leaf: str, state: State) -> Leaves:
        slots = {name: each for name, each in state.items() if name not in ("count", "applied")}
        return {name: by_leaf[leaf] for name, by_leaf in slots.items() if leaf in by_leaf}

    def report(self, state: State) -> dict[str, Any]:
        return {metric: state["applied"][name] for name, metric in self.logged.items()}


def stage(rule: Callable[Concatenate[Array, Array, Slots, P], Array]) -> Callable[P, Stage]:
    """Decorate an update rule, to turn it into a function that makes a transform.

    The rule is NumPy code for one tensor. Training traces it and compiles it with the rest of the
    chain. The decorated function takes the rule's settings, and any numeric one may be a schedule.

    Args:
        rule: A function `rule(update, param, state, **settings)` that returns the new update.
            Attributes that it assigns to `state` start at 0, and are kept for the next update.
            `state.count` is the number of this update, from 1.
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
        for name, value in bound.arguments.items():
            if isinstance(value, str | None) and value is not signature.parameters[name].default:
                conform(value, annotated.get(name, Any), name)
        bound.apply_defaults()
        check(bound.arguments)
        return Stage(rule, {name: plain_number(value) for name, value in bound.arguments.items()})

    vars(make)["__signature__"] = signature
    return make


def _read(schedule: Callable[[int], float], count: float) -> float:
    return float(schedule(int(count)))


def _settled(value: Any) -> Any:
    return value.settled() if isinstance(value, Symbol) else value


def _like(value: Any, old: Any, name: str) -> Any:
    if np.shape(value) not in (np.shape(old), ()):
        raise UserError(
            f"state.{name} has shape {np.shape(old)} and is given shape {np.shape(value)}. A slot "
            "keeps its shape, and the state must come from init on the same parameters."
        )
    if isinstance(old, float):
        return float(value)
    return value if isinstance(old, Symbol) and not old.is_array else cast(value, old)


def _unknown_slot(name: str) -> UserError:
    return UserError(
        f"the state has no '{name}' for this tensor. A rule must assign state.{name} at the "
        "first update too, and the state must come from init on the same parameters."
    )
