"""Turning plain array code into an op that the tape can differentiate."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from toolkit.autodiff.replayed import called_in_python
from toolkit.autodiff.tape import Backward, Tape, recording_tape
from toolkit.autodiff.tensor import OPS, Tensor
from toolkit.backend import Array, active_backend
from toolkit.backend.cuda.registry import by_cuda_kernel
from toolkit.backend.recording import current_recording, launching, sealed

P = ParamSpec("P")

Operand: TypeAlias = Any
"""A tensor, an array or a number."""

Differentiated: TypeAlias = tuple[Array, Backward]
"""What an op's definition returns: its value and its backward function."""

FUSED: dict[str, Callable[..., Differentiated | None]] = {}
"""The fused CPU form of each op that has one, by the op's name."""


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
        if current_recording() is None:
            value, backward = _fused_form(name, arrays, kwargs) or plain(*arrays, **kwargs)
        else:
            value, backward = _recorded(name, plain, arrays, kwargs)
            value = sealed(value)
        if not tracked or (tape := recording_tape()) is None:
            return value
        return tape.record(plain, args, kwargs, value, backward)

    OPS[name] = call
    return call


def _fused_form(name: str, arrays: list[Any], kwargs: dict[str, Any]) -> Differentiated | None:
    """Call an op's fused CPU form, or return None if it has none that suits the arguments."""
    return FUSED[name](*arrays, **kwargs) if name in FUSED and is_fusable(arrays[0]) else None


def _recorded(
    name: str, plain: Callable[..., Differentiated], arrays: list[Any], kwargs: dict[str, Any]
) -> Differentiated:
    """Call an op within a recording: as jobs if it has a `launching` form, and else in Python."""
    recording, fast = current_recording(), FUSED.get(name)
    assert recording
    recording.check([*arrays, *kwargs.values()])
    if hasattr(fast, "launches") and (outcome := _fused_form(name, arrays, kwargs)):
        return outcome
    if hasattr(plain, "launches") and (fast is None or hasattr(fast, "launches")):
        return plain(*arrays, **kwargs)
    return called_in_python(lambda: _fused_form(name, arrays, kwargs) or plain(*arrays, **kwargs))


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
        if (recording := current_recording()) is None:
            outcome = _fused_form(name, arrays, {}) or by_cuda_kernel(name, arrays, {})
        else:
            recording.check(arrays)
            outcome = _fused_form(name, arrays, {})
            recording.is_complete &= not outcome or hasattr(FUSED[name], "launches")
            outcome = outcome and (sealed(outcome[0]), outcome[1])
        if outcome is None:
            return whole(*args)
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

    It takes the op's arguments, and returns None to leave a call to the plain code. `launches` says
    that it does all its work through jobs, which a recording can replay: see `backend.recording`.
    """

    def register(fast: Callable[P, Differentiated | None]) -> Callable[P, Differentiated | None]:
        FUSED[of.__name__] = launching(fast) if launches else fast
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
