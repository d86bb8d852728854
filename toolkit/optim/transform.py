"""The base class of gradient transforms, and the helpers that its subclasses share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toolkit.backend import Array, may_read, namespace, trees
from toolkit.backend.compiler.symbols import Symbol
from toolkit.backend.trees import Tree
from toolkit.errors import UserError, listing

Leaves: TypeAlias = dict[str, Array]
State: TypeAlias = dict[str, Any]
Mask: TypeAlias = Tree | Callable[[Tree], Tree]
"""A value for each leaf or subtree of the parameters, or a function of them that gives one."""

SEPARATOR = "/"
"""What joins the keys of a state, since the names of its leaves hold dots."""


class UpdateContext(NamedTuple):
    """What one update offers its stages besides gradients and parameters."""

    gradients: Leaves
    """The latest gradient of each leaf, which no stage has changed."""
    loss: Callable[[], Any] | None = None
    gradient_at: Callable[[Leaves], Leaves] | None = None
    """From other values for some leaves to the gradients there, on the same batch."""
    seed: int = 0
    xp: Any = np
    """The array library on which a traced update will run."""
    place: tuple[int, ...] = ()
    """The stage's position in each chain around it."""
    due: Any = True
    """Whether the wrappers around the stage will use its result."""


class Params(NamedTuple):
    """The leaves that a transform is to touch, and the whole tree, on which masks are decided."""

    leaves: Leaves
    tree: Tree
    context: UpdateContext = UpdateContext({})

    def only(self, names: list[str]) -> "Params":
        return self._replace(leaves=pick(self.leaves, names))

    def within(self, **changes: Any) -> "Params":
        """The same leaves, with other values in the context."""
        return self._replace(context=self.context._replace(**changes))

    def look_up(self, mask: Mask) -> dict[str, Any]:
        """Each leaf's entry in a mask or in a tree of labels."""
        entries = trees.flatten(mask(self.tree) if callable(mask) else mask)
        found, unused = {}, set(entries)
        for name in (names := trees.flatten(self.tree)):
            parts = name.split(".")
            parents = (".".join(parts[:depth]) for depth in range(len(parts), -1, -1))
            if (parent := next((each for each in parents if each in entries), None)) is None:
                raise UserError(f"the mask or the labels have no entry for '{name}'. Add one.")
            found[name] = entries[parent]
            unused.discard(parent)
        if unused and names:
            raise UserError(
                f"the mask or the labels name '{min(unused)}', which is not a parameter. "
                f"The parameters are: {listing(names)}."
            )
        return pick(found, list(self.leaves))

    def selected(self, mask: Mask) -> list[str]:
        """List the names of the leaves for which a mask is true."""
        entries = self.look_up(mask)
        for name, chosen in entries.items():
            if np.ndim(chosen) or chosen not in (False, True):
                found = f"an array of shape {chosen.shape}" if np.ndim(chosen) else repr(chosen)
                raise UserError(f"the mask must hold true or false for '{name}', got {found}.")
        return [name for name, chosen in entries.items() if chosen]


class Transform(ABC):
    """A transform from gradients to updates, like optax's `GradientTransformation`.

    Get one from an optimizer such as `adam`, from `chain`, or from a rule with `stage`. Its state
    is nested dicts of arrays and numbers.
    """

    name: str
    parts: Mapping[str, "Transform"] = MappingProxyType({})
    """The transforms inside this one. Each keeps its state under its own key."""

    def init(self, params: Tree) -> State:
        """Return the initial state.

        Args:
            params: The parameters, as nested dicts and lists of arrays.
        """
        return copied(first_state(self, params))

    def update(
        self,
        updates: Tree,
        state: State,
        params: Tree = None,
        *,
        value: Any = None,
        grad_fn: Callable[[Tree], Tree] | None = None,
        seed: int = 0,
    ) -> tuple[Tree, State]:
        """Return the updates to add to the parameters, and the next state. No argument changes.

        Args:
            updates: The gradients, with the structure and the shapes of the parameters.
            state: The state that `init` or the last `update` returned.
            params: The parameters, for the stages that need them.
            value: The loss, for a stage such as `scale_by_polyak`.
            grad_fn: A function from parameters to their gradients on the same batch, for a stage
                such as `sam`.
            seed: The seed of the stages' random numbers, which differ from update to update.
        """
        given = trees.flatten(updates)
        gradient_at = None if grad_fn is None else partial(_gradient_at, grad_fn, params)
        loss = None if value is None else lambda: plain_number(value)
        context = UpdateContext(_widened(given), loss, gradient_at, seed)
        if params is None:
            known = Params(dict.fromkeys(given), updates, context)
        else:
            known = Params(_widened(trees.flatten(params)), params, context)
            require_same_structure(known.leaves, given, "gradients")
        if not self._fits(state, self.name):
            raise UserError("the state is not this transform's. Get the first one from its init.")
        # Both sides of a `where` are worked out, and the one that is dropped may be 0/0.
        with np.errstate(divide="ignore", invalid="ignore"):
            result, inner = self.apply(dict(context.gradients), state[self.name], known)
        narrowed = {
            name: leaf.copy() if result[name] is leaf else cast(result[name], leaf)
            for name, leaf in given.items()
        }
        return trees.unflatten(updates, narrowed), {self.name: inner}

    def _fits(self, outer: State, key: str) -> bool:
        if not isinstance(outer, Mapping) or key not in outer:
            return False
        return all(part._fits(outer[key], inner) for inner, part in self.parts.items())

    def metrics(self, state: State) -> dict[str, float]:
        """Return the metrics of the latest update, such as the learning rate `lr`.

        Args:
            state: The state that `update` returned.
        """
        return {name: float(value) for name, value in self.report(state[self.name]).items()}

    def eval_params(self, state: State, params: Tree) -> Tree:
        """Return the weights to evaluate with: the averaged ones if the chain keeps any.

        Args:
            state: The current state.
            params: The current parameters, which are the result if nothing is averaged.
        """
        given = trees.flatten(params)
        averaged = self.averaged(state[self.name], Params(given, params))
        return trees.unflatten(params, {name: cast(averaged[name], given[name]) for name in given})

    @abstractmethod
    def start(self, params: Params) -> State:
        """Return this transform's part of the initial state. Subclasses implement it for `init`.

        The arrays of the state may be read-only, or the parameters' own.

        Args:
            params: The parameters, whose `leaves` is a flat dict of arrays by name.
        """

    @abstractmethod
    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        """Do `update` on flat dicts of leaves, which are arrays or the symbols of a trace."""

    def report(self, state: State) -> dict[str, Any]:
        """Return this transform's metrics by name. Subclasses extend it for `metrics`.

        Args:
            state: This transform's part of the state.
        """
        reports = [part.report(state[key]) for key, part in self.parts.items()]
        return {name: value for each in reports for name, value in each.items()}

    @property
    def averages(self) -> bool:
        """Whether `averaged` can give anything but the parameters themselves."""
        kind = type(self)
        is_own = kind.averaged is not Transform.averaged and not self.parts
        is_users = not kind.__module__.startswith("toolkit.")
        return is_own or is_users or any(part.averages for part in self.parts.values())

    def averaged(self, state: State, params: Params) -> Leaves:
        """Do `eval_params` on flat leaves."""
        for key, part in self.parts.items():
            params = params._replace(leaves=part.averaged(state[key], params))
        return params.leaves

    def frozen(self, params: Params) -> set[str]:
        """The leaves that must not move, whatever else is in the chain."""
        return {name for part in self.parts.values() for name in part.frozen(params)}


@np.errstate(all="ignore")
def first_state(transform: Transform, params: Tree) -> State:
    """What `init` returns, but with arrays that are read-only views, and so take no memory."""
    return {transform.name: transform.start(Params(_widened(trees.flatten(params)), params))}


def _gradient_at(grad_fn: Callable[[Tree], Tree], params: Tree, points: Leaves) -> Leaves:
    leaves = trees.flatten(params)
    moved = {name: cast(point, leaves[name]) for name, point in points.items()}
    gradients = trees.flatten(grad_fn(trees.unflatten(params, leaves | moved)))
    require_same_structure(leaves, gradients, "gradients of grad_fn")
    return gradients


def copied(state: State) -> State:
    """The state with arrays of its own."""
    fields = trees.flatten(state, SEPARATOR)
    own = {path: x if isinstance(x, int | float) else x.copy() for path, x in fields.items()}
    copy: State = trees.unflatten(state, own, SEPARATOR)
    return copy


def pick(leaves: Mapping[str, Any], names: list[str]) -> Leaves:
    return {name: leaves[name] for name in names}


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where` for a condition that is one number. It never widens float32."""
    if isinstance(condition, Symbol):
        return if_true if if_true is if_false else np.where(condition, if_true, if_false)
    if not may_read(condition):
        return namespace(condition).where(condition, if_true, if_false)
    return plain_number(if_true if condition else if_false)


def plain_number(value: Any) -> Any:
    """A NumPy scalar as Python's, which takes on the precision of the array that it meets."""
    return value.item() if isinstance(value, np.generic) else value


def no_change(leaf: Array) -> Array:
    """An update that changes nothing: −0.0, since adding +0.0 would turn a −0.0 into +0.0."""
    return cast(-0.0, leaf)


def cast(value: Any, like: Array) -> Array:
    """`value` with the shape and the dtype of `like`.

    Every leaf that is handed on goes through this, since maths on a 0-d array gives a scalar.
    """
    if isinstance(like, Symbol):
        fits = isinstance(value, Symbol) and value.dims == like.dims and value.exact is None
        return value if fits else value * np.ones_like(like)
    xp = namespace(like)
    value = xp.asarray(value, like.dtype)
    return value if value.shape == like.shape else xp.broadcast_to(value, like.shape).copy()


def require_same_structure(params: Leaves, others: Leaves, what: str) -> None:
    if odd := params.keys() ^ others.keys():
        side = "parameters" if min(odd) in params else what
        raise UserError(
            f"the {what} and the parameters differ in structure: only the {side} have '{min(odd)}'."
        )
    for name, param in params.items():
        if param.shape != others[name].shape:
            raise UserError(
                f"the {what} have shape {others[name].shape} and the parameter {param.shape}.", name
            )


def require_floats(leaves: Leaves) -> None:
    for name, leaf in leaves.items():
        if getattr(getattr(leaf, "dtype", None), "kind", None) != "f":
            found = getattr(leaf, "dtype", type(leaf).__name__)
            raise UserError(f"expected an array of floats, got {found}.", name)


def _widened(leaves: Leaves) -> Leaves:
    """The leaves as float32 or wider: in float16, small squares vanish and sums overflow."""
    require_floats(leaves)
    return {
        name: leaf.astype(np.float32) if leaf.dtype.itemsize < 4 else leaf
        for name, leaf in leaves.items()
    }
