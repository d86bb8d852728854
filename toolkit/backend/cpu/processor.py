"""The processor that kernels are compiled for. As in Numba, NUMBA_CPU_NAME and NUMBA_CPU_FEATURES
name another one.
"""

import functools
import os
from contextlib import suppress
from typing import NamedTuple


class Processor(NamedTuple):
    """A processor's `name` and `features`, as LLVM spells them."""

    name: str
    features: frozenset[str]

    @property
    def vector_bytes(self) -> int:
        """The size of a vector register; 0 on other processors, whose own BLAS knows them best."""
        return 64 if "avx512f" in self.features else 32 * ({"avx2", "fma"} <= self.features)

    @property
    def tiles(self) -> tuple[tuple[int, int], ...]:
        """The vectors across and the rows down of a product's tiles, widest first.

        Their sums must leave a few registers free.
        """
        return ((4, 6), (2, 8), (1, 8)) if self.vector_bytes == 64 else ((2, 6), (1, 8))

    @property
    def multiplies_bfloat16(self) -> bool:
        return "avx512bf16" in self.features


@functools.cache
def processor() -> Processor:
    from llvmlite import binding

    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        with suppress(RuntimeError):  # LLVM cannot tell on every system.
            features = binding.get_host_cpu_features().flatten()
    present = frozenset(each[1:] for each in (features or "").split(",") if each[:1] == "+")
    return Processor(name or binding.get_host_cpu_name(), present)
