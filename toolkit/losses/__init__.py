"""Losses, with PyTorch's values and gradients. Classes are the last axis.

In shapes, N is the batch size, and C the number of classes.
"""

from toolkit.losses import gpu as gpu
from toolkit.losses.alignment import ctc
from toolkit.losses.categorical import cross_entropy, nll
from toolkit.losses.links import predicts
from toolkit.losses.pointwise import bce, focal, hinge, huber, kl_div, l1, mae, mse
from toolkit.losses.statistical import gaussian_nll, poisson, quantile, tweedie
from toolkit.losses.sums import weighted_sum

__all__ = [
    "bce",
    "cross_entropy",
    "ctc",
    "focal",
    "gaussian_nll",
    "hinge",
    "huber",
    "kl_div",
    "l1",
    "mae",
    "mse",
    "nll",
    "poisson",
    "predicts",
    "quantile",
    "tweedie",
    "weighted_sum",
]
