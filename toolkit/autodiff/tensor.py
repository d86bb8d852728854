"""The tensor: an array whose ops a tape records."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from toolkit.backend import Array, Shape
from toolkit.errors import UserError

OPS: dict[str, Callable[..., Any]] = {}
"""Every op by name. `toolkit.ops` fills it, and a tensor's operators look there."""

_NUMPY_NAMES = {"absolute": "abs", "amax": "max", "amin": "min"}
_SHAPE_ONLY = frozenset(["shape", "ndim", "size", "zeros_like", "ones_like", "full_like"])
_WITHOUT_GRADIENT = frozenset(
    [
        *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
        *("isfinite", "isnan", "isinf", "sign", "argmax", "argmin"),
    ]
)


def _method(name: str) -> Callable[..., Any]:
    """Make a method that calls the op of that name."""

    def method(self: "Tensor", *args: Any, **kwargs: Any) -> Any:
        return OPS[name](self, *args, **kwargs)

    method.__doc__ = f"The differentiable form of `np.{name}`, applied to this tensor."
    return method


def _reflected(name: str) -> Callable[..., Any]:
    """Make a reflected operator, such as `__radd__`, that calls the op of that name."""
    return lambda self, other: OPS[name](other, self)


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    """Make a comparison of real parts, which gives a plain array."""
    return lambda self, other: compare(self.data.real, _plain(other).real)


def _plain(value: Any) -> Any:
    return value.data if isinstance(value, Tensor) else value


class Tensor:
    """Wraps `data` so that ops on it are recorded. Its methods are those of a NumPy array."""

    __slots__ = ("data",)

    def __init__(self, data: Array) -> None:
        self.data = data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data!r})"

    @property
    def shape(self) -> Shape:
        shape: Shape = self.data.shape
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(self.data.size)

    @property
    def dtype(self) -> Any:
        """The data type of the values."""
        return self.data.dtype

    @property
    def T(self) -> Any:
        return OPS["transpose"](self)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.data)

    def reshape(self, *shape: Any) -> Any:
        """Return the values in a new shape, given as a tuple or as separate sizes."""
        return OPS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """Permute the axes, given as a tuple or one by one. By default they are reversed."""
        return OPS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def detached(self) -> Array:
        """Give the values, through which no gradient flows."""
        return self.data

    def copy(self) -> Any:
        return self * 1

    def argmax(self, *args: Any, **kwargs: Any) -> Array:
        return self.data.real.argmax(*args, **kwargs)

    def argmin(self, *args: Any, **kwargs: Any) -> Array:
        return self.data.real.argmin(*args, **kwargs)

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __neg__, __abs__, __getitem__ = _method("negative"), _method("abs"), _method("index")
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = object.__hash__
    sum, mean, var = _method("sum"), _method("mean"), _method("var")
    max, min, clip = _method("max"), _method("min"), _method("clip")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    std, dot = _method("std"), _method("dot")
    flatten = ravel = _method("ravel")

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise UserError(
            "turning a tensor into a NumPy array would lose its gradient. "
            "Use toolkit.ops on it, or tensor.data where no gradient is wanted."
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            raise UserError(
                "an array cannot take a tensor's gradient in place. Write a = a + b, not a += b."
            )
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _as_op(name, ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _as_op(function.__name__, function, args, kwargs)


def _as_op(name: str, function: Any, args: Any, kwargs: Any) -> Any:
    """Run a NumPy function that was called on tensors as the op of the same name."""
    if name in _SHAPE_ONLY:
        return function(*map(_plain, args), **kwargs)
    if name in _WITHOUT_GRADIENT:  # These must not see the complex step.
        return function(*(x.data.real if isinstance(x, Tensor) else x for x in args), **kwargs)
    found = OPS.get(_NUMPY_NAMES.get(name, name))
    if found is None:
        raise UserError(f"numpy.{name} has no gradient here. Write it with the ops of toolkit.ops.")
    return found(*args, **kwargs)
