"""Dropout, which draws its mask as it goes."""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import portion
from toolkit.backend.cpu.intrinsics.scalar import mix
from toolkit.backend.random import GOLDEN


def draw(key: Array, start: int, threshold: Any, kept: Array, part: int, parts: int) -> None:
    """Note for each element whether its draw reaches `threshold`.

    The draws are those of `random.bits` for `key[0]`, from the position `start`.
    """
    first, last = portion(len(kept), part, parts)
    own, position = kept[first:last], key[0] + np.uint64(start + first) * GOLDEN
    for i in range(len(own)):
        position += GOLDEN
        own[i] = mix(position) >= threshold


def drop(x: Array, kept: Array, scale: Any, y: Array, part: int, parts: int) -> None:
    """Compute y = x·scale where an element is `kept`, and x·0 elsewhere."""
    first, last = portion(len(x), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        y[i] = x[i] * (scale if kept[i] else scale - scale)
