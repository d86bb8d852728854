"""The record of a forward pass, and the backward pass over it."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeAlias

from toolkit.autodiff.tensor import Tensor
from toolkit.backend import Array
from toolkit.backend.elementwise import copy_into, plus

Backward: TypeAlias = Callable[..., Sequence[Any]]
"""An op's backward function: from its result's gradient to those of its leading arguments.

A costly gradient may be given as a function of `out`. Such a lazy gradient is computed
only if it is wanted, and may be written straight into the flat gradient buffer.
"""

# A closure's annotations are evaluated at every call of its op, so these two are made once.
Out: TypeAlias = Array | None
"""Where a lazy gradient may be written, if anywhere."""
Wanted: TypeAlias = Sequence[bool]
"""For each positional argument of an op, whether its gradient is wanted."""

Outs: TypeAlias = Sequence[Out]
"""For each positional argument of an op, where its gradient may be written."""

NO_OUTS = (None,) * 5
ALL_WANTED = (True, True, True)
"""The default of a `selective` function's `wanted`: the input, the weight and the bias."""

_RECORDING: ContextVar["Tape | None"] = ContextVar("tape", default=None)
recording_tape = _RECORDING.get


def selective(backward: Backward) -> Backward:
    """Mark a backward function as `backward(dy, wanted)`, which may skip unwanted gradients.

    This is for a kernel that makes several gradients in one pass, and so must know beforehand
    which of them to make. What it returns for an unwanted one is ignored.
    """
    backward.is_selective = True  # type: ignore[attr-defined]
    return backward


def placing(backward: Backward) -> Backward:
    """Mark a backward function as `backward(dy, wanted, outs)`: `selective`, and given its `Outs`.

    So a kernel that makes several gradients in one pass can write each straight into its buffer.
    """
    backward.is_placing = True  # type: ignore[attr-defined]
    return selective(backward)


class Record(NamedTuple):
    """One call of an op: its name, result and positional arguments, and its backward function."""

    name: str
    result: Tensor
    args: Sequence[Any]
    backward: Backward


class Tape:
    """Records the ops on tensors inside `with Tape() as tape`.

    Gradients belong to the tape and not to the tensors, so threads can share one model.
    """

    def __init__(self) -> None:
        self.records: list[Record] = []

    def __enter__(self) -> Self:
        self._token = _RECORDING.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _RECORDING.reset(self._token)

    def record(
        self,
        definition: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        value: Array,
        backward: Backward,
    ) -> Tensor:
        """Note one call of an op, and give its result. A tape for export needs `kwargs` too."""
        result = Tensor(value)
        # As Record(...), but without its constructor, which is written in Python.
        self.records.append(tuple.__new__(Record, (definition.__name__, result, args, backward)))
        return result

    def backward(
        self, seeds: Mapping[Tensor, Array], into: Mapping[Tensor, Array], add: bool = False
    ) -> None:
        """Run the backward pass: compute the gradient of Σ seed·tensor for the tensors of `into`.

        No work is done for a tensor that is not in `into` and depends on none that is. So a frozen
        parameter's lazy gradient is never called, and the layers below the first trained one are
        skipped. The records are used up.

        Args:
            seeds: The output gradients, by the tensor that each belongs to.
            into: The gradient buffer of each tensor whose gradient is wanted.
            add: Whether to add to the buffers, in place of overwriting them.
        """
        unwritten = set() if add else set(into)
        # Every tensor whose gradient is wanted, with what has arrived for it if it has no buffer.
        pending: dict[Tensor, Array | None] = dict.fromkeys(into)
        for _, result, args, _ in self.records:
            for arg in args:
                if isinstance(arg, Tensor) and arg in pending:
                    pending[result] = None
                    break

        def deliver(tensor: Tensor, gradient: Any) -> None:
            """Put a gradient in its tensor's buffer, or keep it for the tensor's record."""
            if tensor in unwritten:
                unwritten.remove(tensor)
                buffer = into[tensor]
                gradient = gradient(buffer) if callable(gradient) else gradient
                if gradient is not buffer:
                    copy_into(buffer, gradient)
                return
            gradient = gradient(None) if callable(gradient) else gradient
            if tensor in into:
                plus(into[tensor], gradient, into[tensor])
            elif (earlier := pending[tensor]) is None:
                pending[tensor] = gradient
            else:
                pending[tensor] = plus(earlier, gradient)

        for tensor, seed in seeds.items():
            if tensor in pending:
                deliver(tensor, seed)
        while self.records:
            _, result, args, backward = self.records.pop()
            if (gradients := pending.pop(result, None)) is None:
                continue
            # One name for what comes in and what goes out, so that neither outlives its use.
            if hasattr(backward, "is_selective"):
                wanted = [isinstance(arg, Tensor) and arg in pending for arg in args]
                if hasattr(backward, "is_placing"):
                    gradients = backward(gradients, wanted, _outs(args, into, unwritten))
                else:
                    gradients = backward(gradients, wanted)
            else:
                gradients = backward(gradients)
            # A `strict` of any value costs zip 0.2 µs, which shows in a small model's step.
            for arg, gradient in zip(args, gradients):  # noqa: B905
                if gradient is not None and isinstance(arg, Tensor) and arg in pending:
                    deliver(arg, gradient)
        for tensor in unwritten:
            copy_into(into[tensor], 0)


def _outs(args: Sequence[Any], into: Mapping[Tensor, Array], unwritten: set[Tensor]) -> Outs:
    """List each argument's gradient buffer if nothing has been written to it, and else None."""
    tensors = [arg if isinstance(arg, Tensor) else None for arg in args]
    is_distinct = len(given := [x for x in tensors if x is not None]) == len(set(given))
    return [into[x] if is_distinct and x in unwritten else None for x in tensors]
