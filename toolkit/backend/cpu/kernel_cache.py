"""The disk cache of machine code, so that a kernel is compiled once for each user.

Each file ends in a checksum. One that fails it counts as missing, and is written again.
"""

import functools
import gc
import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite

from toolkit.backend import random
from toolkit.backend.cpu.processor import processor
from toolkit.errors import KernelWarning
from toolkit.system.files import NO_SPACE, cache_folder, source_digest, write_atomically

_CHECKSUM_BYTES = 32

compiling: list[Callable[[], None]] = []
"""Callbacks, each called once, when a kernel first has to be compiled, and then forgotten."""


def machine_code(identity: str, compile_it: Callable[[], bytes]) -> bytes:
    """Give the object file of the kernel that `identity` describes, compiled only if need be."""
    path = kernel_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.o"
    with suppress(OSError):
        content = path.read_bytes()
        if content[-_CHECKSUM_BYTES:] == _checksum(path, code := content[:-_CHECKSUM_BYTES]):
            return code
    while compiling:
        compiling.pop()()
    collects = gc.isenabled()
    gc.disable()  # Collections would take a tenth of the compiler's time.
    try:
        code = compile_it()
    finally:
        if collects:
            gc.enable()
    try:
        write_atomically(path, code + _checksum(path, code))
    except OSError as error:
        if error.errno in NO_SPACE:
            _warn_once(error.strerror)
    return code


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


@functools.cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"cannot write to the cache {cache_folder()}: {cause}. Every run will compile its kernels "
        "again. Make room there, or name another folder in TOOLKIT_CACHE_DIR.",
        KernelWarning,
        stacklevel=1,
    )


@functools.cache
def kernel_folder() -> Path:
    """Give the folder of the compiled kernels.

    It is named after the processor, the compiler, and all the source that kernels are built from.
    That is this package, `compiler.formulas`, and `backend.random` for the mixer of dropout.
    """
    here, (name, features) = Path(__file__).parent, processor()
    others = Path(random.__file__), here.parent / "compiler" / "formulas.py"
    made_of = [name, sorted(features), llvmlite.__version__, source_digest(here)]
    digest = hashlib.sha256(repr([*made_of, *map(Path.read_bytes, others)]).encode())
    return cache_folder() / "kernels" / digest.hexdigest()[:16]
