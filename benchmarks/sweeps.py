"""A sweep and a single run beside Lightning + Hydra + MLflow and JAX, and a long sweep's cost.

Each is timed from the command until it exits, with all in a SQLite store that exists already.
"""

import argparse
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

GLUED = [
    sys.executable,
    str(Path(__file__).parent / "glued" / "train.py"),
    "uri=sqlite:///outputs/mlflow.db",
]
VMAPPED = [sys.executable, str(Path(__file__).with_name("vmapped_sweep.py"))]
UNTRACKED = ("untracked", "JAX", "JAX, compiling")
TOOLKIT = [sys.executable, "-m", "toolkit"]
GRID, RATES = ["-m", "optimizer=sgd,adamw", "seed=0,1,2"], "lr=1e-3,3e-3,1e-2,3e-2"
CONTENDERS = {
    "sweep": {
        "toolkit": [*TOOLKIT, *GRID, f"optimizer.{RATES}"],
        "serial": [*GLUED[:2], *GRID, RATES, GLUED[2]],
        "joblib": [*GLUED[:2], *GRID, RATES, GLUED[2], "hydra/launcher=joblib"],
        "untracked": [*TOOLKIT, *GRID, f"optimizer.{RATES}", "tracking.enabled=false"],
        "JAX": VMAPPED,
        "JAX, compiling": VMAPPED,
    },
    "single run": {"toolkit": TOOLKIT, "serial": GLUED},
}
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def finished_runs(folder: Path) -> int:
    query = (
        "select count(*) from runs join latest_metrics using (run_uuid) where status = "
        "'FINISHED' and key = 'test/accuracy'"
    )
    with closing(sqlite3.connect(folder / "outputs" / "mlflow.db")) as store:
        return store.execute(query).fetchone()[0]


def timed(command: list[str], folder: Path, runs: int) -> float:
    before, start = finished_runs(folder), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    assert finished_runs(folder) == before + runs
    return seconds


def beside_the_peer(folder: Path, rounds: int) -> None:
    # This makes the store, compiles the kernels and fills the page cache, for both.
    for command in ([*TOOLKIT, *GRID, "trainer.epochs=1"], GLUED, VMAPPED):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    for row, commands in CONTENDERS.items():
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, command in commands.items():
                if name == "JAX, compiling":
                    shutil.rmtree(folder / "jax-cache")
                runs = 0 if name in UNTRACKED else 24 if row == "sweep" else 1
                times[name].append(timed(command, folder, runs))
        medians = {name: statistics.median(each) for name, each in times.items()}
        cells = ", ".join(
            f"{name} {medians[name]:.1f} s ({min(x):.1f}–{max(x):.1f})" for name, x in times.items()
        )
        glued = min(x for name, x in medians.items() if name in ("serial", "joblib"))
        print(
            f"{row}: {cells}\n  lead over Lightning: {glued / medians['toolkit']:.1f}×", flush=True
        )
        for name in UNTRACKED[1:] if row == "sweep" else ():
            leads = (medians[name] / medians[ours] for ours in ("toolkit", "untracked"))
            print("  lead over {}: {:.1f}×, untracked {:.1f}×".format(name, *leads))


def long_sweep(folder: Path, trials: int) -> None:
    """Memory is the proportional set size of the command and all its children."""
    shutil.rmtree(folder / "long", ignore_errors=True)
    command = [*TOOLKIT, "-m", f"seed=range({trials})", "trainer.epochs=5", "hydra.sweep.dir=long"]
    start, samples = time.time(), []
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                samples.append((time.time(), sum(each.memory_full_info().pss for each in family)))
            time.sleep(0.5)
    assert process.returncode == 0
    ends = sorted(
        json.loads(file.read_text("utf-8"))["ended"] for file in folder.glob("long/*/result.json")
    )
    print(
        f"{trials:,} trials in {time.time() - start:.0f} s; peak "
        f"{max(x for _, x in samples) / 2**20:.0f} MiB"
    )
    for fifth in range(5):
        own = ends[fifth * trials // 5 : (fifth + 1) * trials // 5]
        peak = max((size for at, size in samples if own[0] <= at <= own[-1]), default=0)
        print(
            f"  fifth {fifth + 1}: {1e3 * (own[-1] - own[0]) / (len(own) - 1):.0f} ms a trial, "
            f"{peak / 2**20:.0f} MiB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves the peer out")
    parser.add_argument(
        "--trials", type=int, default=1000, help="of the long sweep; 0 leaves it out"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        if arguments.rounds:
            beside_the_peer(Path(place), arguments.rounds)
        if arguments.trials:
            long_sweep(Path(place), arguments.trials)
