"""`make bench-ranks`: the `lm` workload on two MPI ranks and on one, each with one thread."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.workloads import ROWS, typical


def seconds_a_step(ranks: int, steps: int) -> float:
    """Through the real command, with the journal and MLflow on."""
    window, launcher = ROWS["lm"].window, Path(sys.executable).with_name("mpiexec")
    settings = (
        f"backend.threads=1 trainer.steps={steps} trainer.log_every={window} hydra.run.dir=run"
    )
    command = [sys.executable, "-m", "toolkit", "experiment=bench/lm", *settings.split()]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [launcher, "-n", str(ranks), *command],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        lines = map(json.loads, Path(folder, "run/metrics.jsonl").read_text("utf-8").splitlines())
        return typical([line["time"] for line in lines if line["step"] % window == 0], window)


def main() -> None:
    parser = argparse.ArgumentParser("make bench-ranks ARGS=", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    times: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(arguments.rounds):
        for ranks, own in times.items():
            own.append(1e3 * seconds_a_step(ranks, arguments.steps))
    for ranks, own in times.items():
        print(f"{ranks} rank(s): {statistics.median(own):.1f} ms ({min(own):.1f}–{max(own):.1f})")
    print(f"{statistics.median(times[1]) / statistics.median(times[2]):.2f}×")


main()
