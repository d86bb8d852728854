"""`make bench`: the toolkit beside its peers, each in a process of its own, taken in turns."""

import argparse
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.workloads import COMPILED, JAX, OPTIMIZERS, ROWS, SCANNED, TORCH
from toolkit.backend.cpu.processor import processor

CONTENDERS = {
    "toolkit": ["with_toolkit"],
    TORCH: ["with_torch"],
    COMPILED: ["with_torch", "--compile"],
    JAX: ["with_jax"],
    SCANNED: ["with_jax", "--scan"],
}
# Each is tried in the first round, and the fastest is kept.
VARIANTS = {
    COMPILED: [[], ["--all"]],
    JAX: [[], ["--sync"], ["--alone"]],
    SCANNED: [[], ["--alone"]],
}
# The toolkit has glibc keep freed memory, so the peers get that too.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
Results = dict[str, list[dict]]


def measure(contender: str, row: str, folder: str, variant: Sequence[str] = ()) -> dict:
    module, *flags = *CONTENDERS[contender], *variant
    command = [sys.executable, "-m", f"benchmarks.{module}", row, folder, *flags]
    environment = os.environ | ({} if contender == "toolkit" else KEEP_MEMORY)
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment)
    return json.loads(done.stdout.splitlines()[-1])


def variants_for(row: str) -> dict[str, list[list[str]]]:
    """The contenders of a row, each with the flags of the forms that it is tried in."""
    if row in OPTIMIZERS:
        return {name: [[]] for name in ("toolkit", *[TORCH] * (row == "adamw"), JAX)}
    found = {name: VARIANTS.get(name, [[]]) for name in ("toolkit", *ROWS[row].peers)}
    for name in (JAX, SCANNED) if ROWS[row].dropout else ():
        found[name] = [*found[name], *([*each, "--rbg"] for each in found[name])]
    return found


def compare(row: str, rounds: int) -> Results:
    """The toolkit goes first, and leaves the weights that all start from."""
    variants = variants_for(row)
    results: Results = {name: [] for name in variants}
    tolerance = 1e-2 if row in ROWS and ROWS[row].bfloat16 else 1e-3
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            for name, runs in results.items():
                tried = [(measure(name, row, folder, each), each) for each in variants[name]]
                best, variant = min(tried, key=lambda each: each[0]["seconds"])
                runs.append(best)
                variants[name] = [variant]
                if not np.allclose(best["check"], results["toolkit"][0]["check"], tolerance, 0):
                    sys.exit(f"{row}: {name} does not compute the same thing: {results}")
    return results


def median(runs: list[dict], figure: str) -> float:
    return statistics.median(run[figure] for run in runs)


def time_line(row: str, results: Results) -> str:
    def cell(runs: list[dict]) -> str:
        times = [1e6 * run["seconds"] for run in runs]
        return f"{statistics.median(times):,.0f} ({min(times):,.0f}–{max(times):,.0f})"

    ours, *peers = (median(runs, "seconds") for runs in results.values())
    cells = [cell(results[name]) if name in results else "" for name in CONTENDERS]
    own = results["toolkit"]
    outside = f"{median(own, 'outside'):.0%}" if "outside" in own[0] else ""
    return f"| {row} | {' | '.join(cells)} | {min(peers) / ours:.2f}× | {outside} |"


def detail_line(row: str, results: Results) -> str:
    ours = results["toolkit"]
    cells = [
        f"{median(results[name], 'first'):.2f} s, {median(results[name], 'memory'):,.0f} MiB"
        if name in results
        else ""
        for name in CONTENDERS
    ]
    slowdown = f"{median(ours, 'late'):.2f}" if "late" in ours[0] else ""
    return f"| {row} | {' | '.join(cells)} | {slowdown} |"


def compiling(row: str) -> float:
    """How much longer a run of one step takes on a machine that has never had one."""
    command = [
        sys.executable,
        "-m",
        "toolkit",
        *ROWS[row].overrides,
        "trainer.steps=1",
        "tracking.enabled=false",
    ]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            start, environment = time.perf_counter(), os.environ | {"TOOLKIT_CACHE_DIR": folder}
            subprocess.run(command, check=True, cwd=folder, env=environment, capture_output=True)
            times.append(time.perf_counter() - start)
    return times[0] - times[1]


def machine() -> str:
    import threadpoolctl

    from toolkit.backend.threads import usable_cores

    info = Path("/proc/cpuinfo")
    lines = info.read_text("utf-8").splitlines() if info.exists() else []
    model = next((x.split(": ")[1] for x in lines if "model name" in x), platform.processor())
    blas = [
        f"{each['internal_api']} {each['version']} ({each.get('architecture')})"
        for each in threadpoolctl.threadpool_info()
    ]
    versions = [
        f"{name} {importlib.metadata.version(name)}"
        for name in ("numpy", "numba", "torch", "jax", "optax")
    ]
    return f"{usable_cores()} cores of {model}; {', '.join(blas + versions)}"


def header(*last: str) -> str:
    names = ["Row", *CONTENDERS, *last]
    return f"| {' | '.join(names)} |\n|{'---|' * len(names)}"


def main() -> None:
    known = [*ROWS, *OPTIMIZERS]
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"there is no row {min(unknown)}")
    print(machine())
    rates = {name: measure(name, "products", "") for name in ("toolkit", "PyTorch", "JAX")}
    said = ", ".join(f"{name} {each['rate']:.0f}" for name, each in rates.items())
    print(f"Matrix products, GFLOP/s: {said}, NumPy's BLAS {rates['toolkit']['blas']:.0f}\n")
    print(f"µs a step: median (lowest–highest) of {arguments.rounds} rounds\n")
    print(header("Lead over the fastest peer", "Time outside matrix products"))
    results = {}
    # Without instructions for bfloat16, every contender would only show how it imitates them.
    usual = [x for x in known if processor().multiplies_bfloat16 or "bfloat16" not in x]
    for row in arguments.rows or usual:
        results[row] = compare(row, arguments.rounds)
        print(time_line(row, results[row]), flush=True)
    print(f"\nThe first step and the peak memory\n\n{header('Slowdown over the run')}")
    print(*(detail_line(row, each) for row, each in results.items() if row in ROWS), sep="\n")
    trained = [row for row in results if row in ROWS and row == ROWS[row].model]
    print(
        "\nCompiling, once on a machine:",
        ", ".join(f"{row} {compiling(row):.1f} s" for row in trained),
    )


main()
