"""The record of a forward pass, and the backward pass over it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeAlias

from toolkit.autodiff.tensor import Tensor
from toolkit.backend import Array
from toolkit.backend.products import plus
from toolkit.backend.recording import launch, spoil

Backward: TypeAlias = Callable[[Array], Sequence[Any]]
"""From the gradient of an op's result to those of its leading arguments.

A costly gradient may be given as a function of `out`, an array or None. It is then worked out
only if it is wanted, and may be written straight into the flat gradient buffer.
"""

_RECORDING: ContextVar["Tape | None"] = ContextVar("tape", default=None)
recording_tape = _RECORDING.get


class Record(NamedTuple):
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
        self.records.append(Record(definition.__name__, result, args, backward))
        return result

    def backward(
        self, seeds: Mapping[Tensor, Array], into: Mapping[Tensor, Array], add: bool = False
    ) -> None:
        """Write the gradient of Σ seed·tensor for each tensor of `into`, or with `add`, add it."""
        pending: dict[Tensor, Array] = {}
        unwritten = set() if add else set(into)

        def deliver(tensor: Tensor, gradient: Any) -> None:
            home = into.get(tensor)
            if tensor in unwritten:
                unwritten.remove(tensor)
                gradient = gradient(home) if callable(gradient) else gradient
                if gradient is not home:
                    launch(operator.setitem, home, ..., gradient)
                return
            gradient = gradient(None) if callable(gradient) else gradient
            if home is not None:
                launch(operator.iadd, home, gradient)
            elif tensor in pending:
                pending[tensor] = plus(pending[tensor], gradient)
                spoil()
            else:
                pending[tensor] = gradient

        for tensor, seed in seeds.items():
            deliver(tensor, seed)
        while self.records:
            _, result, args, backward = self.records.pop()
            if result in pending:
                for arg, gradient in zip(args, backward(pending.pop(result)), strict=False):
                    if gradient is not None and isinstance(arg, Tensor):
                        deliver(arg, gradient)
        for tensor in unwritten:
            launch(into[tensor].fill, 0)
