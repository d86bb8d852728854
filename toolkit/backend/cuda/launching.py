"""Compiling CUDA source through CuPy, which keeps the result on disk, and launching its kernels."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend.arrays import Array, namespace
from toolkit.backend.cuda.runtime import import_cupy

THREADS = 256
"""The usual number of threads in a block."""
MOST_THREADS = 1024
WARP = 32

# Kernels loop over what a grid of this size leaves.
_MOST_BLOCKS = 1 << 16
# Enough to fill a large GPU. They are not read from the device, so that bits do not depend on it.
_BUSY_BLOCKS, _BUSY_THREADS = 256, 1 << 18
_VERY_WIDE = 1 << 14
_PASSED_AS_THEY_ARE = frozenset([int, float, np.uint64])
_NULL = np.uint64(0)


@functools.cache
def source_in(name: str) -> str:
    """Read a CUDA source file of this package."""
    return (Path(__file__).parent / "kernels" / name).read_text("utf-8")


class Columns(NamedTuple):
    """How blocks share the sums down the columns of a matrix. See `Columns` in the prelude."""

    rows: int
    width: int
    lanes: int
    parts: int
    threads: int

    @property
    def blocks(self) -> int:
        return -(-self.width // self.lanes) * self.parts

    def arguments(self, xp: Any) -> tuple[Any, ...]:
        """Give a kernel's `COLUMNS`, with room for up to two sums of each column."""
        partial = xp.empty((self.parts, 2, self.width)) if self.parts > 1 else None
        return self.rows, self.width, self.lanes, self.parts, partial


@functools.lru_cache(maxsize=1024)
def columns_of(rows: int, width: int, neighbours: int = 0, threads: int = 0) -> Columns:
    """Plan the sums down columns, of which `neighbours` at a time lie side by side in memory."""
    lanes = min(WARP, _power_of_two(neighbours or width))
    threads = threads or min(MOST_THREADS, max(WARP, lanes * _power_of_two(rows // 4)))
    wanted = _BUSY_THREADS // (-(-width // lanes) * threads)
    parts = max(1, min(wanted, _BUSY_BLOCKS, rows * lanes // (4 * threads)))
    return Columns(rows, width, lanes, parts, threads)


class RowGroups(NamedTuple):
    """How threads share the rows of a matrix, `size` to a row. See `ThreadGroup` in the prelude."""

    blocks: int
    threads: int
    size: int

    def turns(self, loops: int) -> list[tuple[Any, ...]]:
        """Return a kernel's `GROUPS` arguments for each launch.

        Where blocks share a row, there is a launch for each of the kernel's `loops` along the row.
        """
        if self.size <= self.threads:
            return [(self.size, 0, None)]
        shares = import_cupy().empty(2 * self.blocks)
        return [(self.size, turn, shares) for turn in range(loops)]


def groups_for(rows: int, width: int) -> RowGroups:
    """Plan a kernel that works by rows. A few very long rows get several blocks each."""
    if width > _VERY_WIDE and 0 < rows < _BUSY_BLOCKS // 2:
        pieces = min(-(-_BUSY_BLOCKS // rows), width // (4 * THREADS))
        return RowGroups(rows * pieces, THREADS, pieces * THREADS)
    size = WARP if width <= MOST_THREADS else THREADS if width <= _VERY_WIDE else MOST_THREADS
    threads = max(size, THREADS)
    return RowGroups(min(-(-rows * size // threads), _MOST_BLOCKS), threads, size)


class Kernels:
    """The kernels of one CUDA source, with `real` as `dtype` and the `constants` as macros.

    Each compiles at its first launch.
    """

    def __init__(self, source: str, dtype: Any, **constants: object) -> None:
        real = {"float32": "float", "float64": "double"}[np.dtype(dtype).name]
        macros = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        self.source = f"typedef {real} real;\n{macros}{source_in('prelude.cuh')}\n{source}"
        self._found: dict[str, Any] = {}

    def over_elements(self, name: str, count: int, *arguments: Any) -> None:
        """Launch a kernel with a thread for each of `count` elements."""
        self.launch(name, min(-(-count // THREADS), _MOST_BLOCKS), THREADS, *arguments)

    def over_rows(self, name: str, rows: int, width: int, *arguments: Any) -> None:
        """Launch a kernel with a thread group for each row. Its last arguments are the sizes."""
        groups = groups_for(rows, width)
        for turn in groups.turns(loops=3):
            self.launch(name, groups.blocks, groups.threads, *arguments, rows, width, *turn)

    def over_columns(self, name: str, columns: Columns, *arguments: Any) -> None:
        """Launch a kernel that sums down columns. Its last arguments are `COLUMNS`."""
        layout = columns.arguments(import_cupy())
        self.launch(name, columns.blocks, columns.threads, *arguments, *layout)

    def launch(self, name: str, blocks: int, threads: int, *arguments: Any) -> None:
        """Launch a kernel on a given grid. An argument of None is passed as a null pointer."""
        if name not in self._found:
            self._found[name] = import_cupy().RawKernel(self.source, name)
        if blocks:
            passed = [x if type(x) in _PASSED_AS_THEY_ARE else _passed(x) for x in arguments]
            self._found[name]((blocks,), (threads,), tuple(passed))


kernels_of = functools.cache(Kernels)


def kernels_in(name: str, like: Array, **constants: object) -> Kernels:
    """Give the kernels of the file `name`.cu, in the precision of `like`."""
    return kernels_of(source_in(f"{name}.cu"), like.dtype, **constants)


def packed(x: Array | None, like: Array | None = None) -> Array:
    """Make an array contiguous, and give it the dtype of `like`. None stays None."""
    if x is None or (x.flags.c_contiguous and (like is None or x.dtype == like.dtype)):
        return x
    return x.astype((x if like is None else like).dtype, order="C")


def empty(like: Array, *shape: int) -> Array:
    """Allocate on the device and in the dtype of `like`, by default with its shape too."""
    return namespace(like).empty(shape or like.shape, like.dtype)


def result_like(like: Array, out: Array | None) -> Array:
    """Give `out` if a kernel can write an array like `like` there, and else a new array."""
    suits = out is not None and out.dtype == like.dtype and out.flags.c_contiguous
    return out if suits else empty(like)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _passed(argument: Any) -> Any:
    """Convert an argument to the type that kernels declare: a 64-bit number or a pointer."""
    if argument is None:
        return _NULL
    if isinstance(argument, np.floating):
        return float(argument)
    return int(argument) if isinstance(argument, int | np.integer | np.bool_) else argument
