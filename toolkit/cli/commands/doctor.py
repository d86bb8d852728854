"""`toolkit doctor`: check the install, the GPU and MPI."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from toolkit.backend import Backend
from toolkit.backend.cuda import runtime
from toolkit.backend.threads import usable_cores
from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.terminal import Terminal
from toolkit.errors import UserError, listing
from toolkit.system.files import cache_folder
from toolkit.system.memory import amount, free_bytes
from toolkit.system.version import __version__
from toolkit.train.diagnostics.self_check import MODELS, kernel_faults, training_fault

_NEEDED = ("numpy", "numba", "hydra-core", "mlflow", "safetensors", "scipy", "pandas", "optuna")
_MPI_SECONDS = 30
_RANKS_MEET = "from toolkit.backend.ranks import join; assert join().gather(1) == [1, 1]"

Finding = tuple[str, str, bool]
"""A label, what was found, and whether that is sound."""


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "doctor", "Check the install. The CPU's kernels, each GPU and MPI are tried for real."
    )
    parser.switch("--gpu", "count a missing GPU as a fault")
    flags, faults = parse_flags(parser, arguments), 0
    with Terminal() as terminal:
        for findings in (_install(), _cpu(), _gpus(flags.gpu), _mpi()):
            for label, text, is_sound in findings:
                terminal.rows([(label, text if is_sound else f"FAULT: {text}")])
                faults += not is_sound
        terminal.rows([("result", f"{faults} fault(s)" if faults else "all is well")])
    return int(faults > 0)


def _install() -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield "toolkit", f"{__version__} on {system}", True
    versions = []
    for name in _NEEDED:
        try:
            versions.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            yield "packages", f"{name} is missing. Install the toolkit again.", False
    yield "packages", ", ".join(versions), True
    with suppress(OSError):
        (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    if folder.is_dir() and os.access(folder, os.W_OK):
        yield "cache", str(folder), True
    else:
        fix = "so every run compiles. Name another folder in TOOLKIT_CACHE_DIR."
        yield "cache", f"{folder} cannot be written, {fix}", False


def _cpu() -> Iterator[Finding]:
    backend = Backend()
    fault = training_fault("mlp", backend)
    products = "our own matrix products" if backend.owns_products else "matrix products by the BLAS"
    yield "cpu", f"{usable_cores()} core(s), {amount(free_bytes())} free, {products}", True
    yield "", fault or "a short training equals that by the plain code", not fault


def _gpus(required: bool) -> Iterator[Finding]:
    try:
        for device in range(runtime.count_gpus()):
            yield from _gpu(device)
    except UserError as error:
        is_installed = "cupy" in sys.modules or importlib.util.find_spec("cupy") is not None
        # A login node has CuPy and no GPU, and is none the worse for it.
        is_broken = is_installed and shutil.which("nvidia-smi") is not None
        yield "gpu", f"none: {error}", not (required or is_broken)


def _gpu(device: int) -> Iterator[Finding]:
    backend = Backend(name="cupy", device=device)
    about = f"{runtime.name_of(backend.gpu)}, {amount(runtime.free_bytes())} free"
    yield f"gpu {device}", f"{about}, CuPy {backend.xp.__version__}", True
    for variant in map(backend.variant, ("float32", "float64")):
        kernels = dict(kernel_faults(variant))
        trainings = {name: training_fault(name, variant) for name in MODELS}
        faults = [f"{name}: {text}" for name, text in (kernels | trainings).items() if text]
        sound = f"{len(kernels)} kernels and {len(trainings)} short trainings equal the plain code"
        yield "", f"{variant.dtype}: {listing(faults) or sound}", not faults


def _mpi() -> Iterator[Finding]:
    launcher = shutil.which("mpiexec")
    if importlib.util.find_spec("mpi4py") is None:
        yield "mpi", "none. For several processes: pip install '.[mpi]'", True
    elif launcher is None:
        yield "mpi", "mpi4py is installed, and mpiexec is not on the PATH", True
    else:
        command = [launcher, "-n", "2", sys.executable, "-c", _RANKS_MEET]
        try:
            done = subprocess.run(
                command,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_MPI_SECONDS,
            )
            fault = (done.stderr.strip() or "it failed").splitlines()[-1] if done.returncode else ""
        except subprocess.TimeoutExpired:
            fault = f"two ranks did not meet within {_MPI_SECONDS} s"
        yield "mpi", f"{launcher}: {fault or 'two ranks start and meet'}", not fault
