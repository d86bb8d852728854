"""Thrust's sorts and cuSOLVER's factorizations, done by NumPy.

The real ones wait for the device, so each counts as a wait and is refused during capture.
"""

import ctypes
import math

import cupy
import numpy as np
from cupy_backends.cuda.api.runtime import CUDARuntimeError

from tests.gpu.substitute import machine


def sort(dtype, values, keys, shape):
    """Stand in for `cupy.cuda.thrust.sort`, which takes addresses."""
    if _wait("sort"):
        _view(values, shape, dtype).sort(kind="stable")


def argsort(dtype, indices, values, keys, shape):
    """Stand in for `cupy.cuda.thrust.argsort`, which takes addresses."""
    if _wait("argsort"):
        _view(indices, shape, np.int64)[...] = _view(values, shape, dtype).argsort(kind="stable")


def eigh(a, UPLO="L"):
    """Stand in for `cupy.linalg.eigh`."""
    return _factorize(np.linalg.eigh, a, UPLO)


def qr(a, mode="reduced"):
    """Stand in for `cupy.linalg.qr`, in the modes that give both factors."""
    return _factorize(np.linalg.qr, a, mode)


def _factorize(function, a, option):
    a = cupy.ascontiguousarray(a)
    is_real = _wait(function.__name__)
    given = _view(a.data.ptr, a.shape, a.dtype) if is_real else np.zeros(a.shape, a.dtype)
    return tuple(map(_on_device, function(given, option)))


def _on_device(values):
    """Make a device array without an upload, which the real library would not need."""
    array = cupy.empty(values.shape, values.dtype)
    _view(array.data.ptr, array.shape, array.dtype)[...] = values
    return array


def _wait(name):
    """Wait for the current stream, and say whether there is work to do: in a dry run, none."""
    if error := machine.library().substitute_wait(
        cupy.cuda.get_current_stream().ptr, name.encode()
    ):
        raise CUDARuntimeError(error)
    return not machine.state().dry


def _view(address, shape, dtype):
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)
