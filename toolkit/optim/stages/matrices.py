"""Rules that see a tensor as a matrix. What is not elementwise in them runs on whole arrays."""

import math
from functools import partial
from typing import Annotated

import numpy as np

from toolkit.backend import Array
from toolkit.backend.compiler.symbols import on_arrays_like
from toolkit.backend.elementwise import plus, reshaped, times
from toolkit.backend.products import product, rounds_factors
from toolkit.backend.recording import launching
from toolkit.errors import UserError
from toolkit.optim.context import shaped_like
from toolkit.optim.rules import Slots, stage
from toolkit.optim.stages.adaptive import average, first_moment
from toolkit.settings import Count, Fraction, NonNegative, Positive, Range

Iterations = Annotated[
    int, Range("a whole number from 1 to 1,000,000", lambda x: 1 <= x <= 10**6 and x % 1 == 0)
]

_OBLONG, _STEPS_AT_ONCE = 1.25, 3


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
    """Rescale as Adafactor: g/√v, where v averages g² with the decay rate `1 - t**-decay_rate`.

    A large matrix keeps only the means of v's rows and of its columns. Shazeer and Stern 2018.

    Args:
        factored: Whether large matrices keep only row and column means of v.
        decay_rate: The exponent in the decay rate of v.
        min_dim_size_to_factor: A tensor is factored if its two longest axes have at least this
            size.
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
    sample = tuple(np.broadcast_to(0.0, x) for x in shapes)
    given = (update, state.rows, state.columns)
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
    """Orthogonalise the momentum as Muon does, and scale it by √max(1, fan-out/fan-in).

    Jordan et al. 2024.

    Args:
        ns_steps: The number of Newton-Schulz iterations.
        beta: The decay rate of the momentum.
        eps: Added to the norm by which the matrix is first divided.
        nesterov: Whether to use Nesterov momentum.
        consistent_rms: If given, updates are scaled by this times √max(fan-in, fan-out) instead of
            √max(1, fan-out/fan-in) (Liu et al. 2025).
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
    orthogonalize = partial(_orthogonalize, axis=output_axis % update.ndim, steps=int(ns_steps))
    momentum = first_moment(update, state, beta, nesterov)
    scaled = momentum * (1 / (np.linalg.norm(momentum) + eps))
    return gain * on_arrays_like(shaped_like(update), orthogonalize, scaled)


@launching
def _orthogonalize(tensor: Array, axis: int, steps: int) -> Array:
    """Run the quintic Newton-Schulz iteration, x ← p(x·xᵀ)·x, on the smaller Gram matrix.

    If the other side is much longer, a few steps at a time are taken on the Gram matrix alone, and
    then applied to x at once. More of them, or bfloat16, would lose the small singular values.
    """
    is_last = axis == tensor.ndim - 1
    moved = tensor if is_last else np.moveaxis(tensor, axis, 0)
    x = reshaped(moved, (-1, moved.shape[-1]) if is_last else (len(moved), -1))
    is_tall, is_oblong = x.shape[0] > x.shape[1], max(x.shape) >= _OBLONG * min(x.shape)
    at_once = _STEPS_AT_ONCE if is_oblong and not rounds_factors(x.dtype) else 1
    for first in range(0, steps, at_once):
        gram = _symmetric_product(x.T, x) if is_tall else _symmetric_product(x, x.T)
        whole = factor = _quintic(gram)
        for _ in range(1, min(at_once, steps - first)):
            gram = _symmetric_product(_symmetric_product(factor, gram), factor)
            whole = _symmetric_product(factor := _quintic(gram), whole)
        x = product(x, whole) if is_tall else product(whole, x)
    return x.reshape(moved.shape) if is_last else np.moveaxis(x.reshape(moved.shape), 0, axis)


def _symmetric_product(a: Array, b: Array) -> Array:
    """Multiply matrices with a symmetric product, such as two polynomials of one Gram matrix."""
    return product(a, b, symmetric=True)


def _quintic(gram: Array) -> Array:
    """Compute p(G) = a + b·G + c·G², with the coefficients of Jordan et al."""
    return _shifted(_symmetric_product(_shifted(times(gram, 2.0315), -4.7750), gram), 3.4445)


def _shifted(square: Array, number: float) -> Array:
    """Add a number to the diagonal of a new, contiguous matrix."""
    diagonal = square.reshape(-1)[:: len(square) + 1]
    plus(diagonal, number, diagonal)
    return square
