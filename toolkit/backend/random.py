"""Random numbers as a function of a key and a position.

There is no stream to save or to advance, so a draw is the same on every backend, after a resume,
and however a batch is cut. The mixer is SplitMix64 (Steele, Lea and Flood, 2014); NumPy's own
generators may change between its releases.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array, Shape, namespace

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 1 << 16
_MOST_RANKED = 1 << 13


def key(seed: int, purpose: str, *counters: int) -> int:
    """The 64-bit key of one use of randomness, such as `key(seed, "order", epoch)`."""
    text = "/".join([str(seed), purpose, *map(str, counters)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def subkey(key: int, counter: Any) -> Any:
    """A key for each value of a counter. If that is on a device, the key stays there."""
    xp = namespace(counter)
    with np.errstate(over="ignore"):
        return mix(np.uint64(key) + xp.asarray(counter).astype(np.uint64) * GOLDEN)


def mix(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def bits(key: int, count: int, start: int = 0, xp: Any = np) -> Array:
    """The 64-bit draws at positions `start` to `start + count`. No two are equal."""
    positions = xp.arange(start + 1, start + count + 1, dtype=np.uint64)
    return mix((np.uint64(key) if isinstance(key, int) else key) + positions * GOLDEN)


def uniform(key: int, shape: Shape, xp: Any = np) -> Array:
    """float64 draws from [0, 1)."""
    if xp is not np:
        return _shares(key, math.prod(shape), 0, xp).reshape(shape)
    return _in_blocks(shape, lambda start, count: _shares(key, count, start))


def normal(key: int, shape: Shape) -> Array:
    """float64 draws from N(0, 1), by Box and Muller's transform."""

    return _in_blocks(shape, lambda start, count: normal_at(key, start, count))


def normal_at(key: int, start: int, count: int, xp: Any = np) -> Array:
    """The draws of `normal` at positions `start` to `start + count`."""
    pairs = _shares(key, 2 * count, 2 * start, xp)
    return xp.sqrt(-2 * xp.log1p(-pairs[::2])) * xp.cos(2 * np.pi * pairs[1::2])


def _shares(key: int, count: int, start: int, xp: Any = np) -> Array:
    return (bits(key, count, start, xp) >> np.uint64(11)) * 2.0**-53


def _in_blocks(shape: Shape, draw: Callable[[int, int], Array]) -> Array:
    """An array filled by `draw(start, count)`, a block at a time to keep temporaries small."""
    flat = (values := np.empty(shape)).reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        flat[start : start + _BLOCK] = draw(start, min(_BLOCK, flat.size - start))
    return values


def permutation(key: int, count: int, xp: Any = np) -> Array:
    draws = bits(key, count, xp=xp)
    if xp is np or count > _MOST_RANKED:
        return xp.argsort(draws)
    # A GPU's sort waits. So each draw counts the smaller ones, which gives its place.
    order = xp.empty(count, np.int64)
    order[(draws < draws[:, None]).sum(axis=1)] = xp.arange(count)
    return order


def coarse_uniform(key: int, shape: Shape, xp: Any = np) -> Array:
    """float32 draws from [0, 1)."""
    draws = bits(key, math.prod(shape), xp=xp) >> np.uint64(40)
    return (draws.astype(np.float32) * np.float32(2.0**-24)).reshape(shape)


def noise(key: int, shape: Shape, xp: Any = np) -> Array:
    """float32 draws from N(0, 1): coarser than `normal`, and several times as fast."""
    count = math.prod(shape)
    halves = bits(key, -(-count // 2), xp=xp).view(np.uint32).reshape(2, -1)
    radii, angles = ((halves >> np.uint32(8)).astype(np.float32) + 1) * np.float32(2.0**-24)
    radii, angles = xp.sqrt(-2 * xp.log(radii)), np.float32(2 * math.pi) * angles
    return xp.concatenate([radii * xp.cos(angles), radii * xp.sin(angles)])[:count].reshape(shape)


def symmetric_beta(key: int, alpha: float) -> float:
    """One draw from Beta(alpha, alpha), through Student's t by Bailey's polar method."""
    u, v = uniform(key, (2,)).tolist()
    cosine = math.cos(2 * math.pi * v)
    # t²/ν is cos²·(u^(−1/α) − 1). This form of t/√(ν + t²) cannot overflow.
    inner = (1 - u) ** (1 / alpha)
    return (1 + cosine * math.sqrt((1 - inner) / (inner + (1 - inner) * cosine**2))) / 2
