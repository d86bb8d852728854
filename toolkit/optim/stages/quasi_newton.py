"""The direction of L-BFGS. Shapes: M remembered pairs, P parameters in all."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np

from toolkit.backend import Array
from toolkit.optim.context import RuleCall, jointly, on_all_arrays
from toolkit.optim.rules import Slots, stage, zeros_slot
from toolkit.optim.transform import select
from toolkit.settings import Range

MemorySize = Annotated[
    int, Range("a whole number from 1 to 1,000", lambda x: 1 <= x <= 1000 and x % 1 == 0)
]


@stage
def scale_by_lbfgs(
    update: Array,
    param: Array,
    state: Slots,
    memory_size: MemorySize = 10,
    scale_init_precond: bool = True,
) -> Array:
    """Multiply the update by the L-BFGS estimate of the inverse Hessian.

    Liu and Nocedal 1989. It takes all tensors as one vector, and is meant for a fixed batch.

    Args:
        memory_size: The number of past differences of parameters (s) and gradients (y) that are
            kept.
        scale_init_precond: Whether the estimate starts from sᵀy/yᵀy of the latest pair, and at
            the first update from min(1, 1/‖g‖). Otherwise it starts from 1.
    """
    is_first, shape = state.count == 1, (int(memory_size), update.size)
    step = select(is_first, 0.0, 1.0) * (param - state.param)
    change = select(is_first, 0.0, 1.0) * (update - state.gradient)
    state.param, state.gradient = param, update
    memory = (zeros_slot(state, name, shape, update) for name in ("steps", "changes"))
    question = (is_first, scale_init_precond), (update, *memory, step, change)
    direction, state.steps, state.changes = jointly(_directions, question)
    return direction


def _directions(questions: dict[str, Any], call: RuleCall) -> dict[str, tuple[Array, ...]]:
    """Each tensor's direction and its new memory."""
    options, _ = next(iter(questions.values()))
    tensors = [arrays for _, arrays in questions.values()]
    given = [x for arrays in tensors for x in arrays]
    likes = [x for arrays in tensors for x in arrays[:3]]
    found = on_all_arrays(partial(_on_vectors, len(tensors[0])), [*options, *given], likes)
    return {leaf: tuple(found[3 * k : 3 * k + 3]) for k, leaf in enumerate(questions)}


def _on_vectors(stride: int, is_first: Any, scales: bool, *arrays: Array) -> tuple[Array, ...]:
    """Join the tensors, remember the latest change, find the direction, and split all again."""
    gradients, steps, changes, step, change = (arrays[k::stride] for k in range(stride))

    def joined(tensors: tuple[Array, ...]) -> Array:
        return np.concatenate([x.reshape(1, -1) for x in tensors], axis=1)

    s = np.concatenate([np.concatenate(steps, axis=1)[1:], joined(step)])
    y = np.concatenate([np.concatenate(changes, axis=1)[1:], joined(change)])
    gradient, scale = joined(gradients)[0], 1.0
    if scales:
        square = (y[-1] * y[-1]).sum()
        curved = np.where(square > 0, (s[-1] * y[-1]).sum() / square, 1)
        scale = select(is_first, np.minimum(1, 1 / np.linalg.norm(gradient)), curved)
    direction, results, start = _two_loops(gradient, s, y, scale), [], 0
    for shape in (x.shape for x in gradients):
        own = slice(start, start := start + math.prod(shape))
        results += [direction[own].reshape(shape), s[:, own], y[:, own]]
    return tuple(results)


def _two_loops(gradient: Array, s: Array, y: Array, scale: Any) -> Array:
    """The two-loop recursion on the steps s and the changes y [M, P], with the oldest first."""
    curvatures = (s * y).sum(axis=1)
    weights, q, alphas = np.where(curvatures == 0, 0, 1 / curvatures), gradient, {}
    for k in reversed(range(len(s))):
        alphas[k] = weights[k] * (s[k] * q).sum()
        q = q - alphas[k] * y[k]
    q = scale * q
    for k in range(len(s)):
        q = q + (alphas[k] - weights[k] * (y[k] * q).sum()) * s[k]
    return q
