"""Initializers: functions `(key, shape)` that return initial weights. Weights are [out, ...].

`std` and `bound` are keyword-only, since PyTorch's first argument is a mean or a lower bound.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from toolkit.backend import Array, Shape, random
from toolkit.settings import Finite, NonNegative, checked

__all__ = [
    "constant",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Initializer: TypeAlias = Callable[[int, Shape], Array]


@checked
def constant(value: Finite) -> Initializer:
    """Make an initializer that sets every element to one value.

    Args:
        value: The value.
    """
    return lambda key, shape: np.full(shape, value)


def zeros(key: int, shape: Shape) -> Array:
    """Return an array of zeros. This is an initializer itself: pass it without calling it.

    Args:
        key: The random key, which is not used.
        shape: The shape of the array.
    """
    return np.zeros(shape)


def ones(key: int, shape: Shape) -> Array:
    """Return an array of ones. This is an initializer itself: pass it without calling it.

    Args:
        key: The random key, which is not used.
        shape: The shape of the array.
    """
    return np.ones(shape)


@checked
def uniform(*, bound: NonNegative = 1.0) -> Initializer:
    """Make an initializer that draws from a uniform distribution around 0.

    Args:
        bound: The values lie between −bound and bound.
    """
    return lambda key, shape: bound * (2 * random.uniform(key, shape) - 1)


@checked
def normal(*, std: NonNegative = 1.0) -> Initializer:
    """Make an initializer that draws from a normal distribution with mean 0.

    Args:
        std: The standard deviation.
    """
    return lambda key, shape: std * random.normal(key, shape)


@checked
def truncated_normal(*, std: NonNegative = 1.0) -> Initializer:
    """Make an initializer like `normal`, which redraws the values beyond ±2·std.

    Args:
        std: The standard deviation before truncation.
    """

    def draw(key: int, shape: Shape) -> Array:
        values = random.normal(key, shape)
        while (far := abs(values) > 2).any():
            key = random.key(key, "again")
            values = np.where(far, random.normal(key, shape), values)
        return std * values

    return draw


def _fan_in(shape: Shape) -> int:
    return math.prod(shape[1:])


def _mean_fan(shape: Shape) -> float:
    """Average the fan-in and the fan-out.

    A kernel [out, ..., in] feeds each input to `out` units at each of its positions.
    """
    return (_fan_in(shape) + math.prod(shape[:-1])) / 2


def _scaled(unit: Initializer, gain: float, fan: Callable[[Shape], float]) -> Initializer:
    """Scale an initializer of variance 1 by gain/√fan."""
    return lambda key, shape: gain / math.sqrt(fan(shape)) * unit(key, shape)


def kaiming_normal(gain: float = math.sqrt(2)) -> Initializer:
    """Make a normal initializer with standard deviation gain/√fan-in. He et al. 2015.

    Args:
        gain: The scaling factor. The default, √2, suits ReLU.
    """
    return _scaled(normal(), gain, _fan_in)


def kaiming_uniform(gain: float = math.sqrt(2)) -> Initializer:
    """Make a uniform initializer with standard deviation gain/√fan-in. He et al. 2015.

    Args:
        gain: The scaling factor. The default, √2, suits ReLU.
    """
    return _scaled(uniform(bound=math.sqrt(3)), gain, _fan_in)


def lecun_normal() -> Initializer:
    """Make a normal initializer with standard deviation 1/√fan-in."""
    return kaiming_normal(1.0)


def xavier_normal(gain: float = 1.0) -> Initializer:
    """Make a normal initializer with standard deviation gain·√(2/(fan-in + fan-out)).

    Glorot and Bengio 2010.

    Args:
        gain: The scaling factor.
    """
    return _scaled(normal(), gain, _mean_fan)


def xavier_uniform(gain: float = 1.0) -> Initializer:
    """Make a uniform initializer with standard deviation gain·√(2/(fan-in + fan-out)).

    Glorot and Bengio 2010.

    Args:
        gain: The scaling factor.
    """
    return _scaled(uniform(bound=math.sqrt(3)), gain, _mean_fan)


def orthogonal(gain: float = 1.0) -> Initializer:
    """Make an initializer with orthonormal rows or columns, whichever are fewer.

    All axes after the first are flattened into the columns. Saxe et al. 2013.

    Args:
        gain: The scaling factor.
    """

    def draw(key: int, shape: Shape) -> Array:
        rows, columns = shape[0], _fan_in(shape)
        q, r = np.linalg.qr(random.normal(key, (max(rows, columns), min(rows, columns))))
        q = q * np.sign(np.diagonal(r))
        return gain * (q if rows >= columns else q.T).reshape(shape)

    return draw
