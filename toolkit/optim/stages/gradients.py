"""Rules that perturb the gradient, or compare an update with it."""

import numpy as np

from toolkit.backend import Array
from toolkit.optim.combinators import chain
from toolkit.optim.context import current_gradient, global_sum, gradient_at, random_normal
from toolkit.optim.rules import Slots, stage
from toolkit.optim.transform import Transform, select
from toolkit.settings import NonNegative, Positive


@stage
def add_noise(
    update: Array, param: Array, state: Slots, eta: NonNegative = 0.01, gamma: NonNegative = 0.55
) -> Array:
    """Add Gaussian noise of variance eta/t^gamma to update t. Neelakantan et al. 2015.

    Args:
        eta: The variance at the first update.
        gamma: The exponent with which the variance falls.
    """
    return update + np.sqrt(eta * state.count**-gamma) * random_normal(update)


@stage
def cautious(update: Array, param: Array, state: Slots, eps: Positive = 1e-3) -> Array:
    """Zero the update where its sign is not the gradient's, and divide by the fraction kept.

    Liang et al. 2024. Put it before the learning rate, which flips the sign.

    Args:
        eps: The lower bound of a tensor's fraction.
    """
    agrees = np.maximum(np.sign(update) * np.sign(current_gradient()), 0)
    return update * agrees * (1 / np.maximum(np.mean(agrees), eps))


@stage
def sharpness_aware(update: Array, param: Array, state: Slots, rho: NonNegative = 0.05) -> Array:
    """The stage behind `sam`."""
    norm = np.sqrt(global_sum(update * update))
    return gradient_at(param + select(norm == 0, 0.0, rho / norm) * update)


def sam(inner: Transform, rho: float = 0.05) -> Transform:
    """Sharpness-aware minimisation: give `inner` the gradient at p + rho·g/‖g‖.

    Foret et al. 2021. Its `update` needs `grad_fn`.

    Args:
        inner: The transform to wrap.
        rho: The radius of the perturbation, as a norm over all tensors.
    """
    return chain(sharpness_aware(rho), inner)
