"""Gradients of plain Python functions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.autodiff.op import Operand, value_of
from toolkit.autodiff.tape import Tape, recording_tape
from toolkit.autodiff.tensor import Tensor
from toolkit.backend import Array, namespace, trees
from toolkit.errors import UserError


def value_and_grad(
    function: Callable[..., Any], *, has_aux: bool = False
) -> Callable[..., tuple[Any, trees.Tree]]:
    """Make a function that returns `(value, gradient)`, as `jax.value_and_grad` does.

    The gradient is with respect to the first argument, and has its structure. For a module it is a
    dict by parameter name.

    Args:
        function: The function to differentiate, which returns a scalar. Its first argument is an
            array, nested dicts and lists of arrays, or a module.
        has_aux: Whether `function` returns `(value, aux)`, of which only `value` is differentiated.
            The result is then `((value, aux), gradient)`.
    """

    @functools.wraps(function)
    def evaluate(first: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, trees.Tree]:
        if recording_tape() is not None:
            raise UserError("value_and_grad cannot be nested: there are no second derivatives.")
        if hasattr(first, "named_parameters"):
            structure = tensors = dict(first.named_parameters())
        else:
            structure = first
            tensors = {name: _watch(name, leaf) for name, leaf in trees.flatten(first).items()}
            first = trees.unflatten(structure, tensors)
        with Tape() as tape:
            result = function(first, *args, **kwargs)
        result, aux = result if has_aux else (result, None)
        value = require_scalar(result)
        buffers = {each: namespace(each.data).zeros_like(each.data) for each in tensors.values()}
        if isinstance(result, Tensor):
            tape.backward({result: namespace(value).ones_like(value)}, buffers)
        gradients = {name: buffers[tensor] for name, tensor in tensors.items()}
        if has_aux:
            arrays = {name: value_of(leaf) for name, leaf in trees.flatten(aux).items()}
            value = value, trees.unflatten(aux, arrays)
        return value, trees.unflatten(structure, gradients)

    return evaluate


def require_scalar(loss: Operand) -> Array:
    """Give the value of a loss, and refuse one that is not a scalar."""
    value = value_of(loss)
    if isinstance(value, int | float) or getattr(value, "shape", None) == ():
        return value
    found = f"has shape {value.shape}" if hasattr(value, "shape") else f"is {type(value).__name__}"
    raise UserError(
        f"the loss must be a scalar, but it {found}. Take its mean or its sum, "
        "as reduction=mean and reduction=sum do."
    )


def _watch(name: str, leaf: Any) -> Tensor:
    """Wrap a leaf of floats as a tensor, so that its gradient can be taken."""
    array = namespace(leaf).asarray(value_of(leaf))
    if not np.issubdtype(array.dtype, np.inexact):
        raise UserError(
            f"cannot differentiate with respect to {array.dtype} values. Convert them to floats.",
            name,
        )
    return Tensor(array)
