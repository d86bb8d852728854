"""Rules that differ from Adam in their momentum. g is the incoming update, t its number."""

import numpy as np

from toolkit.backend import Array
from toolkit.optim.rules import Slots, stage
from toolkit.optim.stages.adaptive import average, debiased, first_moment
from toolkit.optim.transform import select
from toolkit.settings import Fraction, NonNegative


@stage
def scale_by_adan(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.98,
    b2: Fraction = 0.92,
    b3: Fraction = 0.99,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0.0,
) -> Array:
    """Rescale as Adan: (m̂ + (1 − b2)·d̂)/(√v̂ + eps), where d averages the change of g.

    Xie et al. 2022, in optax's form.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of d.
        b3: The decay rate of v, which averages (g + (1 − b2)·change)².
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
    """
    change = select(state.count == 1, 0.0, 1.0) * (update - state.previous)
    state.previous, ahead = update, update + (1 - b2) * change
    mu = first_moment(update, state, b1)
    state.change = average(state.change, change, b2)
    state.nu = average(state.nu, ahead * ahead, b3)
    numerator = mu + (1 - b2) * debiased(state.change, b2, state.count)
    return numerator / (np.sqrt(debiased(state.nu, b3, state.count) + eps_root) + eps)


@stage
def scale_by_adopt(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.9999,
    eps: NonNegative = 1e-6,
    *,
    nesterov: bool = False,
    use_clipping: bool = True,
) -> Array:
    """Return ADOPT's direction: the average of g/max(√v, eps), with v from the earlier updates.

    Taniguchi et al. 2024. The first update only initialises v, and is 0.

    Args:
        b1: The decay rate of the average.
        b2: The decay rate of the second moment v.
        eps: The lower bound of the denominator.
        nesterov: Whether to use Nesterov momentum.
        use_clipping: Whether to clip the quotient to ±(t − 1)^¼.
    """
    is_first = state.count == 1
    b1, b2 = select(is_first, 1.0, b1), select(is_first, 0.0, b2)
    scaled = update / np.maximum(np.sqrt(state.nu), eps)
    if use_clipping:
        limit = (state.count - 1) ** 0.25
        scaled = np.clip(scaled, -limit, limit)
    state.nu = average(state.nu, update * update, b2)
    state.mu = average(state.mu, scaled, b1)
    return average(state.mu, scaled, b1) if nesterov else state.mu


@stage
def scale_by_ademamix(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    b3: Fraction = 0.9999,
    alpha: NonNegative = 5.0,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0.0,
) -> Array:
    """Rescale as AdEMAMix: (m̂ + alpha·s)/(√v̂ + eps), where s is a slow average of g.

    Pagliardini et al. 2024.

    Args:
        b1: The decay rate of m, the fast average of the gradient.
        b2: The decay rate of the second moment v.
        b3: The decay rate of s. Like `alpha`, it is often a schedule.
        alpha: The weight of s.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
    """
    mu = first_moment(update, state, b1)
    state.slow = average(state.slow, update, b3)
    state.nu = average(state.nu, update * update, b2)
    nu = debiased(state.nu, b2, state.count)
    return (mu + alpha * state.slow) / (np.sqrt(nu + eps_root) + eps)


@stage
def scale_by_signum(update: Array, param: Array, state: Slots, beta: Fraction = 0.9) -> Array:
    """Return the sign of the gradient's moving average. Bernstein et al. 2018.

    Args:
        beta: The decay rate of the average.
    """
    state.mu = average(state.mu, update, beta)
    return np.sign(state.mu)
