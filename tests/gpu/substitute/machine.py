"""The substitute's settings, and the log of what its devices do."""

import ctypes
import functools
from contextlib import contextmanager
from typing import NamedTuple

from tests.gpu.substitute import building

_ORDERS = ("forward", "backward", "shuffled")
_open_logs = []


class Machine(ctypes.Structure):
    """The struct of this name in substitute.h."""

    _fields_ = (
        ("memory", ctypes.c_size_t),
        *((name, ctypes.c_int) for name in ("gpus", "dry", "order", "counting")),
        ("opened", ctypes.c_uint),
    )


class Operation(NamedTuple):
    """One thing that a device was asked to do. Fields that do not apply are empty or 0."""

    kind: str
    """launch, product, copy, memset, upload, download, wait or graph_launch."""
    name: str = ""
    """The kernel of a launch, or the call that waited."""
    blocks: int = 0
    threads: int = 0
    bytes: int = 0
    m: int = 0
    """As in cuBLAS, a product is `batch` times [m, k] by [k, n], in column-major order."""
    n: int = 0
    k: int = 0
    batch: int = 0
    input_type: str = ""
    """float32, float64 or bfloat16."""
    compute_type: str = ""
    """32F, 32F_FAST_TF32 or 64F."""
    replayed: bool = False
    """Whether a graph did it. What is captured counts at each replay, and not before."""
    main_thread: bool = True


@functools.cache
def library():
    """Load the substitute for the driver and the runtime."""
    loaded = ctypes.CDLL(str(building.driver()))
    loaded.substitute_take_operations.restype = ctypes.c_char_p
    loaded.substitute_new_array.argtypes = ctypes.c_void_p, ctypes.c_size_t
    loaded.substitute_wait.argtypes = ctypes.c_void_p, ctypes.c_char_p
    return loaded


@functools.cache
def state():
    """Give the `Machine` that the library reads."""
    return Machine.in_dll(library(), "substitute_machine")


@contextmanager
def settings(**values):
    """Change the machine inside a block.

    Args:
        gpus: How many there are, unless CUDA_VISIBLE_DEVICES names some. Usually 2.
        memory: The bytes of each GPU, including those that CuPy's pools hold. Usually 16 GiB.
        order: In which the blocks and threads of our kernels run: forward, backward or shuffled.
        dry: See `dry`.
    """
    if "order" in values:
        values["order"] = _ORDERS.index(values["order"])
    before = {name: getattr(state(), name) for name in values}
    try:
        for name, value in values.items():
            setattr(state(), name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(state(), name, value)


def dry():
    """Count kernels and products in a block without building or running them.

    Every download gives zeros.
    """
    return settings(dry=True)


@contextmanager
def opened_gpus():
    """Yield a set, which after the block holds the GPUs on which it needed a context."""
    opened = set()
    with settings(opened=0):
        yield opened
        opened.update(number for number in range(32) if state().opened >> number & 1)


@contextmanager
def counting():
    """Yield a list, which after the block holds its `Operation`s in order. Blocks may nest."""
    _collect()
    _open_logs.append(operations := [])
    state().counting = True
    try:
        yield operations
    finally:
        _collect()
        _open_logs[:] = [each for each in _open_logs if each is not operations]
        state().counting = bool(_open_logs)


def _collect():
    operations = list(map(_parse, library().substitute_take_operations().decode().splitlines()))
    for log in _open_logs:
        log.extend(operations)


@functools.cache
def _parse(line):
    fields = dict(word.split("=") for word in line.split())
    types = Operation.__annotations__
    return Operation(**{k: v if types[k] is str else types[k](int(v)) for k, v in fields.items()})
