"""Rules that see a tensor as a matrix. What is not elementwise in them runs on whole arrays."""

import math
from functools import partial
from typing import Annotated

import numpy as np

from toolkit.backend import Array
from toolkit.backend.compiler.symbols import on_arrays_like
from toolkit.backend.products import product
from toolkit.errors import UserError
from toolkit.optim.rules import Slots, stage
from toolkit.optim.stages.adaptive import average, first_moment
from toolkit.settings import Count, Fraction, NonNegative, Positive, Range

Iterations = Annotated[
    int, Range("a whole number from 1 to 1,000,000", lambda x: 1 <= x <= 10**6 and x % 1 == 0)
]


@stage
def scale_by_factored_rms(
    update: Array,
    param: Array,
    state: Slots,
    factored: bool = True,
    decay_rate: Positive = 0.8,
    *,
    min_dim_size_to_factor: Count = 128,
    epsilon: NonNegative = 1e-30,
) -> Array:
    """Rescale as Adafactor: g/√v, where v averages g² with the decay 1 − t^(−decay_rate).

    A large matrix keeps only the means of v's rows and of its columns. Shazeer and Stern 2018.

    Args:
        factored: Whether large matrices keep only rows and columns.
        decay_rate: The exponent in the decay of v.
        min_dim_size_to_factor: How long a tensor's two longest axes must be for it to be factored.
        epsilon: Added to g² before it is averaged.
    """
    decay = 1 - state.count**-decay_rate
    axes = sorted(range(update.ndim), key=lambda axis: update.shape[axis])[-2:]
    if not factored or len(axes) < 2 or update.shape[axes[0]] < min_dim_size_to_factor:
        state.nu = average(state.nu, update * update + epsilon, decay)
        return update / np.sqrt(state.nu)

    def scale(g: Array, rows: Array, columns: Array, decay: float, eps: float) -> tuple[Array, ...]:
        square = g * g + eps
        rows = average(rows, square.mean(axes[1], keepdims=True), decay)
        columns = average(columns, square.mean(axes[0], keepdims=True), decay)
        shares = rows / rows.mean(axes[0], keepdims=True)
        return g / np.sqrt(shares) / np.sqrt(columns), rows, columns

    shapes = ([1 if k == x else n for k, n in enumerate(update.shape)] for x in (None, *axes[::-1]))
    sample, given = (
        tuple(np.broadcast_to(0.0, x) for x in shapes),
        (update, state.rows, state.columns),
    )
    result, state.rows, state.columns = on_arrays_like(sample, scale, *given, decay, epsilon)
    return result


@stage
def scale_by_muon(
    update: Array,
    param: Array,
    state: Slots,
    *,
    ns_steps: Iterations = 5,
    beta: Fraction = 0.95,
    eps: NonNegative = 1e-8,
    nesterov: bool = True,
    consistent_rms: Positive | None = None,
    output_axis: int = -1,
) -> Array:
    """Make the momentum nearly orthogonal, and scale it by √max(1, fan-out/fan-in).

    Jordan et al. 2024.

    Args:
        ns_steps: The number of Newton-Schulz iterations.
        beta: The decay of the momentum.
        eps: Added to the norm by which the matrix is first divided.
        nesterov: Whether the momentum looks one step ahead.
        consistent_rms: If given, the scale is this times √max(fan-in, fan-out) instead (Liu et al.
            2025).
        output_axis: The axis of the fan-out. All others are flattened into the fan-in.
    """
    if update.ndim < 2:
        raise UserError(
            f"Muon works on matrices, and got a tensor of shape {update.shape}. "
            "Give vectors to another rule with a mask or a group, as the muon preset does."
        )
    if not -update.ndim <= output_axis < update.ndim:
        raise UserError(
            f"expected an axis of a tensor of shape {update.shape}, got {output_axis}.",
            "output_axis",
        )
    fan_out = update.shape[output_axis]
    fan_in = update.size // fan_out
    if consistent_rms is None:
        gain = math.sqrt(max(1, fan_out / fan_in))
    else:
        gain = consistent_rms * math.sqrt(max(fan_in, fan_out))
    orthogonalize = partial(_orthogonalize, axis=output_axis, steps=int(ns_steps))
    momentum, sample = (
        first_moment(update, state, beta, nesterov),
        np.broadcast_to(0.0, update.shape),
    )
    return gain * on_arrays_like(sample, orthogonalize, momentum, eps)


def _orthogonalize(tensor: Array, eps: float, axis: int, steps: int) -> Array:
    """Run the quintic Newton-Schulz iteration, on the side with the smaller Gram matrix."""
    moved = np.moveaxis(tensor, axis, 0)
    x = moved.reshape(len(moved), -1)
    tall = x.shape[0] > x.shape[1]
    x = (x.T if tall else x) / (np.linalg.norm(x) + eps)
    for _ in range(steps):
        gram = product(x, x.T)
        x = 3.4445 * x + product(-4.7750 * gram + 2.0315 * product(gram, gram), x)
    return np.moveaxis((x.T if tall else x).reshape(moved.shape), 0, axis)
