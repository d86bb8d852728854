"""CuPy's memory pool, with each new array full of NaN and followed by a guard."""

import cupy

from tests.gpu.substitute import machine

_GUARD_BYTES = 64  # As in substitute.h.


class GuardedPool(cupy.cuda.MemoryPool):
    """A pool that tells the substitute where each array ends."""

    def malloc(self, size):
        pointer = super().malloc(size and size + _GUARD_BYTES)
        if size:
            machine.library().substitute_new_array(pointer.ptr, size)
        return pointer
