"""Building the substitute's libraries and CUDA source with g++, into the user's cache."""

import fcntl
import functools
import hashlib
import importlib.metadata
import importlib.util
import re
import subprocess
from pathlib import Path

from toolkit.system.files import cache_folder

NATIVE = Path(__file__).with_name("native")
_DRIVER = ["devices.cpp", "memory.cpp", "modules.cpp", "streams.cpp", "threads.cpp"]
_COMMON = ["-std=c++17", "-fPIC", "-pipe", "-fno-strict-aliasing", f"-I{NATIVE}"]
_KERNELS = ["-fvisibility=hidden", "-fno-exceptions", "-fno-math-errno", "-w"]
_KERNEL = re.compile(
    r'(?:^KERNEL|extern "C"\s+__global__\s+void)\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\s*\(',
    re.M,
)
_PRECOMPILED = re.compile(r"#include <cupy/(complex.cuh|carray.cuh|atomics.cuh|math_constants.h)>")
_TOUCH_SHARED = "EXPORTED void touch_shared() { __shared__ volatile char byte; byte = 0; }"


class BuildError(RuntimeError):
    """g++ has refused a source."""


def package_folder(name):
    """Find a package without importing it."""
    return Path(importlib.util.find_spec(name).origin).parent


def binding(name):
    """Find one of CuPy's extension modules, such as `api/runtime`."""
    return next((package_folder("cupy_backends") / "cuda").glob(f"{name}.*.so"))


def symbols(library, *options):
    """List the symbols of a shared library, each as the words that nm prints."""
    listed = subprocess.check_output(["nm", *options, library], text=True)
    return [line.split() for line in listed.splitlines()]


@functools.cache
def folder():
    """Give the folder for what is built. It changes with all that a build depends on."""
    compiler = subprocess.check_output(["g++", "--version"])
    wheel = importlib.metadata.version("cupy-cuda13x").encode()
    sources = [file.read_bytes() for file in (Path(__file__), *sorted(NATIVE.iterdir()))]
    return cache_folder() / "substitute" / _digest(b"".join([compiler, wheel, *sources]))


def driver():
    """Build the library that stands in for the driver and the runtime."""
    sources = "".join(f'#include "{name}"\n' for name in _DRIVER)
    flags = ["-O2", "-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic", "-fno-semantic-interposition"]
    return _build(folder() / "libcuda.so.1", sources, lambda: flags)


def cublas():
    """Build the library that stands in for cuBLAS, with every name that CuPy imports from it."""
    source = (NATIVE / "cublas.cpp").read_text()

    def flags():
        imported = {words[-1].partition("@")[0] for words in symbols(binding("libs/cublas"), "-Du")}
        missing = {x for x in imported if x.startswith("cublas")} - set(re.findall(r"\w+", source))
        aliases = [f"-Wl,--defsym,{name}=unsupported" for name in sorted(missing)]
        return ["-O3", "-shared", "-Wl,-soname,libcublas.so.13,--default-symver", *aliases]

    return _build(folder() / "libcublas.so.13", source, flags, driver())


def kernel_names(source):
    """List the kernels that a CUDA source declares."""
    return [name for _, name in _KERNEL.findall(source)]


def module_path(source):
    """Give the place of a source's library, built or not."""
    return folder() / "modules" / f"{_digest(source.encode())}.so"


def module(source):
    """Build CUDA source into a library that exports an entry for each kernel."""
    exports = [f"EXPORT_KERNEL({name}, {bounds})" for bounds, name in _KERNEL.findall(source)]
    if _PRECOMPILED.search(source):
        # CuPy generates hundreds of kernels for small arrays, so the time to build them counts.
        header, options = "cupy_headers.h", ["-O0", "-fpermissive", *_cupy_includes()]
    else:
        header, options = "cuda_language.h", ["-O1"]
        exports.append(_TOUCH_SHARED)

    def flags():
        precompiled = _precompiled(header, [*_KERNELS, *options])
        return [*_KERNELS, *options, "-include", precompiled, "-shared", "-nostdlib"]

    text = "\n".join([_PRECOMPILED.sub("", source), *exports])
    return _build(module_path(source), text, flags, folder() / "libcuda.so.1")


@functools.cache
def _cupy_includes():
    headers = package_folder("cupy") / "_core/include"
    bundled = [headers / "cupy/_cccl" / name for name in ("thrust", "libcudacxx")]
    return [f"-I{each}" for each in (headers, *bundled)]


def _precompiled(header, flags):
    """Precompile a header, and give the name by which to include it."""
    _build(folder() / f"{header}.gch", f"#include <{header}>", lambda: [*flags, "-xc++-header"])
    return folder() / header


def _build(target, source, flags, *libraries):
    """Compile `source` unless `target` is there. Of several processes, one does and others wait.

    `flags` is a function, since finding them may be slow.
    """
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{target}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            draft, file = Path(f"{target}.draft"), Path(f"{target}.cpp")
            file.write_text(source)
            command = ["g++", *_COMMON, *flags(), file, *libraries, "-o", draft]
            done = subprocess.run(command, text=True, capture_output=True)
            if done.returncode:
                raise BuildError(done.stderr.replace(str(file), "source")[:4000])
            draft.replace(target)
    return target


def _digest(content):
    return hashlib.sha256(content).hexdigest()[:24]
