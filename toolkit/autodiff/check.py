"""Complex-step derivatives, the reference that the tape's gradients are checked against.

Im f(x + ih)/h has no subtraction in it, so h can be tiny and the result is exact to rounding.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from toolkit.backend import Array

STEP = 1e-50
COSINE_TOLERANCE = 1e-7

_PINNING: ContextVar[Callable[[Array], Array] | None] = ContextVar("pinning", default=None)


class Agreement(NamedTuple):
    """How well a gradient matches its reference.

    `excess` is the worst error as a multiple of what is allowed, and `error` that error.
    """

    error: float
    excess: float
    cosine: float

    @property
    def holds(self) -> bool:
        return self.excess <= 1 and abs(self.cosine - 1) <= COSINE_TOLERANCE


def constant(value: Array) -> Array:
    """Return `value`, or inside `pinned`, the value that this call had in the first pass."""
    pin = _PINNING.get()
    return value if pin is None else pin(value)


@contextmanager
def pinned(constants: list[Array]) -> Iterator[None]:
    """Hold constants fixed for one pass: they come from the list in order, or are added to it.

    A finite difference would otherwise move the values whose gradient was stopped on purpose.
    """
    known = iter(constants.copy())

    def pin(value: Array) -> Array:
        if (first := next(known, None)) is None:
            constants.append(first := np.array(value))
        return first if first.shape == np.shape(value) else value

    token = _PINNING.set(pin)
    try:
        yield
    finally:
        _PINNING.reset(token)


def along(function: Callable[[], complex], x: Array, direction: Array) -> float:
    """Compute the derivative of `function` along `direction`. It reads the complex128 array `x`."""
    x.imag = STEP * direction
    try:
        return float(np.imag(function())) / STEP
    finally:
        x.imag = 0


def by_element(function: Callable[[], complex], x: Array) -> Array:
    """Compute the whole gradient of `function` for the complex128 array `x`, which it reads."""
    gradient, direction = np.empty(x.shape), np.zeros(x.shape)
    for place in np.ndindex(x.shape):
        direction[place] = 1
        gradient[place] = along(function, x, direction)
        direction[place] = 0
    return gradient


def compare(
    gradient: Array, reference: Array, atol: float, rtol: float, noise: float | None = None
) -> Agreement:
    """Measure how well a gradient matches a reference.

    Each element may be off by max(atol, rtol·|reference|).

    A gradient so short that errors of size `noise` (by default atol) could turn it has no direction
    to speak of, and its cosine is taken as 1.
    """
    gradient, reference = (np.asarray(each, np.float64).ravel() for each in (gradient, reference))
    errors = np.nan_to_num(abs(gradient - reference), nan=np.inf, posinf=np.inf)
    excess = errors / np.fmax(atol, rtol * np.nan_to_num(abs(reference)))
    worst = int(excess.argmax())
    if not np.isfinite(errors).all():
        return Agreement(np.inf, np.inf, np.nan)
    shortest = (atol if noise is None else noise) * np.sqrt(len(errors) / COSINE_TOLERANCE)
    lengths = np.linalg.norm(gradient), np.linalg.norm(reference)
    cosine = gradient @ reference / (np.prod(lengths) or np.inf) if max(lengths) > shortest else 1.0
    return Agreement(float(errors[worst]), float(excess[worst]), float(cosine))
