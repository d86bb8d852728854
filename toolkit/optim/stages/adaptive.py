"""Rules that scale each element by its own history. g is the incoming update, t its number."""

from typing import Annotated, Any

import numpy as np

from toolkit.backend import Array
from toolkit.optim.rules import Slots, stage
from toolkit.optim.transform import select
from toolkit.settings import Fraction, NonNegative, Range, Share


def average(old: Array, new: Array, decay: float) -> Array:
    """Advance an exponential moving average by one value."""
    return decay * old + (1 - decay) * new


def debiased(moment: Array, decay: float, count: Any) -> Array:
    """Correct a moving average that started at 0 for that bias, after `count` updates."""
    # The reciprocal is one number, whereas a division would be done for each element.
    return moment * (1 / (1 - decay**count))


def first_moment(update: Array, state: Slots, decay: float, nesterov: bool = False) -> Array:
    """Advance `state.mu`, and return it free of bias; `nesterov` looks ahead (Dozat 2016)."""
    state.mu = average(state.mu, update, decay)
    if not nesterov:
        return debiased(state.mu, decay, state.count)
    ahead = debiased(state.mu, decay, state.count + 1)
    return average(ahead, debiased(update, decay, state.count), decay)


@stage
def scale_by_adam(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0.0,
    *,
    nesterov: bool = False,
) -> Array:
    """Rescale as Adam: m̂/(√v̂ + eps), where m averages g and v averages g².

    Kingma and Ba 2014.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        nesterov: Whether to use Nesterov momentum.
    """
    mu = first_moment(update, state, b1, nesterov)
    state.nu = average(state.nu, update * update, b2)
    return mu / (np.sqrt(debiased(state.nu, b2, state.count) + eps_root) + eps)


@stage
def scale_by_amsgrad(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0.0,
) -> Array:
    """Rescale as Adam, with the largest v̂ so far.

    Reddi et al. 2018; PyTorch takes the largest v instead.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
    """
    mu = first_moment(update, state, b1)
    state.nu = average(state.nu, update * update, b2)
    state.nu_max = np.maximum(state.nu_max, debiased(state.nu, b2, state.count))
    return mu / (np.sqrt(state.nu_max + eps_root) + eps)


@stage
def scale_by_belief(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: NonNegative = 1e-16,
    eps_root: NonNegative = 1e-16,
    *,
    nesterov: bool = False,
) -> Array:
    """Rescale as Adam, where v averages (g − m)². Zhuang et al. 2020.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v at each update.
        nesterov: Whether to use Nesterov momentum.
    """
    mu = first_moment(update, state, b1, nesterov)
    surprise = update - state.mu
    state.nu = average(state.nu, surprise * surprise, b2) + eps_root
    return mu / (np.sqrt(debiased(state.nu, b2, state.count)) + eps)


@stage
def scale_by_yogi(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: NonNegative = 1e-3,
    eps_root: NonNegative = 0.0,
    initial_accumulator_value: NonNegative = 1e-6,
) -> Array:
    """Rescale as Adam, where v moves by (1 − b2)·g² toward g². Zaheer et al. 2018.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        initial_accumulator_value: The initial value of the accumulator of g².
    """
    mu, square = first_moment(update, state, b1), update * update
    nu = state.initial("nu", initial_accumulator_value)
    state.nu = nu - (1 - b2) * np.sign(nu - square) * square
    return mu / (np.sqrt(debiased(state.nu, b2, state.count) + eps_root) + eps)


@stage
def scale_by_radam(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0.0,
    threshold: Annotated[float, Range("a number of at least 4", lambda x: x >= 4)] = 5.0,
    *,
    nesterov: bool = False,
) -> Array:
    """Rescale as RAdam: m̂ alone until the variance is tractable, then Adam with a rectifier.

    Liu et al. 2019.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        threshold: The threshold for variance tractability, at least 4. Below it, v is not used.
        nesterov: Whether to use Nesterov momentum.
    """
    mu = first_moment(update, state, b1, nesterov)
    state.nu = average(state.nu, update * update, b2)
    limit, faded = 2 / (1 - b2) - 1, b2**state.count
    samples = limit - 2 * state.count * faded / (1 - faded)
    ready = samples >= threshold
    squared = np.divide((samples - 4) * (samples - 2) * limit, (limit - 4) * (limit - 2) * samples)
    adapted = mu / (np.sqrt(debiased(state.nu, b2, state.count) + eps_root) + eps)
    return select(ready, select(ready, np.sqrt(squared), 0.0) * adapted, mu)


@stage
def scale_by_rms(
    update: Array,
    param: Array,
    state: Slots,
    decay: Fraction = 0.9,
    eps: NonNegative = 1e-8,
    *,
    centered: bool = False,
    bias_correction: bool = False,
) -> Array:
    """Rescale as RMSprop: g/(√v + eps), where v averages g².

    Tieleman and Hinton 2012. eps is outside the square root, as in PyTorch.

    Args:
        decay: The decay rate of the averages.
        eps: Added to the denominator, outside the square root.
        centered: Whether to subtract the squared mean of g from v, which makes it a variance.
        bias_correction: Whether to apply Adam's bias correction to the averages.
    """
    state.nu = average(state.nu, update * update, decay)
    nu = debiased(state.nu, decay, state.count) if bias_correction else state.nu
    if centered:
        state.mu = average(state.mu, update, decay)
        mu = debiased(state.mu, decay, state.count) if bias_correction else state.mu
        # Rounding can take the variance of a steady gradient below 0.
        nu = np.maximum(nu - mu * mu, 0)
    return update / (np.sqrt(nu) + eps)


@stage
def scale_by_rss(
    update: Array,
    param: Array,
    state: Slots,
    initial_accumulator_value: NonNegative = 0.0,
    eps: NonNegative = 1e-8,
) -> Array:
    """Rescale as Adagrad: g/(√Σg² + eps). Duchi et al. 2011, with PyTorch's defaults.

    Args:
        initial_accumulator_value: The initial value of the accumulator of g².
        eps: Added to the denominator, outside the square root.
    """
    state.total = state.initial("total", initial_accumulator_value) + update * update
    return update / (np.sqrt(state.total) + eps)


@stage
def scale_by_adadelta(
    update: Array, param: Array, state: Slots, rho: Share = 0.9, eps: NonNegative = 1e-6
) -> Array:
    """Rescale as Adadelta: g·√(x + eps)/√(v + eps). Zeiler 2012.

    v averages g², and x the squared results.

    Args:
        rho: The decay rate of both averages.
        eps: Added inside both square roots.
    """
    state.nu = average(state.nu, update * update, rho)
    result = np.sqrt(state.moved + eps) / np.sqrt(state.nu + eps) * update
    state.moved = average(state.moved, result * result, rho)
    return result


@stage
def scale_by_lion(
    update: Array, param: Array, state: Slots, b1: Fraction = 0.9, b2: Fraction = 0.99
) -> Array:
    """Return Lion's direction, sign(b1·m + (1 − b1)·g). Chen et al. 2023.

    Args:
        b1: The weight of m in the direction.
        b2: The decay rate of m, the moving average of the gradient.
    """
    direction = np.sign(average(state.mu, update, b1))
    state.mu = average(state.mu, update, b2)
    return direction
