"""Activations. Each is a few lines of maths, from which its fused kernels are printed too."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from toolkit.autodiff import OPS, Differentiated, Operand, fused, op
from toolkit.backend import Array
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.activations import activation_jobs
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous
from toolkit.errors import UserError, suggest

ActivationName: TypeAlias = Literal[
    "identity", "relu", "leaky_relu", "gelu", "silu", "tanh", "sigmoid"
]

_RUN = 512


class Activation(NamedTuple):
    """An activation as two formulas: `y = value(z)` and `dz = gradient(dy, z, y)`.

    Both work on arrays of either library, and on symbols.
    """

    value: Callable[[Array], Array]
    gradient: Callable[[Array, Array, Array], Array]


def logistic(z: Array) -> Array:
    """Compute 1 / (1 + e^−z), without overflow."""
    negative = z.real < 0
    small = np.exp(np.where(negative, z, -z))
    return np.where(negative, small, 1) / (1 + small)


# 1 + tanh(u) is 2·logistic(2u), which does not cancel in the negative tail.
_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _gelu_gate(z: Array) -> Array:
    return logistic(_GELU_SCALE * z * (1 + _GELU_CUBIC * z * z))


def _gelu_gradient(dy: Array, z: Array, y: Array) -> Array:
    gate = _gelu_gate(z)
    return dy * gate * (1 + z * (1 - gate) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * z * z))


def _silu_gradient(dy: Array, z: Array, y: Array) -> Array:
    gate = logistic(z)
    return dy * gate * (1 + z * (1 - gate))


@functools.cache
def _leaky(slope: float) -> Activation:
    """Make the leaky ReLU of one slope. It is cached, since kernels are looked up by it."""
    return Activation(
        lambda z: np.where(z.real > 0, z, slope * z),
        # With a positive slope the result has the input's sign, so the input need not be kept.
        lambda dy, z, y: np.where((y if slope > 0 else z).real > 0, dy, slope * dy),
    )


ACTIVATIONS = {
    "identity": Activation(lambda z: z, lambda dy, z, y: dy),
    # Asking for z <= 0, and not for z > 0, lets a NaN through.
    "relu": Activation(
        lambda z: np.where(z.real <= 0, 0, z), lambda dy, z, y: np.where(y.real <= 0, 0, dy)
    ),
    "leaky_relu": _leaky(0.01),
    "gelu": Activation(lambda z: z * _gelu_gate(z), _gelu_gradient),
    "silu": Activation(lambda z: z * logistic(z), _silu_gradient),
    "tanh": Activation(np.tanh, lambda dy, z, y: dy * (1 - y * y)),
    "sigmoid": Activation(logistic, lambda dy, z, y: dy * y * (1 - y)),
}


def activation_named(name: str) -> Activation:
    """Look an activation up by its name."""
    if name not in ACTIVATIONS:
        raise UserError(f"there is no '{name}'. {suggest(name, ACTIVATIONS)}", "activation")
    return ACTIVATIONS[name]


@has_cuda_kernel
def bias_and_activate(z: Array, bias: Array | None, activation: Activation) -> Differentiated:
    """Apply an activation to z + bias. The closure gives the gradients of z and the bias."""
    z = z if bias is None else z + bias
    y = activation.value(z)

    def backward(dy: Array) -> tuple[Array, Any]:
        dz = activation.gradient(dy, z, y)
        return dz, lambda out: dz.reshape(-1, dz.shape[-1]).sum(axis=0)

    return y, backward


@op
def activate(x: Operand, activation: Activation) -> Differentiated:
    """Apply an activation to each element."""
    return bias_and_activate(x, None, activation)


@fused(activate, launches=True)
def _activate_fused(x: Array, activation: Activation) -> Differentiated:
    """Apply an activation with the kernels of a dense layer, and a bias of zeros."""
    dtype, z, parts = x.dtype, contiguous(x).ravel(), parts_for(x.size)
    jobs = activation_jobs(*activation, dtype)
    zeros = no_bias(_RUN, dtype)
    y = aligned_empty(z.shape, dtype)
    jobs.forward(parts, z, zeros, y)
    saved, shape = y if jobs.saves_output else z, x.shape

    def backward(dy: Array) -> tuple[Array]:
        dx, unused = aligned_empty(y.shape, dtype), aligned_empty((parts * _RUN,), dtype)
        jobs.backward(parts, contiguous(dy, dtype).ravel(), saved, zeros, dx, unused, False)
        return (dx.reshape(shape),)

    return y.reshape(shape), backward


@functools.lru_cache(maxsize=256)
def no_bias(length: int, dtype: Any) -> Array:
    """Give zeros for a job that takes a bias. Nothing may write to them."""
    return np.zeros(length, dtype)


def relu(x: Operand) -> Operand:
    """Apply max(x, 0) to each element of x, of any shape. The gradient at 0 is 0."""
    return activate(x, ACTIVATIONS["relu"])


def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Operand:
    """Apply the leaky ReLU: x where x > 0, and `negative_slope * x` elsewhere.

    Args:
        x: The input, of any shape.
        negative_slope: The slope for negative inputs.
    """
    return activate(x, _leaky(float(negative_slope)))


def gelu(x: Operand) -> Operand:
    """Apply GELU to each element of x, of any shape.

    This is the tanh approximation: x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2.
    """
    return activate(x, ACTIVATIONS["gelu"])


def silu(x: Operand) -> Operand:
    """Apply x·sigmoid(x) to each element of x, of any shape."""
    return activate(x, ACTIVATIONS["silu"])


def tanh(x: Operand) -> Operand:
    """Apply the hyperbolic tangent to each element of x, of any shape."""
    return activate(x, ACTIVATIONS["tanh"])


def sigmoid(x: Operand) -> Operand:
    """Apply 1 / (1 + e^−x) to each element of x, of any shape."""
    return activate(x, ACTIVATIONS["sigmoid"])


def soft_cap(x: Operand, cap: float = 30.0) -> Operand:
    """Apply `cap * tanh(x / cap)`, which is close to x near 0, and stays within ±cap.

    Args:
        x: The input, of any shape.
        cap: The bound, above 0.
    """
    if not 0 < cap < math.inf:
        raise UserError(f"expected a number above 0, got {cap}.", "cap")
    return activate(x, _capped(float(cap)))


@functools.cache
def _capped(cap: float) -> Activation:
    """Make the soft cap at one bound. It is cached, since kernels are looked up by it."""
    return Activation(
        lambda z: cap * np.tanh(z / cap), lambda dy, z, y: dy * (1 - (y / cap) * (y / cap))
    )


OPS.update(tanh=tanh)
