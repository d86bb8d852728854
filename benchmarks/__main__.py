"""`make bench`: the toolkit beside its peers, each in a process of its own, taken in turns."""

import argparse
import importlib.metadata
import json
import math
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.workloads import OPTIMIZERS, TRAINING

CONTENDERS = {"toolkit": "with_toolkit", "PyTorch": "with_torch", "JAX": "with_jax"}


def measure(contender: str, row: str, folder: Path) -> dict:
    command = [sys.executable, "-m", f"benchmarks.{CONTENDERS[contender]}", row, str(folder)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def compare(row: str, rounds: int) -> str:
    """One line of the table. The toolkit goes first, and leaves the weights that all start from."""
    contenders = [name for name in CONTENDERS if name != "PyTorch" or row in (*TRAINING, "adamw")]
    results: dict[str, list[dict]] = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            for name in contenders:
                results[name].append(measure(name, row, Path(folder)))
    checks = {name: runs[0]["check"] for name, runs in results.items()}
    if not all(math.isclose(value, checks["toolkit"], rel_tol=1e-3) for value in checks.values()):
        sys.exit(f"{row}: the contenders do not compute the same thing: {checks}")
    times = {name: [1e6 * run["seconds"] for run in runs] for name, runs in results.items()}
    medians = {name: statistics.median(each) for name, each in times.items()}
    cells = [
        f"{medians[name]:,.0f} ({min(times[name]):,.0f}–{max(times[name]):,.0f})"
        if name in times
        else ""
        for name in CONTENDERS
    ]
    ours = medians.pop("toolkit")
    return f"| {row} | {' | '.join(cells)} | {min(medians.values()) / ours:.2f}× |"


def machine() -> str:
    import numpy  # noqa: F401  # Loads the BLAS that threadpoolctl then finds.
    import threadpoolctl

    from toolkit.backend.threads import usable_cores

    info = Path("/proc/cpuinfo")
    names = (
        [line.split(": ")[1] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    blas = [
        f"{each['internal_api']} {each['version']} ({each.get('architecture')})"
        for each in threadpoolctl.threadpool_info()
    ]
    versions = [
        f"{name} {importlib.metadata.version(name)}"
        for name in ("numpy", "numba", "torch", "jax", "optax")
    ]
    processor = names[0] if names else platform.processor()
    return f"{usable_cores()} cores of {processor}; {', '.join(blas + versions)}"


def main() -> None:
    rows = [*TRAINING, *OPTIMIZERS]
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(rows)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"there is no row {min(unknown)}")
    print(machine())
    print(f"µs a step: median (lowest–highest) of {arguments.rounds} rounds\n")
    print(f"| Row | {' | '.join(CONTENDERS)} | Lead over the faster peer |\n|{'---|' * 5}")
    for row in arguments.rows or rows:
        print(compare(row, arguments.rounds), flush=True)


main()
