"""One forward pass of a model, written down as the ops that it called."""

import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from toolkit import ops
from toolkit.autodiff import OPS, Tape, Tensor
from toolkit.backend import Array, arrays
from toolkit.errors import UserError
from toolkit.ops.activations import ACTIVATIONS
from toolkit.ops.reductions import Axis

_WITHOUT_GRADIENT = frozenset(
    [
        *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
        *("logical_and", "logical_or", "logical_not", "isnan", "isinf", "isfinite", "sign"),
    ]
)


@dataclass(frozen=True)
class StepOutput:
    """Stands for the result of the step with this number. The model's input is number 0."""

    number: int


class Step(NamedTuple):
    """One traced call of an op.

    `place` is the line of the user's code that led here, if there is one.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: tuple[Any, ...]
    dtype: Any
    place: str

    def refusal(self, problem: str) -> UserError:
        return refusal(self.place, f"the op '{self.function.__name__}' {problem}")


class ForwardTrace(NamedTuple):
    """The steps of one forward pass, and which of them gives the model's output."""

    steps: list[Step]
    output: StepOutput


def refusal(place: str, problem: str) -> UserError:
    """Make the error that says why a model cannot be exported."""
    return UserError(f"cannot export to ONNX: {place}{problem}", "model")


def trace(model: Callable[[Any], Any], inputs: Array) -> ForwardTrace:
    """Record one forward pass, and refuse a model whose plain pass gives something else."""
    try:
        with np.errstate(all="ignore"):
            expected = model(inputs.copy())
            with _Tracer() as tracer:
                output = model(tracer.note(np.asarray, (), {}, inputs))
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        raise refusal(_place(reversed(frames)), _explained(error)) from error
    if not isinstance(output, Traced) or not _agree(output.data, expected):
        raise refusal(
            "",
            "two passes over the same inputs differ. Work the outputs out from the inputs with "
            "toolkit.ops, without random numbers or state.",
        )
    return ForwardTrace(tracer.steps, output.result)


def _agree(traced: Array, plain: Array) -> bool:
    """Say whether two passes gave the same outputs, to rounding.

    An array's own methods may round otherwise than the ops of the same names.
    """
    return traced.shape == np.shape(plain) and np.allclose(traced, plain, 1e-4, 1e-4, True)


def _explained(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{str(error).rstrip('. ')}. Use toolkit.ops, and let any batch size through."


def _place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Name the file and line of the user's code among `frames`, which come innermost first."""
    for frame, line in itertools.takewhile(lambda each: each[0].f_code != trace.__code__, frames):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("toolkit", "numpy"):
            return f"{Path(frame.f_code.co_filename).name}, line {line}: "
    return ""


def astype(x: Array, dtype: Any) -> Array:
    """Convert an array. It is a function so that a step can name it."""
    return x.astype(dtype)


def argmax(x: Array, axis: int | None, keepdims: bool) -> Array:
    """Find the largest value's place. It is a function so that a step can name it."""
    return x.argmax(axis, keepdims=keepdims)


def _operator(function: Callable[..., Array]) -> Any:
    return lambda self, *others: self.tracer.apply(function, self, *others)


class Traced(Tensor):
    """A tensor that also traces ops without gradients, and refuses to give Python its values."""

    __slots__ = ("result", "tracer")

    def __init__(self, data: Array, tracer: "_Tracer", result: StepOutput) -> None:
        super().__init__(data)
        self.tracer, self.result = tracer, result

    @property
    def real(self) -> "Traced":
        return self

    def detached(self) -> "Traced":
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self.tracer.apply(astype, self, np.dtype(dtype))

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return self.tracer.apply(argmax, self, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return self.tracer.apply(argmax, -self, axis, keepdims)

    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        return ops.max(self != 0, axis, keepdims)

    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        return ops.min(self != 0, axis, keepdims)

    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __and__, __or__ = _operator(np.bitwise_and), _operator(np.bitwise_or)
    __invert__ = _operator(np.invert)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise UserError("Python branches on a tensor's values here. Choose with ops.where.")

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        # An embedding checks its tokens as an array, and hands that same array to `index`.
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        caller = next(each for each in callers if each.f_globals is not vars(arrays))
        if caller.f_code is not ops.embedding.__code__:
            raise UserError("a tensor becomes a plain NumPy array here. Use toolkit.ops on it.")
        self.tracer.lent.append(self)
        return self.data

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc.__name__ in _WITHOUT_GRADIENT and method == "__call__" and not kwargs:
            return self.tracer.apply(ufunc, *inputs)
        _require_op(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.argmax, np.argmin):
            return getattr(Traced, function.__name__)(*args, **kwargs)
        if function not in (np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.full_like):
            _require_op(function.__name__)
        return super().__array_function__(function, types, args, kwargs)


def _require_op(name: str) -> None:
    if name not in (*OPS, "absolute", "amax", "amin"):
        raise UserError(f"numpy.{name} has no ONNX form here. Write it with toolkit.ops.")


class _Tracer(Tape):
    """A tape that keeps each op as a `Step`. `lent` has the tensors that an embedding unwrapped."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.lent: list[Traced] = []

    def record(
        self,
        definition: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        value: Array,
        backward: Any,
    ) -> Tensor:
        bound = inspect.signature(definition).bind(*args, **kwargs)
        bound.apply_defaults()
        if definition is inspect.unwrap(ops.activations.activate):
            x, activation = bound.args
            if isinstance(x, Traced) and activation not in ACTIVATIONS.values():
                formula: Tensor = activation.value(x)
                return formula
        return self.note(definition, bound.args, bound.kwargs, value)

    def apply(self, function: Callable[..., Array], *args: Any) -> Traced:
        """Call a NumPy function that is no op, and note it as a step."""
        value = function(*(each.data if isinstance(each, Tensor) else each for each in args))
        return self.note(function, args, {}, value)

    def note(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], value: Any
    ) -> Traced:
        """Add a step, and give its result."""
        value, place = np.asarray(value), _place(traceback.walk_stack(sys._getframe()))
        kept = tuple(map(self._kept, args))
        self.steps.append(Step(function, kept, kwargs, value.shape, value.dtype, place))
        return Traced(value, self, StepOutput(len(self.steps) - 1))

    def _kept(self, argument: Any) -> Any:
        """Give what a step stores of an argument: an earlier step's output, or a constant."""
        argument = next((each for each in self.lent if each.data is argument), argument)
        if isinstance(argument, Tensor):
            return argument.result if isinstance(argument, Traced) else argument.data
        # The model's code may yet write to an array of its own.
        return argument.copy() if isinstance(argument, np.ndarray) else argument
