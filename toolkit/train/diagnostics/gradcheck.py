"""Checking the gradient of a model and its loss, as training computes it, by complex step."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff import check
from toolkit.autodiff.check import Agreement
from toolkit.backend import Array, Backend, FlatBuffer, random, to_host
from toolkit.backend.arrays import on_device_of
from toolkit.data.batches import Batches
from toolkit.nn import Module
from toolkit.nn.module import Statistic, members
from toolkit.train.step import GradientStep

TOLERANCES = {"float64": (1e-10, 5e-10), "float32": (5e-3, 5e-3)}
"""The absolute and the relative tolerance of each precision."""

_DIRECTIONS, _FLOAT32_ATTEMPTS = 4, 3
_NUDGES, _NUDGE_TOLERANCE = (1e-5, 1e-6, 1e-7), 1e-4
_ASIDE = 1e-3
_FLOAT32_ROUNDING = 1e-4


class Finding(NamedTuple):
    """The outcome of a check: the agreement of each parameter, and of all as one vector."""

    parameters: dict[str, Agreement]
    whole: Agreement

    @property
    def holds(self) -> bool:
        return self.whole.holds and all(each.holds for each in self.parameters.values())


@dataclass
class GradientCheck:
    """A check on one batch, in training mode, at the model's present weights. It changes nothing.

    Without `by_element`, each parameter is moved along a few random directions.
    """

    training: GradientStep
    inputs: Array
    targets: Array
    step: int
    by_element: bool = False

    def __post_init__(self) -> None:
        self._model = self.training.model
        # Also for a run on a GPU, the reference is worked out on the host.
        self.inputs, self.targets = to_host(self.inputs), to_host(self.targets)
        with _held_as(self._model, np.complex128) as weights, Backend(fused=False).active():
            loss = self._loss(weights)
            self._reference = {
                name: check.by_element(loss, x)
                if self.by_element
                else np.array([check.along(loss, x, each) for each in self._directions(name, x)])
                for name, x in weights.views.items()
            }

    def against(self, backend: Backend) -> Finding:
        """Compare the tape's gradient, in the backend's precision and through its kernels."""
        with _held_as(self._model, backend.dtype, backend.xp) as weights, backend.active():
            whole = {name: to_host(x) for name, x in self._gradient(weights).views.items()}
        found = {
            name: x if self.by_element else [np.vdot(each, x) for each in self._directions(name, x)]
            for name, x in whole.items()
        }
        atol, rtol = TOLERANCES[backend.dtype.name]
        ours, theirs = (
            np.concatenate([np.ravel(x) for x in each.values()])
            for each in (found, self._reference)
        )
        # Gradients are often smaller than float32's tolerance, so there the direction of the whole
        # decides. One parameter's may be all rounding, as for a bias ahead of a batch norm.
        each = {k: check.compare(x, self._reference[k], atol, rtol) for k, x in found.items()}
        return Finding(each, check.compare(ours, theirs, atol, rtol, TOLERANCES["float64"][0]))

    def central_difference(self) -> tuple[float, bool]:
        """The relative error along one direction, and whether it is small.

        It is loose, but needs no analytic code. The best of three step sizes counts, since a long
        step may cross the kink of a ReLU. Weights that start at 0 may sit right on a kink, so a
        failure only counts if it repeats at slightly perturbed weights.
        """
        with _held_as(self._model, np.float64) as weights, Backend(fused=False).active():
            start = weights.flat.copy()
            error = self._difference(weights, start)
            if error > _NUDGE_TOLERANCE:
                aside = _ASIDE * random.normal(random.key(self.step, "aside"), start.shape)
                error = min(error, self._difference(weights, start + aside))
        return error, error <= _NUDGE_TOLERANCE

    def _difference(self, weights: FlatBuffer, start: Array) -> float:
        weights.flat[...] = start
        constants: list[Array] = []
        with check.pinned(constants):
            gradient = self._gradient(weights).flat
        direction = random.normal(random.key(self.step, "nudge"), start.shape)
        direction = direction / math.sqrt(start.size) + gradient / (np.linalg.norm(gradient) or 1)
        slope, loss, errors = float(gradient @ direction), self._loss(weights), []
        for nudge in _NUDGES:
            ends = []
            for sign in (1, -1):
                weights.flat[...] = start + sign * nudge * direction
                with check.pinned(constants):
                    ends.append(loss().real)
            errors.append(abs((ends[0] - ends[1]) / (2 * nudge) - slope) / max(abs(slope), 1e-4))
        return min(errors)

    def _directions(self, name: str, like: Array) -> Iterator[Array]:
        keys = (random.key(self.step, f"direction/{name}", number) for number in range(_DIRECTIONS))
        return (random.normal(key, like.shape) for key in keys)

    def _step(self, weights: FlatBuffer) -> tuple[GradientStep, list[Array]]:
        own = self.training
        real = weights.flat.real.dtype
        batch = [
            on_device_of(weights.flat, x, real if x.dtype.kind == "f" else None)
            for x in (self.inputs, self.targets)
        ]
        return GradientStep(own.model, own.terms, weights.zeros_like(), own.seed, own.parts), batch

    def _loss(self, weights: FlatBuffer) -> Callable[[], complex]:
        step, (inputs, targets) = self._step(weights)
        inputs = inputs.astype(weights.flat.dtype) if inputs.dtype.kind == "f" else inputs
        return lambda: step(inputs, targets, self.step, backward=False).value

    def _gradient(self, weights: FlatBuffer) -> FlatBuffer:
        step, (inputs, targets) = self._step(weights)
        step(inputs, targets, self.step)
        return step.grads


def check_on_batches(
    training: GradientStep, batches: Batches, step: int, examples: int, backend: Backend
) -> Finding:
    """Check the gradient along random directions, on the first examples of this step's batch.

    In float32 a value within rounding of a ReLU's kink may fall on its other side, so there a
    failure must repeat on the next batches. Once a batch is fitted, its gradient is so small that
    rounding changes its direction. If the errors are that small and the check passes in float64,
    the cosine from float64 is used.
    """
    for attempt in range(_FLOAT32_ATTEMPTS if backend.dtype == np.float32 else 1):
        inputs, targets = (each[:examples] for each in batches.at(step + attempt))
        checker = GradientCheck(training, inputs, targets, step + attempt)
        finding = checker.against(backend)
        if finding.holds:
            return finding
    if backend.dtype == np.float32 and finding.whole.error <= _FLOAT32_ROUNDING:
        exact = checker.against(Backend(dtype="float64", fused=False))
        if exact.holds:
            return finding._replace(whole=finding.whole._replace(cosine=exact.whole.cosine))
    return finding


@contextmanager
def _held_as(model: Module, dtype: Any, xp: Any = np) -> Iterator[FlatBuffer]:
    """Give the model copies of its arrays in another precision, for a while."""
    parameters = dict(model.named_parameters())
    holders: list[Any] = [*parameters.values(), *(each for _, each in members(model, Statistic))]
    originals = [each.data for each in holders]
    copies = FlatBuffer({name: each.shape for name, each in parameters.items()}, dtype, xp)
    copies.assign({name: to_host(each.data) for name, each in parameters.items()})
    try:
        for holder in holders[len(parameters) :]:
            holder.data = on_device_of(copies.flat, holder.data).astype(copies.flat.real.dtype)
        for name, parameter in parameters.items():
            parameter.data = copies.views[name]
        yield copies
    finally:
        for holder, data in zip(holders, originals, strict=True):
            holder.data = data
