"""System metrics: sampled into the run's folder while it trains, if MLflow's own switch asks.

They have MLflow's names. MLflow's own monitor is not used, since it writes straight to a store.
"""

import importlib
import logging
import math
import os
import statistics
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from toolkit.storage import Journal, last_line

FILE = "system.jsonl"
_SWITCH = "MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING"
_MEGABYTE = 1e6


@contextmanager
def sampling_system(folder: Path) -> Iterator[None]:
    """Sample the machine's load during the block, and once more at its end."""
    if os.environ.get(_SWITCH, "").lower() not in ("true", "1") or (folder / FILE).is_symlink():
        yield
        return
    seconds = _positive("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", 10.0)
    count = math.ceil(_positive("MLFLOW_SYSTEM_METRICS_SAMPLES_BEFORE_LOGGING", 1))
    over = threading.Event()
    thread = threading.Thread(
        target=_record, args=(folder / FILE, seconds, count, over), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(1.0)


def _positive(variable: str, default: float) -> float:
    """The number in one of MLflow's variables. A bad one costs a warning, and not the run."""
    if not (text := os.environ.get(variable)):
        return default
    with suppress(ValueError):
        if 0 < float(text) < threading.TIMEOUT_MAX:
            return float(text)
    logging.getLogger("toolkit").warning(
        f"{variable}: expected a number above 0, got '{text}'. Using {default:g}."
    )
    return default


def _record(path: Path, seconds: float, count: int, over: threading.Event) -> None:
    """Append the mean of each `count` samples to the file, as a journal whose steps count lines."""
    node = os.environ.get("MLFLOW_SYSTEM_METRICS_NODE_ID")
    prefix = f"system/{node}/" if node else "system/"
    try:
        counters, (last, end) = _Counters(path.parent), last_line(path)
        step = last + 1 if end else 0
        with closing(Journal(path)) as journal:
            is_over = False
            while not is_over:
                samples: list[dict[str, float]] = []
                while len(samples) < count and not is_over:
                    is_over = over.wait(seconds)
                    samples.append(counters.sample())
                means = {
                    prefix + name: round(statistics.fmean(x[name] for x in samples if name in x), 1)
                    for name in samples[-1]
                }
                journal.append(step, means)
                journal.flush()
                step += 1
    except Exception as error:  # Training goes on without them.
        logging.getLogger("toolkit").warning(f"system metrics have stopped: {error}")


class _Counters:
    """The reader of the machine's counters. The disk is the one that holds `folder`."""

    def __init__(self, folder: Path) -> None:
        self._psutil, self._folder = importlib.import_module("psutil"), str(folder)
        self._psutil.cpu_percent()  # Each call gives the load since the one before.
        self._network = self._psutil.net_io_counters()
        self._nvml: Any = None
        with suppress(Exception):  # As in MLflow, GPUs need the package nvidia-ml-py.
            (nvml := importlib.import_module("pynvml")).nvmlInit()
            self._nvml = nvml

    def sample(self) -> dict[str, float]:
        psutil = self._psutil
        memory, disk = psutil.virtual_memory(), psutil.disk_usage(self._folder)
        found = {
            "cpu_utilization_percentage": psutil.cpu_percent(),
            "system_memory_usage_megabytes": memory.used / _MEGABYTE,
            "system_memory_usage_percentage": 100 * memory.used / memory.total,
            "disk_usage_percentage": disk.percent,
            "disk_usage_megabytes": disk.used / _MEGABYTE,
            "disk_available_megabytes": disk.free / _MEGABYTE,
        }
        if (before := self._network) and (now := psutil.net_io_counters()):
            found["network_receive_megabytes"] = (now.bytes_recv - before.bytes_recv) / _MEGABYTE
            found["network_transmit_megabytes"] = (now.bytes_sent - before.bytes_sent) / _MEGABYTE
        for number in range(self._nvml.nvmlDeviceGetCount() if self._nvml else 0):
            found |= {f"gpu_{number}_{name}": x for name, x in self._gpu(number).items()}
        return found

    def _gpu(self, number: int) -> dict[str, float]:
        """The counters of one GPU, as far as it has them."""
        nvml, found = self._nvml, {}
        with suppress(nvml.NVMLError):
            device = nvml.nvmlDeviceGetHandleByIndex(number)
            memory = nvml.nvmlDeviceGetMemoryInfo(device)
            found["memory_usage_megabytes"] = memory.used / _MEGABYTE
            found["memory_usage_percentage"] = 100 * memory.used / memory.total
            found["utilization_percentage"] = nvml.nvmlDeviceGetUtilizationRates(device).gpu
            found["power_usage_watts"] = (milliwatts := nvml.nvmlDeviceGetPowerUsage(device)) / 1000
            limit = nvml.nvmlDeviceGetEnforcedPowerLimit(device)
            found["power_usage_percentage"] = 100 * milliwatts / limit
        return found
