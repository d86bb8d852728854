"""Turning plain array code into an op that the tape can differentiate."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from toolkit.autodiff.tape import Backward, Tape, recording_tape
from toolkit.autodiff.tensor import OPS, Tensor
from toolkit.backend import Array, active_backend
from toolkit.backend.cuda.registry import by_cuda_kernel
from toolkit.backend.recording import current_recording, mark_incomplete

P = ParamSpec("P")

Operand: TypeAlias = Any
"""A tensor, an array or a number."""

Differentiated: TypeAlias = tuple[Array, Backward]
"""What an op's definition returns: its value and its backward function."""

FUSED: dict[str, Callable[..., Differentiated | None]] = {}
"""The fused CPU form of each op that has one, by the op's name."""
_LAUNCHING: set[str] = set()


def value_of(operand: Operand) -> Array:
    """Give an operand's values, without its gradient."""
    return operand.detached() if isinstance(operand, Tensor) else operand


def op(plain: Callable[P, Differentiated]) -> Callable[P, Operand]:
    """Make an op from array code that returns its value and a closure for its gradient.

    That code is the op's definition, its CuPy path and its complex128 path, so it must be
    analytic: write x * x for abs(x) ** 2, and branch on the real part. The op returns a tensor
    if a tape is recording and it was given one, and else a plain array.
    """
    name, signature = plain.__name__, inspect.signature(plain)

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Operand:
        if kwargs and (not args or any(isinstance(each, Tensor) for each in kwargs.values())):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        arrays = list(args)
        tracked = False
        for position, arg in enumerate(args):
            if isinstance(arg, Tensor):
                arrays[position] = arg.data
                tracked = True
        is_fused = name in FUSED and is_fusable(arrays[0])
        outcome = FUSED[name](*arrays, **kwargs) if is_fused else None
        value, backward = outcome or plain(*arrays, **kwargs)
        if current_recording() is not None:
            _check_replayable(name, outcome, arrays, value, tracked)
        if not tracked or (tape := recording_tape()) is None:
            return value
        return tape.record(plain, args, kwargs, value, backward)

    OPS[name] = call
    return call


def _check_replayable(
    name: str, outcome: Any, arrays: list[Any], value: Array, tracked: bool
) -> None:
    """Mark the recording as incomplete if it cannot replay this call.

    A recording can repeat an op that launches all its work, or that only views the inputs.
    """
    given = [each for each in arrays if isinstance(each, np.ndarray)]
    launches = outcome and name in _LAUNCHING and all(each.flags.c_contiguous for each in given)
    if not (launches or (not tracked and given and np.may_share_memory(value, given[0]))):
        mark_incomplete()


def composite(
    whole: Callable[..., Operand], constants: Collection[int] = ()
) -> Callable[..., Operand]:
    """Decorate a function that is written in ops, so that kernels can replace it as a whole.

    It takes its arguments by position. `fused` and `cuda_kernel` register those kernels. They
    make no gradient for the arrays at the places `constants`.
    """
    name = whole.__name__

    @functools.wraps(whole)
    def call(*args: Any) -> Operand:
        arrays = [arg.data if isinstance(arg, Tensor) else arg for arg in args]
        is_fused = name in FUSED and is_fusable(arrays[0])
        outcome = FUSED[name](*arrays) if is_fused else by_cuda_kernel(name, arrays, {})
        if outcome is None:
            return whole(*args)
        mark_incomplete()
        if (tape := recording_tape()) is None or not any(isinstance(each, Tensor) for each in args):
            return outcome[0]
        return tape.record(whole, args, {}, *outcome)

    call.differentiated = functools.partial(_differentiated, whole, constants)  # type: ignore[attr-defined]
    return call


def _differentiated(
    whole: Callable[..., Operand], constants: Collection[int], *arrays: Any
) -> Differentiated:
    """Run a function that is written in ops as an op's definition, for a kernel's self-check."""
    tensors = {
        place: Tensor(x)
        for place, x in enumerate(arrays)
        if isinstance(x, np.ndarray) and x.dtype.kind == "f" and place not in constants
    }
    with Tape() as tape:
        y = whole(*(tensors.get(place, x) for place, x in enumerate(arrays)))

    def backward(dy: Array) -> list[Array | None]:
        gradients = {each: np.zeros_like(each.data) for each in tensors.values()}
        tape.backward({y: dy}, gradients)
        return [gradients[tensors[k]] if k in tensors else None for k in range(len(arrays))]

    return y.data, backward


def fused(
    of: Callable[..., Operand], launches: bool = False
) -> Callable[[Callable[P, Differentiated | None]], Callable[P, Differentiated | None]]:
    """Register an op's fast form for float32 and float64 on the CPU.

    It takes the op's arguments, and returns None to leave a call to the plain code. It
    `launches` if, on contiguous arrays, all its work goes through `recording.launch`.
    """
    _LAUNCHING.update([of.__name__] * launches)

    def register(fast: Callable[P, Differentiated | None]) -> Callable[P, Differentiated | None]:
        FUSED[of.__name__] = fast
        return fast

    return register


def is_fusable(x: Array) -> bool:
    """Say whether the active backend's fused CPU kernels can take an array."""
    backend = active_backend()
    return (
        backend is not None
        and backend.fused
        and type(x) is np.ndarray
        and x.dtype.char in "fd"
        and x.dtype.isnative
        and x.size > 0
    )
