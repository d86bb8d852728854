"""Rules that find the length of a step themselves, from sums over all tensors."""

from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.optim.combinators import require_transform
from toolkit.optim.context import global_sum, loss_value
from toolkit.optim.rules import Slots, Stage, stage
from toolkit.optim.stages.adaptive import average
from toolkit.optim.stages.basic import identity
from toolkit.optim.transform import Leaves, Params, State, Transform, cast, select
from toolkit.schedules import Schedule
from toolkit.settings import Finite, Fraction, NonNegative, Positive, checked

_NO_GRADIENT = float(np.finfo(float).eps)


@stage
def scale_by_polyak(
    update: Array,
    param: Array,
    state: Slots,
    f_min: Finite = 0.0,
    max_learning_rate: Positive = 1.0,
    eps: NonNegative = 0.0,
    *,
    nonnegative: bool = False,
) -> Array:
    """Scale by Polyak's step size, `min((loss - f_min) / (‖u‖² + eps), max_learning_rate)`.

    Loizou et al. 2021. The norm is over all tensors. Its `update` needs `value`, the loss.

    Args:
        f_min: A lower bound of the loss.
        max_learning_rate: The maximum step size.
        eps: Added to the denominator.
        nonnegative: Whether a loss below `f_min` makes no step, as in optax's variant `sps+`.
    """
    gap, square = loss_value() - f_min, global_sum(update * update) + eps
    size = np.minimum((np.maximum(gap, 0) if nonnegative else gap) / square, max_learning_rate)
    return select(square <= _NO_GRADIENT, 0.0, size) * update


def _estimate(
    update: Array,
    param: Array,
    state: Slots,
    *,
    rate: float,
    b1: float,
    b2: float,
    b3: float | None,
    eps: float,
    first: float,
    gain: float,
    is_guarded: bool,
) -> Array:
    """Give Adam's direction, and leave in `state.size` what it is to be multiplied by."""
    d, start = state.initial("d", first), state.initial("start", param)
    b3 = np.sqrt(b2) if b3 is None else b3
    state.size = d * np.sqrt(1 - b2**state.count) / (1 - b1**state.count)
    scaled, step = d * update, rate * state.size
    state.mu = average(state.mu, scaled, b1)
    state.nu = average(state.nu, scaled * scaled, b2)
    state.path = b3 * state.path + (d if is_guarded else step) / first * scaled
    state.progress = b3 * state.progress + d / first * step * global_sum(update * (start - param))
    length = global_sum(abs(state.path))
    state.d = np.maximum(d, select(length == 0, 0.0, gain * state.progress / length))
    return state.mu / (np.sqrt(state.nu) + state.d * eps)


class _Prodigy(Transform):
    """The transform behind `scale_by_prodigy`."""

    name = "prodigy"

    def __init__(self, estimate: Stage, decay: Transform) -> None:
        require_transform(decay)
        self.parts = {"estimate": estimate, "decay": decay}

    def start(self, params: Params) -> State:
        return {key: part.start(params) for key, part in self.parts.items()}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        new = {}
        for key, part in self.parts.items():
            updates, new[key] = part.apply(updates, state[key], params)
        sizes = new["estimate"].get("size", {})
        return updates | {x: cast(size * updates[x], updates[x]) for x, size in sizes.items()}, new

    def report(self, state: State) -> dict[str, Any]:
        estimates = [*state["estimate"].get("d", {}).values()]
        return super().report(state) | ({"prodigy.d": estimates[0]} if estimates else {})


@checked
def scale_by_prodigy(
    learning_rate: NonNegative | Schedule = 1.0,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    b3: Fraction | None = None,
    eps: NonNegative = 1e-8,
    estim_lr0: Positive = 1e-6,
    estim_lr_coef: Positive = 1.0,
    *,
    safeguard_warmup: bool = False,
    weight_decay_stage: Transform | None = None,
) -> Transform:
    """Rescale as Prodigy: Adam, times a growing estimate d of the distance to the solution.

    Mishchenko and Defazio 2023. `scale_by_learning_rate` must follow it in the chain. d is reported
    as `prodigy.d`.

    Args:
        learning_rate: The learning rate or schedule that follows, usually 1.
        b1: The decay rate of the average of the gradient.
        b2: The decay rate of the second moment.
        b3: The decay rate of the sums that d is estimated from. None means √b2.
        eps: Added to the denominator, times d.
        estim_lr0: The initial value of d.
        estim_lr_coef: A multiplier of the estimate.
        safeguard_warmup: Whether the learning rate is left out of the estimate's denominator, so
            that a warm-up does not inflate d.
        weight_decay_stage: A transform such as `add_decayed_weights(0.1)`, or None. It is applied
            before the update is multiplied by d.
    """
    settings = {"rate": learning_rate, "b1": b1, "b2": b2, "b3": b3, "eps": eps}
    settings |= {"first": estim_lr0, "gain": estim_lr_coef, "is_guarded": safeguard_warmup}
    return _Prodigy(Stage(_estimate, settings), weight_decay_stage or identity())
