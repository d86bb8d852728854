"""Checks that indices and labels are in range, for a step that must not wait for the device.

CuPy wraps an index that is out of range, where NumPy raises. So a kernel notes the first such value
on the device, and the host raises the CPU's error when it next reads a loss.
"""

from typing import NamedTuple

import numpy as np

from toolkit.backend.arrays import Array, may_read
from toolkit.backend.cuda.launching import kernels_of, packed, source_in
from toolkit.backend.device import active_backend

# A note has the value above these bits, and the code of its range in them.
_CODE_BITS = 16
_CODES: dict["IndexRange", int] = {}
_FOUND_LATE = (
    "The GPU found this in one of the last steps. With backend=numpy it is raised where it happens."
)


class IndexRange(NamedTuple):
    """The integers from `low` to below `high`, and the error for any other.

    `{}` in the `message` stands for the value, and `key` names the argument that held it.
    """

    low: int
    high: int
    error: type[Exception]
    message: str
    key: str = ""

    def error_for(self, value: object, more: str = "") -> Exception:
        """Make the error for a value. `more` is a further sentence."""
        message = self.message.format(value)
        message = f"{message.rstrip('.')}. {more}" if more else message
        return self.error(message, self.key) if self.key else self.error(message)

    def check(self, values: Array) -> None:
        """Raise for a value that is out of range: now if that needs no wait, and else later."""
        if may_read(values):
            if (wrong := (values < self.low) | (values >= self.high)).any():
                raise self.error_for(values[wrong][0])
            return
        values = packed(values.astype(np.int64, copy=False))
        given = values, values.size, self.low, self.high, device_note(), self.code
        kernels_of(source_in("arrays.cu"), "f").over_elements("check_range", values.size, *given)

    @property
    def code(self) -> int:
        """The number by which a kernel that does its own checking names this range."""
        return _CODES.setdefault(self, len(_CODES) + 1)


def device_note() -> Array | None:
    """Give the place where kernels note a value that is out of range."""
    backend = active_backend()
    return backend and backend.out_of_range


def raise_if_noted(note: Array) -> None:
    """Raise the error that a kernel has noted, if any. This waits for the device."""
    if found := int(note.view(np.int64)):
        note[...] = 0
        value, code = divmod(found, 1 << _CODE_BITS)
        raise list(_CODES)[code - 1].error_for(value, _FOUND_LATE)
