"""CuPy's compiler replaced by g++, and a check of the arguments of raw kernels."""

import ctypes
import functools

import cupy
import numpy as np

from tests.gpu.substitute import building, machine

_unbuilt = {}


class _Parameter(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int), ("kind", ctypes.c_char), ("pointee_size", ctypes.c_int))


class _Entry(ctypes.Structure):
    _fields_ = (
        ("call", ctypes.c_void_p),
        ("most_threads", ctypes.c_uint),
        ("parameter_count", ctypes.c_int),
        ("parameters", ctypes.POINTER(_Parameter)),
    )


def compile_module(source, *args, **kwargs):
    """Stand in for CuPy's call of NVRTC."""
    path = building.module_path(source)
    if machine.state().dry:
        _unbuilt[bytes(path)] = source
    else:
        building.module(source)
    module = cupy.cuda.function.Module()
    module.load(bytes(path))
    return module


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def build_late(path):
    """Build a module from a dry run, when one of its kernels is first to run."""
    building.module(_unbuilt[path])


class CheckedKernel(cupy.RawKernel):
    """A `RawKernel` that checks its arguments, of which the driver would take any bytes."""

    def __call__(self, grid, block, args, **kwargs):
        if not machine.state().dry:
            parameters = _parameters(self.code, self.name)
            if len(args) != len(parameters):
                raise TypeError(f"{self.name} takes {len(parameters)} arguments, not {len(args)}")
            for place, (argument, parameter) in enumerate(zip(args, parameters, strict=True)):
                if fault := _mismatch(argument, *parameter):
                    raise TypeError(f"argument {place} of {self.name} is {fault}")
        super().__call__(grid, block, args, **kwargs)


@functools.cache
def _parameters(source, name):
    entry = _Entry.in_dll(ctypes.CDLL(str(building.module(source))), f"entry_{name}")
    parameters = entry.parameters[: entry.parameter_count]
    return [(each.size, each.kind.decode(), each.pointee_size) for each in parameters]


def _mismatch(argument, size, kind, pointee_size):
    """Say what is wrong with an argument, or nothing."""
    if isinstance(argument, cupy.ndarray):
        dtype = argument.dtype
        if argument.device.id != cupy.cuda.runtime.getDevice():
            return "on another GPU"
        if not argument.flags.c_contiguous:
            return "a strided array"
        fits = pointee_size < 0 or (dtype.kind, dtype.itemsize) == (kind, pointee_size)
        return "" if fits else f"an array of {dtype}"
    if isinstance(argument, cupy.cuda.MemoryPointer):
        return "" if pointee_size else "a pointer"
    value = np.asarray(argument)
    # A null pointer or a bare address is passed as an unsigned number.
    fits = (value.dtype.kind, value.nbytes) == ("u" if pointee_size else kind, size)
    return "" if fits else f"{value.nbytes} bytes of {value.dtype}"
