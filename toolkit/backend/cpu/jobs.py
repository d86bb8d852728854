"""Jobs: compiled functions that the thread pool runs, and that a recording can repeat.

The machine code of each is `entry(words, part, parts)`, where `words` is the address of its
arguments as 64-bit words. An array is its address and its shape, a float is a double, and a tuple
is its elements in turn. So a call is plain data, and a whole step is a list of them.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array, address_of
from toolkit.backend.cpu.kernel_cache import machine_code
from toolkit.backend.recording import current_recording
from toolkit.backend.threads import current_mailbox

_PACKAGE = "toolkit.backend.cpu"
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
_FORMATS = {int: "q", bool: "q", np.int64: "q", np.uint64: "Q"}
_FORMATS |= dict.fromkeys([float, np.float32, np.float64], "d")
_engines: list[Any] = []


class CompiledJob:
    """The function `name` of a module of `kernels`, or of generated source.

    `job(parts, *arguments)` shares its `parts` among the active backend's threads. It is
    compiled for each combination of argument types. With `options`, `name` is a factory that takes
    them and returns the function.
    """

    def __init__(self, origin: str, name: str, options: tuple[Any, ...] | None = None) -> None:
        self._recipe = origin, name, options
        self._compiled: dict[tuple[Any, ...], tuple[int, struct.Struct]] = {}
        self.of = functools.cache(lambda *options: CompiledJob(origin, name, options))

    def __call__(self, parts: int, *arguments: Any) -> None:
        launch(*self.bound(parts, *arguments))

    def bound(self, parts: int, *arguments: Any) -> tuple[bytes, list[Array]]:
        """Give the arguments of `launch`: the call as words, and the arrays that they point to."""
        words: list[Any] = []
        arrays: list[Array] = []
        kinds = _flatten(arguments, words, arrays)
        if (found := self._compiled.get(kinds)) is None:
            address = _load(machine_code(repr((self._recipe, kinds)), lambda: self._compile(kinds)))
            found = self._compiled[kinds] = address, struct.Struct(f"qq{_format(kinds)}")
        return found[1].pack(found[0], parts, *words), arrays

    def prepared(self, parts: Callable[[], int], *arguments: Any) -> Callable[[], None]:
        """Give a function that launches the job in `parts()`, and binds its arguments only once."""
        bind = functools.cache(lambda count: self.bound(count, *arguments))
        return lambda: launch(*bind(parts()))

    def entry(self, *samples: Any) -> int:
        """Give the address at which other jobs call this one, with arguments like `samples`."""
        return int(struct.unpack_from("q", self.bound(1, *samples)[0])[0])

    def here(self, *arguments: Any) -> Callable[[], None]:
        """Give a function that does the whole job on its own thread, outside any recording."""
        call, arrays = self.bound(1, *arguments)
        function = functools.partial(_ENTRY(*struct.unpack_from("q", call)), call[16:], 0, 1)
        vars(function)["arrays"] = arrays
        return function

    def _compile(self, kinds: tuple[Any, ...]) -> bytes:
        from toolkit.backend.cpu.intrinsics.compiling import compile_job

        origin, name, options = self._recipe
        if origin.isidentifier():
            scope = vars(import_module(f"{_PACKAGE}.kernels.{origin}"))
        else:
            exec(origin, scope := {"__name__": __name__})
        return compile_job(scope[name] if options is None else scope[name](*options), kinds)


def launch(call: bytes, arrays: Iterable[Array]) -> None:
    """Run a bound job on the thread pool, and add it to any recording."""
    mailbox = current_mailbox()
    _share()(call, len(mailbox) > 1 and address_of(mailbox), len(mailbox))
    if (recording := current_recording()) is not None:
        recording.add_job(call, arrays)


@functools.cache
def _share() -> Any:
    return _ENTRY(kernels.threads.share.entry(...))


def _flatten(values: Any, words: list[Any], arrays: list[Array]) -> tuple[Any, ...]:
    """Add the words and the arrays of some arguments to the lists, and give their types."""
    kinds: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int:
            words.append(value)
            kinds.append(int)
        elif kind is np.ndarray:
            assert value.flags.c_contiguous
            words += (address_of(value), *value.shape)
            arrays.append(value)
            kinds.append(value.dtype.char + "012345"[value.ndim])
        elif kind is tuple:
            kinds.append(_flatten(value, words, arrays))
        elif kind is Address:
            words.append(address_of(value.array))
            arrays.append(value.array)
            kinds.append(int)
        elif value is ...:
            kinds.append(value)
        else:
            words.append(value)
            kinds.append(kind if kind in _OWN_KINDS else int)
    return tuple(kinds)


_OWN_KINDS = frozenset([float, np.float32, np.float64, np.uint64])


class Address:
    """An array in any layout, which a job gets as the address of its first element."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


def _format(kind: Any) -> str:
    """Give the `struct` format of the words of one type."""
    if isinstance(kind, tuple):
        return "".join(map(_format, kind))
    return "q" * (1 + int(kind[1:])) if isinstance(kind, str) else _FORMATS.get(kind, "")


def _load(code: bytes) -> int:
    """Load an object file for good, and give the address of its entry."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    # Each has an engine of its own, since files from several compilations share symbol names.
    _engines.append(engine := binding.create_mcjit_compiler(binding.parse_assembly(""), machine))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address("entry"))


class _Names:
    """An object whose attributes are made from their names, when they are first used."""

    def __init__(self, make: Callable[[str], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, self._make(name))


kernels: Any = _Names(lambda module: _Names(functools.partial(CompiledJob, module)))
"""Every job of the package `kernels`, as `kernels.<module>.<function>`."""


@functools.cache
def generated(source: str, name: str, dtype: str) -> CompiledJob:
    """Make a job of a function in generated source, in which `real` is `dtype`."""
    header = (
        "import numpy as np\n"
        f"from {_PACKAGE}.intrinsics.calls import address, portion\n"
        f"from {_PACKAGE}.intrinsics.scalar import accumulate, exp, tanh\n"
        f"from {_PACKAGE}.intrinsics.compiling import on_separate_arrays\n"
        f"real = np.{dtype}\n"
        "TINY = np.finfo(real).tiny\n"
    )
    return CompiledJob(header + source, name)
