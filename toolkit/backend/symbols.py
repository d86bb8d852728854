"""Stand-ins for arrays that record the NumPy maths done to them.

A function written for arrays, called on symbols, yields the graph from which its kernel is
printed. Elementwise maths and whole sums become nodes that a kernel can hold. Any other NumPy
function becomes a `call` node, which runs on real arrays between kernels.
"""

import math
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from toolkit import trees
from toolkit.backend.arrays import Shape
from toolkit.backend.formulas import FORMULAS
from toolkit.errors import UserError


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """The result of `op` on `args`.

    `op` is a key of FORMULAS or one of `input`, `constant`, `sum`, `call` and `result` (one
    output of a call). `dims` is None for a number, as opposed to an array. `owner` names the
    tensor from which an array derives.
    """

    def __init__(
        self,
        op: str,
        args: tuple["Symbol", ...] = (),
        dims: Shape | None = None,
        payload: Any = None,
        owner: str = "",
    ) -> None:
        self.op, self.args, self.dims, self.payload = op, args, dims, payload
        self.owner: str = owner or next((arg.owner for arg in args if arg.is_array), "")
        waits = op == "sum" or (op == "call" and any(arg.is_array for arg in args))
        self.phase: int = max((arg.phase for arg in args), default=0) + waits
        """How many passes over memory must end before this value can be had."""

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise UserError(
            "a fused stage cannot branch on a value that changes while it trains. "
            "Write np.where(condition, a, b), np.minimum or np.maximum in place of if, min or max."
        )

    def __float__(self) -> float:
        raise UserError(
            "a fused stage cannot turn a value that changes while it trains into a Python number. "
            "Use NumPy's functions (np.sqrt, not math.sqrt), and leave out float() and int()."
        )

    __int__ = __index__ = __float__

    @property
    def is_array(self) -> bool:
        return self.dims is not None

    @property
    def shape(self) -> Shape:
        return self.dims or ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def real(self) -> "Symbol":
        return self

    @property
    def T(self) -> Any:
        return on_arrays(np.transpose, self)

    def __getitem__(self, index: Any) -> Any:
        return on_arrays(lambda array: array[index], self)

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        """Array methods, such as `x.mean()`, as the NumPy functions of the same name."""
        if name in ("sum", "mean", "max", "min", "std", "var", "clip", "all", "any", "ravel"):
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("reshape", "transpose", "flatten"):
            return lambda *args: on_arrays(operator.methodcaller(name, *args), self)
        raise AttributeError(f"a tensor in a fused stage has no attribute '{name}'")

    def copy(self) -> "Symbol":
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `x += y` arrives with out=x, and rebinds x to the result.
        kwargs.pop("out", None)
        if method != "__call__" or kwargs or ufunc.__name__ not in FORMULAS:
            return _deferred(getattr(ufunc, method), inputs, kwargs)
        if ufunc is np.power and isinstance(inputs[1], int | float) and inputs[1] in (2, 0.5):
            return _elementwise(np.square if inputs[1] == 2 else np.sqrt, inputs[0])
        return _elementwise(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        rewrite = _REWRITES.get((function, len(args)))
        return rewrite(*args) if rewrite and not kwargs else _deferred(function, args, kwargs)


def constant(value: float, like: Symbol | None = None) -> Symbol:
    """A number, or an array of it with the shape of `like`."""
    number = Symbol("constant", payload=float(value))
    if like is None or not like.is_array:
        return number
    return Symbol("positive", (number,), like.dims, owner=like.owner)


def on_arrays(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`. On symbols it is not traced, but called between the fused passes."""
    if not any(isinstance(arg, Symbol) for arg in args):
        return function(*args)
    operands = tuple(arg for arg in args if isinstance(arg, Symbol))

    def call(*values: Any) -> Any:
        given = iter(values)
        return function(*(next(given) if isinstance(arg, Symbol) else arg for arg in args))

    with np.errstate(all="ignore"):
        sample = call(*(np.ones(each.shape) if each.is_array else 1.0 for each in operands))
    outputs = tuple(sample) if isinstance(sample, tuple) else (sample,)
    node = Symbol("call", operands, payload=call)
    results = tuple(
        Symbol("result", (node,), np.shape(output) or None, index, node.owner)
        for index, output in enumerate(outputs)
    )
    return results if isinstance(sample, tuple) else results[0]


def on_numbers(function: Callable[[Any], float], number: Any) -> Any:
    """`function(number)`. On a symbol it is called at every update, and never before."""
    if not isinstance(number, Symbol):
        return function(number)
    return Symbol("result", (Symbol("call", (number,), payload=function),), payload=0)


def in_order(roots: Iterable[Symbol], stop: Callable[[Symbol], bool]) -> list[Symbol]:
    """All that `roots` depend on, arguments first, without looking behind a node that stops."""
    seen: set[Symbol] = set()
    order: list[Symbol] = []
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not stop(node):
                stack.extend((arg, False) for arg in reversed(node.args))
    return order


def loop_body(roots: Iterable[Symbol], stored: Container[Symbol] = ()) -> list[Symbol]:
    """The array nodes that one loop visits: those it loads, and those it works out from them."""
    order = in_order(roots, lambda node: not node.is_array or is_loaded(node, stored))
    return [node for node in order if node.is_array]


def is_loaded(node: Symbol, stored: Container[Symbol] = ()) -> bool:
    return node.op in ("input", "result") or node in stored


def _elementwise(function: Any, *inputs: Any) -> Any:
    shapes = {each.dims for each in inputs if isinstance(each, Symbol) and each.is_array}
    if len(shapes) > 1 or any(not isinstance(each, Symbol) and np.ndim(each) for each in inputs):
        return on_arrays(function, *inputs)  # A loop over one index cannot broadcast.
    args = tuple(each if isinstance(each, Symbol) else constant(each) for each in inputs)
    return Symbol(function.__name__, args, shapes.pop() if shapes else None)


def _deferred(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves = trees.flatten((args, kwargs))

    def call(*values: Any) -> Any:
        given = trees.unflatten((args, kwargs), dict(zip(leaves, values, strict=True)))
        return function(*given[0], **given[1])

    return on_arrays(call, *leaves.values())


def _sum(x: Symbol) -> Any:
    return Symbol("sum", (x,)) if x.is_array else x


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


_REWRITES: dict[tuple[Any, int], Any] = {
    (np.where, 3): lambda *args: _elementwise(np.where, *args),
    (np.clip, 3): _clip,
    (np.sum, 1): _sum,
    (np.mean, 1): lambda x: _sum(x) / x.size,
    (np.linalg.norm, 1): lambda x: np.sqrt(_sum(x * x)),
    (np.any, 1): lambda x: _sum(x != 0) > 0,
    (np.all, 1): lambda x: _sum(x == 0) == 0,
    (np.zeros_like, 1): lambda x: constant(0, x),
    (np.ones_like, 1): lambda x: constant(1, x),
    (np.full_like, 2): lambda x, value: constant(1, x) * value,
    (np.shape, 1): lambda x: x.shape,
    (np.ndim, 1): lambda x: x.ndim,
    (np.size, 1): lambda x: x.size,
}
