"""Stand-ins for arrays that record the NumPy maths done to them.

A function written for arrays, called on symbols, yields the graph from which its kernel is
printed. Elementwise maths and whole sums become nodes that a kernel can hold. Any other NumPy
function becomes a `call` node, which runs on real arrays between kernels.
"""

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import trees
from toolkit.backend.arrays import Shape, namespace
from toolkit.backend.compiler.formulas import FORMULAS, PREDICATES
from toolkit.errors import UserError

_BOOL = np.dtype(bool)
_BITWISE = ("bitwise_and", "bitwise_or", "invert")
# What NumPy's arithmetic means when it is done on arrays of booleans.
_ON_BOOLEANS = {
    np.add: np.logical_or,
    np.maximum: np.logical_or,
    np.multiply: np.logical_and,
    np.minimum: np.logical_and,
    np.bitwise_xor: np.not_equal,
}


class _Memory:
    """The storage behind a traced array. All its names share one, so that each sees `x += y`.

    `holds` is the array's present value. `overlapping` has the memories of the array and of its
    views. A write to one invalidates the others.
    """

    def __init__(self, holds: "Symbol") -> None:
        self.holds: Symbol | None = holds
        self.overlapping = [self]


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A node of a traced graph, which acts as an array or a number: the result of `op` on `args`.

    `op` is a key of FORMULAS or one of `input`, `constant`, `sum`, `call` and `result` (one output
    of a call). `dims` is None for a number, as opposed to an array. `owner` names the tensor from
    which an array derives. Every value is stored as a float of the working `precision`; `exact` is
    the dtype of one that stands for booleans or whole numbers.
    """

    def __init__(
        self,
        op: str,
        args: tuple["Symbol", ...] = (),
        dims: Shape | None = None,
        payload: Any = None,
        owner: str = "",
        *,
        precision: Any = None,
        exact: Any = None,
    ) -> None:
        args = tuple(arg.current for arg in args)
        self.op, self.args, self.dims, self.payload = op, args, dims, payload
        self.owner: str = owner or next((a.owner for a in args if a.is_array and a.owner), "")
        self.precision: Any = precision or next((a.precision for a in args if a.precision), None)
        self.exact, self._memory = exact, _Memory(self)
        waits = op == "sum" or (op == "call" and any(arg.is_array for arg in args))
        self.phase: int = max((arg.phase for arg in args), default=0) + waits
        """How many passes over memory must end before this value can be had."""

    __hash__ = object.__hash__
    fixed: tuple[Any, ...] = ()
    """The arguments of a `call` that are not symbols."""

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

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UserError(
            "a fused stage cannot assign to some elements of a tensor. "
            "Write x = np.where(chosen, new, x) in place of x[chosen] = new."
        )

    @property
    def current(self) -> "Symbol":
        """The node that this name stands for, after any changes in place."""
        if self._memory.holds is None:
            raise UserError(
                "a fused stage cannot follow a change in place between a tensor and a view of it. "
                "Write x = x * y in place of x *= y."
            )
        return self._memory.holds

    def settled(self) -> "Symbol":
        """Return `current` as a node whose own value no change in place has replaced."""
        node = self.current
        return node if node._memory.holds is node else self._passed_on(self.exact)

    @property
    def dtype(self) -> Any:
        return np.dtype(self.exact or self.precision or float)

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
        return _deferred(operator.getitem, (self, index), {})

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        """Trace array methods, such as `x.mean()`, as the NumPy functions of the same name."""
        if name in ("sum", "mean", "max", "min", "std", "var", "clip", "all", "any", "ravel"):
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist"):
            return self.__float__
        if not name.startswith("_") and callable(method := getattr(np.ndarray, name, None)):
            return lambda *args, **kwargs: _deferred(method, (self, *args), kwargs)
        raise AttributeError(f"a tensor in a fused stage has no attribute '{name}'")

    def copy(self) -> "Symbol":
        if not self.is_array:
            return self
        copy = self._passed_on(self.exact)
        copy._memory.holds = self.current
        return copy

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype) in (np.dtype(float), np.dtype(self.precision or float)):
            return self._passed_on(None)
        return on_arrays(lambda array: namespace(array).asarray(array).astype(dtype), self)

    def _passed_on(self, exact: Any) -> "Symbol":
        """Make a new node with this one's value."""
        return Symbol("positive", (self,), self.dims, exact=exact)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `x += y` arrives with out=x, and rebinds x to the result.
        if outs := kwargs.pop("out", None):
            where = kwargs.pop("where", True) if method == "__call__" else True
            result = getattr(ufunc, method)(*inputs, **kwargs)
            return _write(outs[0], result if where is True else np.where(where, result, outs[0]))
        if all(map(_is_boolean, inputs)) and (self.is_array or ufunc is np.bitwise_xor):
            ufunc = _ON_BOOLEANS.get(ufunc, ufunc)
        if method != "__call__" or kwargs or ufunc.__name__ not in FORMULAS:
            return _deferred(getattr(ufunc, method), inputs, kwargs)
        if ufunc.__name__ in _BITWISE and not all(map(_is_boolean, inputs)):
            raise UserError(
                "in a fused stage &, | and ~ work on comparisons only. Write n % 2 for n & 1."
            )
        if ufunc is np.power and isinstance(inputs[1], int | float) and inputs[1] in (2, 0.5):
            return _elementwise(np.square if inputs[1] == 2 else np.sqrt, inputs[0])
        return _elementwise(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (out := kwargs.pop("out", None)) is not None:
            return _write(out, function(*args, **kwargs))
        rewrite = _REWRITES.get((function, len(args)))
        return rewrite(*args) if rewrite and not kwargs else _deferred(function, args, kwargs)


def constant(value: float, like: Symbol | None = None) -> Symbol:
    """Make the symbol of a fixed number, or of an array of it with the shape of `like`."""
    number = Symbol("constant", payload=float(value))
    if like is None or not like.is_array:
        return number
    return Symbol("positive", (number,), like.dims, owner=like.owner, precision=like.precision)


def on_arrays(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function(*args)`. On symbols it is not traced, but called between the fused passes."""
    return on_arrays_like(None, function, *args)


def on_arrays_like(sample: Any, function: Callable[..., Any], *args: Any) -> Any:
    """`on_arrays`, for a function whose new arrays have the shapes of `sample`.

    Without a sample, tracing calls the function once to learn them, which takes time and memory.
    """
    if not any(isinstance(arg, Symbol) for arg in args):
        return function(*args)
    operands = tuple(arg for arg in args if isinstance(arg, Symbol))

    @functools.cache
    def constants(xp: Any) -> list[Any]:
        return [xp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args]

    def call(*values: Any) -> Any:
        xp = next((each for each in map(namespace, values) if each is not np), np)
        given = map(_as_exact, operands, values)
        return function(*(next(given) if isinstance(arg, Symbol) else arg for arg in constants(xp)))

    # Whether the function does all its work through jobs, so that a recording needs no Python.
    vars(call)["launches"] = hasattr(getattr(function, "func", function), "launches")
    samples = [_sample(each) for each in operands] if sample is None else []
    sample = _try_out(call, operands, samples) if samples else sample
    outputs = tuple(sample) if isinstance(sample, tuple) else (sample,)
    node = Symbol("call", operands, payload=call)
    node.fixed = tuple(arg for arg in args if not isinstance(arg, Symbol))
    results = []
    for index, output in enumerate(map(np.asarray, outputs)):
        exact = output.dtype if output.dtype.kind in "biu" else None
        result = Symbol("result", (node,), output.shape or None, index, node.owner, exact=exact)
        for operand, array in zip(operands, samples, strict=False):
            if np.may_share_memory(output, array):
                result._memory.overlapping = operand._memory.overlapping
                result._memory.overlapping.append(result._memory)
        results.append(result)
    if isinstance(sample, tuple):
        return getattr(type(sample), "_make", tuple)(results)
    return results[0]


def _as_exact(symbol: Symbol, value: Any) -> Any:
    """Convert a stored float back to the booleans or whole numbers that its symbol stands for."""
    return value if symbol.exact is None else namespace(value).asarray(value, symbol.exact)[()]


def _sample(symbol: Symbol) -> Any:
    """Make a value for a symbol that most functions accept.

    0 is a valid index, and a square matrix is invertible.
    """
    if symbol.exact is not None:
        return np.zeros(symbol.shape, symbol.exact)
    if symbol.ndim > 1 and symbol.shape[-1] == symbol.shape[-2]:
        return np.ones(symbol.shape) + np.eye(symbol.shape[-1])
    return np.ones(symbol.shape) if symbol.is_array else 1.0


@np.errstate(all="ignore")
def _try_out(call: Callable[..., Any], operands: tuple[Symbol, ...], samples: list[Any]) -> Any:
    """Run `call` on samples, to read off the shapes of its results. They must be fixed."""

    def shapes(result: Any) -> list[Shape]:
        return [np.shape(leaf) for leaf in trees.flatten(result).values()]

    result = call(*samples)
    if result is None:
        raise UserError(
            "a fused stage cannot use a function that only changes its argument, such as "
            "np.copyto or x.fill. Assign a new value instead."
        )
    if any(map(_is_boolean, operands)):
        flipped = [
            ~x if _is_boolean(each) else x for each, x in zip(operands, samples, strict=True)
        ]
        if shapes(call(*flipped)) != shapes(result):
            raise UserError(
                "a fused stage cannot make a tensor whose shape changes while it trains. "
                "Write np.where(chosen, x, 0) in place of x[chosen]."
            )
    return result


class OfCount(NamedTuple):
    """A schedule: a Python function of a count that rises by at most 1 at each update."""

    function: Callable[[Any], float]

    def __call__(self, count: Any) -> float:
        return self.function(count)


def on_count(function: Callable[[Any], float], count: Any) -> Any:
    """Call `function(count)`. On a symbol it is called for every update, and not while tracing."""
    if not isinstance(count, Symbol):
        return function(count)
    return Symbol("result", (Symbol("call", (count,), payload=OfCount(function)),), payload=0)


def in_order(roots: Iterable[Symbol], stop: Callable[[Symbol], bool] | None = None) -> list[Symbol]:
    """Sort all that `roots` depend on, arguments first. The search ends where `stop` holds."""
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
            if stop is None or not stop(node):
                stack.extend((arg, False) for arg in reversed(node.args))
    return order


def loop_body(roots: Iterable[Symbol], stored: Container[Symbol] = ()) -> list[Symbol]:
    """List the array nodes that one loop visits: those it loads, and those it computes."""
    order = in_order(roots, lambda node: not node.is_array or is_loaded(node, stored))
    return [node for node in order if node.is_array]


def is_loaded(node: Symbol, stored: Container[Symbol] = ()) -> bool:
    """Say whether a loop reads a node from memory, as opposed to computing it."""
    return node.op in ("input", "result") or node in stored


def _elementwise(function: Any, *inputs: Any) -> Any:
    """Make the node of an elementwise function, or a call if its operands must broadcast."""
    shapes = {each.dims for each in inputs if isinstance(each, Symbol) and each.is_array}
    if len(shapes) > 1 or any(not isinstance(each, Symbol) and np.ndim(each) for each in inputs):
        return on_arrays(function, *inputs)  # A loop over one index cannot broadcast.
    args = tuple(each if isinstance(each, Symbol) else constant(each) for each in inputs)
    name = function.__name__
    is_boolean = name in PREDICATES or (name == "where" and all(map(_is_boolean, inputs[1:])))
    return Symbol(name, args, shapes.pop() if shapes else None, exact=_BOOL if is_boolean else None)


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", float) == _BOOL


def _write(out: Any, result: Any) -> Any:
    """Make `result` what every name of the array `out` stands for."""
    if not isinstance(out, Symbol) or not out.is_array:
        return result
    if getattr(result, "dims", None) != out.dims:
        result = result * constant(1, out)
    for memory in out._memory.overlapping:
        memory.holds = None
    result._memory = out._memory
    out._memory.holds = result
    return result


def _deferred(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Apply `on_arrays` to a function whose symbols may be nested, or passed by keyword."""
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
