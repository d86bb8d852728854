"""A strict stand-in for CuPy, whose arrays are in the host's memory.

It has only the names and the arguments that the installed CuPy has, refuses to mix with NumPy's
arrays, runs kernels from their own source, and counts what would be a transfer or a wait.
"""

import functools
import inspect
import math
import operator
import os
import re
import threading
from collections import Counter
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

from tests.gpu import host_kernels

counts = Counter()
"""`transfers` and `waits` of the main thread, and `prefetches` of any other."""

machine = SimpleNamespace(gpus=2, memory=1 << 34, real_threads=False, tf32_products=0, opened=set())
_thread = threading.local()
launched = set()
"""The source and the name of each kernel that has run."""

# Their results have a size or a meaning that the host must read first.
_WAITING = {"get", "item", "tolist", "tobytes", "nonzero", "flatnonzero", "argwhere", "bincount"}
_WAITING |= {"unique", "compress", "histogram"}
_FROM_NOTHING = {"zeros", "ones", "empty", "full", "arange", "eye", "linspace"}
_GUARD = 64
_GUARD_BYTE = 0x5A


def _current():
    """Each thread starts on GPU 0, and takes memory on every GPU that it touches."""
    machine.opened.add(device := getattr(_thread, "device", 0))
    return device


def _visible():
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(named.split(",")) if named else machine.gpus


def _count(what):
    is_main = threading.current_thread() is threading.main_thread()
    counts[what if is_main else f"background {what}"] += 1


@contextmanager
def counting():
    """Yields a counter, which has what the block added once it has ended."""
    before, added = counts.copy(), Counter()
    yield added
    added.update(counts - before)


@functools.cache
def _parameters(function):
    """Names, and how many may be given by position. Cython has them in the docstring."""
    try:
        text = str(inspect.signature(function))
    except (TypeError, ValueError):
        text = function.__doc__.strip().splitlines()[0].replace("\\", "")
    inner = re.sub(r"'[^']*'|\[[^]]*]", "", text[text.index("(") + 1 : text.rindex(")")])
    words = [re.split("[:=]", each)[0].split()[-1] for each in inner.split(",") if each.strip()]
    words = [word for word in words if word not in ("self", "/")]
    star = next((k for k, word in enumerate(words) if word.startswith("*")), len(words))
    return set(words), math.inf if re.match(r"\*\w", "".join(words[star : star + 1])) else star


def _require_signature(function, args, kwargs):
    names, most = _parameters(function)
    if len(args) > most or (kwargs.keys() - names and not any("**" in name for name in names)):
        raise TypeError(f"CuPy's {function} does not take {len(args)} arguments and {list(kwargs)}")


def _down(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, ndarray):
        if value.device.id != _current():
            raise ValueError("an array is on another GPU than the current one")
        return value._host
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_down, value))
    return value


def _up(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_up, value))
    return value


def _call(name, theirs, ours, args, kwargs):
    _require_signature(theirs, args, kwargs)
    if name in _WAITING:
        _count("waits")
    result = ours(*_down(args), **{key: _down(value) for key, value in kwargs.items()})
    if name in ("item", "tolist", "tobytes", "shape", "ndim", "size", "iscomplexobj"):
        return result
    # Where NumPy gives a scalar or a Python number, CuPy gives an array without axes.
    result = np.asarray(result) if name == "count_nonzero" else result
    return kwargs["out"] if isinstance(kwargs.get("out"), ndarray) else _up(result)


def _key(key):
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, np.ndarray | list) for part in parts):
        _count("transfers")
    parts = tuple(part._host if isinstance(part, ndarray) else part for part in parts)
    if any(getattr(part, "dtype", None) == np.bool_ for part in parts):
        _count("waits")
    return parts


def _read(convert):
    def method(self, *args):
        _count("waits")
        return convert(self._host[()], *args)

    return method


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, host):
        self._host, self.device = np.asarray(host), Device(_current())
        if self._host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {self._host.dtype}")

    def __getattr__(self, name):
        theirs, ours = getattr(real.ndarray, name), getattr(self._host, name)
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(ours):
            _down(self)
            return lambda *args, **kwargs: _call(name, theirs, ours, args, kwargs)
        return _up(ours) if isinstance(ours, np.ndarray) else ours

    def get(self):
        _count("waits")
        return self._host.copy()

    def set(self, arr, stream=None):
        """On a stream, the copy is not there until that has been waited for."""
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        assert stream is None or _is_pinned(arr), "only pinned memory is copied in the background"
        _count("transfers")
        copy = functools.partial(np.copyto, self._host, arr)
        stream.queued.append(copy) if stream else copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if not all(isinstance(x, ndarray | np.ndarray) or np.isscalar(x) for x in inputs):
            return NotImplemented
        kwargs |= {"out": kwargs["out"][0]} if "out" in kwargs else {}
        return getattr(getattr(cupy, ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        module = functools.reduce(getattr, function.__module__.split(".")[1:], cupy)
        is_ours = all(issubclass(each, ndarray) for each in types)
        return getattr(module, function.__name__)(*args, **kwargs) if is_ours else NotImplemented

    def __getitem__(self, key):
        parts = _key(key)
        return ndarray(_down(self)[parts if any(x is ... for x in parts) else (*parts, ...)])

    def __setitem__(self, key, value):
        _down(self)[_key(key)] = _down(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __matmul__(self, other):
        return cupy.matmul(self, other) if isinstance(other, ndarray) else NotImplemented

    __bool__, __int__, __float__, __complex__ = map(_read, (bool, int, float, complex))
    __format__, __repr__ = _read(format), _read(repr)


class _Function:
    """One of CuPy's functions, done by NumPy's of the same name."""

    def __init__(self, name, theirs, ours):
        self._name, self._theirs, self._ours = name, theirs, ours

    def __call__(self, *args, **kwargs):
        name, first = self._name, args[0]
        first = first[0] if name in ("stack", "concatenate") else first
        if not (isinstance(first, ndarray) or name in _FROM_NOTHING or hasattr(self._ours, "nin")):
            raise TypeError(f"CuPy's {name} wants one of its arrays first, not {type(first)}")
        if name == "matmul" and _compute_types.get("f") == _KINDS.COMPUTE_TYPE_TF32:
            machine.tf32_products += args[0].ndim == args[1].ndim == 2
        result = _call(name, self._theirs, self._ours, args, kwargs)
        if isinstance(result, ndarray) and result.nbytes > machine.memory:
            raise real.cuda.memory.OutOfMemoryError(result.nbytes, 0)
        return result

    def at(self, a, indices, b):
        assert self._name == "add"
        _count("unordered sums")
        self._ours.at(_down(a), _key(indices), _down(b))


def _empty(shape, dtype=float):
    """Full of NaN, which shows what a kernel leaves out, and with a guard for what it overruns."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + _GUARD, _GUARD_BYTE, np.uint8)
    memory[:size] = 0xFF
    return np.ndarray(shape, dtype, memory)


def _asarray(copies):
    def asarray(a, *args, **kwargs):
        _require_signature(real.array if copies else real.asarray, (a, *args), kwargs)
        if isinstance(a, ndarray):
            made = (np.array if copies else np.asarray)(_down(a), *args, **kwargs)
            return a if made is a._host else ndarray(made)
        if np.ndim(a):  # A single value goes as the argument of a kernel.
            _count("transfers")
        made = np.array(a, *args, **kwargs)
        if made.nbytes > machine.memory:
            raise real.cuda.memory.OutOfMemoryError(made.nbytes, 0)
        return ndarray(made)

    return asarray


class Device:
    def __init__(self, device):
        assert 0 <= device < _visible()
        self.id, self._before = device, []

    def use(self):
        _thread.device = self.id

    def __enter__(self):
        self._before.append(_current())
        self.use()

    def __exit__(self, *exception):
        _thread.device = self._before.pop()


class Stream:
    def __init__(self, non_blocking=False):
        self.queued = []

    def record(self):
        return self

    def wait_event(self, event):
        assert isinstance(event, Stream)

    def synchronize(self):
        _count("waits")
        while self.queued:
            self.queued.pop(0)()


class _Pinned(bytearray):
    pass


def _is_pinned(array):
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, _Pinned)


def _raw_kernel(code, name):
    def kernel(grid, block, args):
        given = [_down(each) for each in args]
        host_kernels.launch(code, name, *grid, *block, given, machine.real_threads)
        launched.add((code, name))
        for memory in (each.base for each in given if isinstance(each, np.ndarray)):
            if getattr(memory, "dtype", None) == np.uint8:
                assert (memory[-_GUARD:] == _GUARD_BYTE).all(), f"{name} writes out of bounds"

    return kernel


class _Module(ModuleType):
    """Has a name only if `theirs` does. Those not in `own` are NumPy's."""

    def __init__(self, theirs, ours=None, **own):
        super().__init__(theirs.__name__)
        self._theirs, self._ours = theirs, ours
        for name, value in own.items():
            getattr(theirs, name)
            setattr(self, name, value)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        theirs, ours = getattr(self._theirs, name), getattr(self._ours, name)
        return _Function(name, theirs, ours) if callable(ours) and type(ours) is not type else ours


_KINDS, _compute_types = real._core._routines_linalg, {}
cupy = _Module(
    real,
    np,
    __version__=real.__version__,
    ndarray=ndarray,
    asarray=_asarray(copies=False),
    array=_asarray(copies=True),
    empty=_Function("empty", real.empty, _empty),
    RawKernel=_raw_kernel,
    linalg=_Module(real.linalg, np.linalg),
    _core=_Module(
        real._core,
        _routines_linalg=_KINDS,
        get_compute_type=lambda dtype: _compute_types.get(np.dtype(dtype).char),
        set_compute_type=lambda dtype, x: operator.setitem(_compute_types, np.dtype(dtype).char, x),
    ),
    cuda=_Module(
        real.cuda,
        Device=Device,
        Stream=Stream,
        get_current_stream=Stream,
        alloc_pinned_memory=_Pinned,
        memory=_Module(real.cuda.memory, OutOfMemoryError=real.cuda.memory.OutOfMemoryError),
        runtime=_Module(
            real.cuda.runtime,
            getDeviceCount=_visible,
            getDeviceProperties=lambda device: {"name": b"stand-in"},
            memGetInfo=lambda: (machine.memory, machine.memory),
        ),
    ),
)
for _name in ("record", "wait_event", "synchronize"):
    getattr(real.cuda.Stream, _name)
