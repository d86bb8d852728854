"""Helpers on whole trees of parameters, updates and state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from toolkit.backend import Array, namespace, to_host, trees
from toolkit.backend.trees import Tree
from toolkit.errors import UserError
from toolkit.optim.transform import (
    SEPARATOR,
    Leaves,
    State,
    copied,
    require_floats,
    require_same_structure,
)


def apply_updates(params: Tree, updates: Tree, *, in_place: bool = False) -> Tree:
    """Return the parameters plus the updates.

    Args:
        params: The parameters, as nested dicts and lists of arrays.
        updates: The updates, with the same structure, shapes and dtypes.
        in_place: Whether to change the arrays of `params` instead of making new ones.
    """
    leaves, changes = trees.flatten(params), trees.flatten(updates)
    require_floats(leaves)
    require_floats(changes)
    require_same_structure(leaves, changes, "updates")
    for name, leaf in leaves.items():
        if leaf.dtype != changes[name].dtype:
            raise UserError(
                f"the update is {changes[name].dtype} and the parameter {leaf.dtype}. "
                "Convert one to the other's dtype.",
                name,
            )
    if not in_place:
        sums = {name: namespace(x).asarray(x + changes[name]) for name, x in leaves.items()}
        return trees.unflatten(params, sums)
    for name, leaf in leaves.items():
        leaf[...] += changes[name]
    return params


def norm_of(leaves: Leaves) -> Any:
    return np.sqrt(sum(np.sum(leaf * leaf) for leaf in leaves.values()))


def global_norm(tree: Tree) -> Any:
    """Return the L2 norm over all leaves, computed in float32 or wider.

    Args:
        tree: Nested dicts and lists of arrays.
    """
    leaves = trees.flatten(tree).items()
    return norm_of({name: x.astype(np.promote_types(x.dtype, np.float32)) for name, x in leaves})


def step_count(state: State) -> int:
    """Return the number of updates applied. Accumulated or skipped gradients do not count.

    Args:
        state: A transform's state.
    """
    fields = trees.flatten(state, SEPARATOR).items()
    counts = (n for path, n in fields if path.endswith(SEPARATOR + "count") and isinstance(n, int))
    return min(counts, default=0)


def save_state(state: State) -> dict[str, Array]:
    """Return a copy of a state as NumPy arrays by name, ready for safetensors or `np.savez`.

    Args:
        state: A transform's state.
    """
    return {path: to_host(value).copy() for path, value in trees.flatten(state, SEPARATOR).items()}


def restore_state(like: State, saved: Mapping[str, Array]) -> State:
    """Rebuild a state from the arrays of `save_state`.

    Args:
        like: A state from the same transform's `init`, whose structure the result gets.
        saved: The arrays by name. Their names, shapes and dtypes must match those of `like`.
    """
    return copied(matched_state(like, saved))


def matched_state(like: State, saved: Mapping[str, Array]) -> State:
    """`restore_state` without the copy: on the host, its arrays are the saved ones."""
    fields = trees.flatten(like, SEPARATOR)
    missing, foreign = [path for path in fields if path not in saved], set(saved) - set(fields)
    if missing or foreign:
        faults = [f"lacks '{path}'" for path in missing[:1]]
        faults += [f"has '{path}', which this optimizer has not" for path in sorted(foreign)[:1]]
        raise UserError(
            f"the saved state {' and '.join(faults)}. Restore it with the chain and the "
            "parameters that it was saved from."
        )
    restored = {}
    for path, fresh in fields.items():
        value = saved[path]
        if value.shape != np.shape(fresh):
            raise UserError(
                f"saved with shape {value.shape}, but {np.shape(fresh)} is needed.", path
            )
        if isinstance(fresh, int | float):
            restored[path] = type(fresh)(value)
        elif value.dtype != fresh.dtype:
            raise UserError(f"saved as {value.dtype}, but {fresh.dtype} is needed.", path)
        else:
            restored[path] = namespace(fresh).asarray(value)
    state: State = trees.unflatten(like, restored, SEPARATOR)
    return state
