"""Shampoo and SOAP, which precondition each axis of a tensor by the Gram matrix of its gradients.

An axis that is longer than `max_precondition_dim` is left as it is.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from toolkit.backend import Array, namespace
from toolkit.backend.compiler.symbols import on_arrays_like
from toolkit.backend.elementwise import reshaped
from toolkit.backend.products import product
from toolkit.backend.recording import launching
from toolkit.backend.threads import current_mailbox
from toolkit.optim.context import shaped_like, when
from toolkit.optim.rules import Slots, stage, zeros_slot
from toolkit.optim.stages.adaptive import average, debiased, first_moment
from toolkit.optim.transform import select
from toolkit.settings import Count, Fraction, NonNegative, Positive, Share

_WORTH_A_THREAD = 256


@stage
def scale_by_shampoo(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    *,
    shampoo_beta: Share = 1.0,
    matrix_eps: Positive = 1e-6,
    precondition_frequency: Count = 10,
    max_precondition_dim: Count = 2048,
) -> Array:
    """Return Shampoo's direction L^−¼·m̂·R^−¼, with the norm that Adam's update has.

    L sums g·gᵀ and R sums gᵀ·g. With k preconditioned axes the power is −1/2k. Gupta et al. 2018,
    with the grafting of Agarwal et al. 2020.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of Adam's second moment.
        eps: Added to Adam's denominator.
        shampoo_beta: The decay rate of L and R. At 1 they are plain sums.
        matrix_eps: The fraction of the largest eigenvalue that is added to every eigenvalue.
        precondition_frequency: The number of updates between two eigendecompositions.
        max_precondition_dim: Axes that are longer than this are not preconditioned.
    """
    mu = first_moment(update, state, b1)
    state.nu = average(state.nu, update * update, b2)
    adam = mu / (np.sqrt(debiased(state.nu, b2, state.count)) + eps)
    if not (axes := _short_axes(update, max_precondition_dim)):
        return adam
    pairs = zip(_squares(state, "gram", update, axes), _grams(update, axes), strict=True)
    grams = _keep(state, "gram", axes, [shampoo_beta * old + new for old, new in pairs])
    is_due = (state.count - 1) % precondition_frequency == 0
    old = _squares(state, "root", update, axes)
    roots = when(is_due, _inverse_roots, matrix_eps, *grams, otherwise=old)
    (direction,) = _multiplied([mu], axes, _keep(state, "root", axes, roots))
    norm = np.linalg.norm(direction)
    return select(norm == 0, 0.0, np.linalg.norm(adam) / norm) * direction


@stage
def scale_by_soap(
    update: Array,
    param: Array,
    state: Slots,
    b1: Fraction = 0.95,
    b2: Fraction = 0.95,
    eps: NonNegative = 1e-8,
    *,
    shampoo_beta: Fraction | None = None,
    precondition_frequency: Count = 10,
    max_precondition_dim: Count = 2048,
) -> Array:
    """Run Adam in the eigenbasis of Shampoo's preconditioner. Vectors get plain Adam.

    Vyas et al. 2024. The first update only finds the basis, and is 0. Later the basis is refined
    by one step of power iteration at a time.

    Args:
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of v, the second moment in the eigenbasis.
        eps: Added to √v, before the bias correction.
        shampoo_beta: The decay rate of the Gram matrices. None means `b2`.
        precondition_frequency: The number of updates between two refinements of the basis.
        max_precondition_dim: Axes that are longer than this are not preconditioned.
    """
    axes = _short_axes(update, max_precondition_dim) if update.ndim > 1 else []
    bases, steps = _squares(state, "basis", update, axes), state.count - 1
    counted = select(steps == 0, 0.0, 1.0) * update
    state.mu = average(state.mu, counted, b1)
    rotated, mean = _multiplied([counted, state.mu], axes, bases, transposed=True)
    state.nu = average(state.nu, rotated * rotated, b2)
    (direction,) = _multiplied([mean / (np.sqrt(state.nu) + eps)], axes, bases)
    if axes:
        decay = b2 if shampoo_beta is None else shampoo_beta
        pairs = zip(_squares(state, "gram", update, axes), _grams(update, axes), strict=True)
        grams = _keep(state, "gram", axes, [average(old, new, decay) for old, new in pairs])
        is_due, old = steps % precondition_frequency == 0, (state.nu, *bases)
        refine = partial(_refined, axes)
        state.nu, *refined = when(is_due, refine, steps == 0, *old, *grams, otherwise=old)
        _keep(state, "basis", axes, refined)
    steps = select(steps == 0, 1, steps)
    return (1 - b2**steps) ** 0.5 / (1 - b1**steps) * direction


def _short_axes(tensor: Array, longest: int) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size <= longest]


def _squares(state: Slots, name: str, tensor: Array, axes: Sequence[int]) -> tuple[Array, ...]:
    """The slots that hold a square matrix for each axis."""
    return tuple(zeros_slot(state, f"{name}_{k}", (tensor.shape[k],) * 2, tensor) for k in axes)


def _keep(state: Slots, name: str, axes: Sequence[int], values: Sequence[Array]) -> Sequence[Array]:
    """Store a matrix for each axis in the slots that `_squares` reads, and return them."""
    for axis, value in zip(axes, values, strict=True):
        setattr(state, f"{name}_{axis}", value)
    return values


def _unfolded(tensor: Array, axis: int) -> Array:
    """The tensor as a matrix with one row for each index of `axis`. An end axis needs no copy."""
    if axis == tensor.ndim - 1:
        return reshaped(tensor, (-1, tensor.shape[axis])).T
    return reshaped(tensor.swapaxes(0, axis), (tensor.shape[axis], -1))


def _grams(tensor: Array, axes: Sequence[int]) -> Any:
    """Compute the tensor's Gram matrix along each of `axes`."""

    @launching
    def grams(x: Array) -> tuple[Array, ...]:
        unfolded = (_unfolded(x, axis) for axis in axes)
        return tuple(product(rows, rows.T, symmetric=True) for rows in unfolded)

    sample = tuple(np.broadcast_to(0.0, (tensor.shape[axis],) * 2) for axis in axes)
    return on_arrays_like(sample, grams, tensor)


def _multiplied(
    tensors: Sequence[Array],
    axes: Sequence[int],
    matrices: Sequence[Array],
    transposed: bool = False,
) -> Sequence[Array]:
    """The tensors, with each of their `axes` multiplied by a matrix from the left."""

    def along(x: Array, axis: int, factor: Array) -> Array:
        if axis == x.ndim - 1:
            return product(_unfolded(x, axis).T, factor.T).reshape(x.shape)
        rows = product(factor, _unfolded(x, axis))
        return rows.reshape(x.swapaxes(0, axis).shape).swapaxes(0, axis)

    @launching
    def multiply(*arrays: Array) -> tuple[Array, ...]:
        results = arrays[: len(tensors)]
        for axis, factor in zip(axes, arrays[len(tensors) :], strict=True):
            results = tuple(along(x, axis, factor.T if transposed else factor) for x in results)
        return results

    sample = tuple(map(shaped_like, tensors))
    return on_arrays_like(sample, multiply, *tensors, *matrices) if axes else tensors


def _eigen(gram: Array) -> tuple[Array, Array]:
    """Compute the eigendecomposition in float64. Values that are not finite count as 0."""
    values, vectors = np.linalg.eigh(np.where(np.isfinite(gram), gram, 0).astype(float))
    return values, vectors


def _in_parallel(decompose: Callable[[Array], Any], squares: Sequence[Array]) -> list[Any]:
    """Decompose each matrix. Large ones get a thread each, since LAPACK's own gain little."""
    threads = min(len(current_mailbox()), sum(len(each) >= _WORTH_A_THREAD for each in squares))
    if threads < 2 or namespace(squares[0]) is not np:
        return [*map(decompose, squares)]
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(np.errstate(all="ignore")(decompose), squares)]


def _inverse_roots(eps: float, *grams: Array) -> tuple[Array, ...]:
    """Each matrix to the power −1/2k, up to a factor, which grafting would undo anyway."""
    roots = []
    for values, vectors in _in_parallel(_eigen, grams):
        shares = np.maximum(values, 0) / np.maximum(values[-1], np.finfo(float).tiny)
        scaled = vectors * (shares + eps) ** (-0.5 / len(grams))
        roots.append(product(scaled, vectors.T, symmetric=True).astype(grams[0].dtype))
    return tuple(roots)


def _refined(axes: Sequence[int], is_first: bool, nu: Array, *squares: Array) -> tuple[Array, ...]:
    """The second moment and the new bases, with the largest eigenvalue first along each axis."""
    bases, grams, ordered = squares[: len(axes)], squares[len(axes) :], []
    if is_first:
        return nu, *(x[:, ::-1].astype(nu.dtype) for _, x in _in_parallel(_eigen, grams))
    for axis, basis, gram in zip(axes, bases, grams, strict=True):
        moved = product(gram, basis)
        order = namespace(gram).argsort(-(basis * moved).sum(axis=0))
        nu = nu.take(order, axis)
        ordered.append(moved.take(order, 1))
    return nu, *(each[0] for each in _in_parallel(np.linalg.qr, ordered))
