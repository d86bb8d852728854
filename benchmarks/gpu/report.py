"""The benchmark's Markdown: what it ran on, what the columns mean, and the table."""

import platform
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from benchmarks.gpu.worker import OURS
from toolkit.backend.cuda import runtime
from toolkit.backend.threads import usable_cores

_PACKAGES = ("cupy-cuda12x", "cupy-cuda13x", "torch", "triton", "numpy")
_LIBRARIES = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "nvidia-cublas-cu12", "nvidia-cublas")
_CONTENDERS = {
    "toolkit": "`backend=cupy`",
    "toolkit-graph": "the same with `backend.graph=true`",
    "eager": "PyTorch with fused AdamW, which also clips, cuDNN's benchmark mode, channels last, "
    "cuDNN's LSTM and fused attention",
    "graph": "that whole step, captured by hand in one CUDA graph. CTC is then cuDNN's",
    "compile-graph": "the same graph, with the loss through `torch.compile`",
    "reduce-overhead": "the loss and the update through `torch.compile` in this mode",
    "two-graphs": "for `ctc`, the compiled model in a graph on each side of PyTorch's own CTC",
}
_REMARKS = (
    "A step gathers its batch, runs forward and backward, clips and applies AdamW. Every contender "
    "waits for the loss each 50 steps. `torch.compile` leaves out the LSTM and CTC themselves. "
    "For bfloat16, PyTorch runs under autocast, with TF32 for the rest. `tabm` has no dropout. "
    "The lead is the fastest peer's median over the toolkit's."
)


class Report:
    """Markdown that goes to the terminal and to a file, each line as soon as it is known."""

    def __init__(self, file: Path | None) -> None:
        self._file, self._text = file, ""

    def add(self, *lines: str) -> None:
        for line in lines:
            print(line, flush=True)
            self._text += f"{line}\n"
        if self._file:
            self._file.write_text(self._text, "utf-8")


def machine(device: str) -> str:
    """The GPU, its driver and the versions of the libraries."""
    versions = [f"Python {platform.python_version()}"]
    for name in (*_PACKAGES, *_LIBRARIES):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    where = _gpu() if device == "cuda" else "No GPU, so these times say nothing"
    return f"{where}; {usable_cores()} cores; {', '.join(versions)}."


def _gpu() -> str:
    runtime.count_gpus()
    cuda = runtime.import_cupy().cuda.runtime
    name, version = cuda.getDeviceProperties(0)["name"].decode(), cuda.driverGetVersion()
    driver = "unknown"
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.check_output(query, text=True, timeout=20).split()[0]
    return f"{name}, driver {driver} (CUDA {version // 1000}.{version % 1000 // 10})"


def heading(names: Sequence[str], rounds: int) -> Iterator[str]:
    """What the columns mean, and the head of the table."""
    yield f"µs a step: median (lowest–highest) of {rounds} interleaved rounds. {_REMARKS}\n"
    yield from (f"- {name}: {_CONTENDERS[name]}." for name in names)
    lead = f"Lead of {' / '.join(x for x in names if x in OURS) or 'toolkit'}"
    yield "\n" + table_line(["Row", "Precision", *names, lead])
    yield "|---" * (len(names) + 3) + "|"


def table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
