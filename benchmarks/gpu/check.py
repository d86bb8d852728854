"""All that needs a real GPU: the tests, the real command and the benchmark.

It installs nothing and needs no network. The folder gets a log of each part, and gpu.md with the
tables for the docs. Other arguments go to the benchmark.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu.processes import ROOT, TOOLKIT, environment
from toolkit.backend.threads import usable_cores

_PARTS = ("tests", "commands", "benchmark")
_MOST_TEST_WORKERS, _LINES_SHOWN = 12, 30
_NEW_RUN = "tracking.enabled=false hydra.run.dir"


def command_lines(backend: str) -> list[str]:
    """A short life of two runs, as arguments of `toolkit`."""
    lines = [
        f"trainer.epochs=2 {_NEW_RUN}=digits",
        f"resume digits trainer.epochs=3 {_NEW_RUN}=longer",
        "eval longer",
        "predict longer --split test -o predictions.csv",
        f"data=reverse trainer.steps=30 {_NEW_RUN}=reverse",
        "generate reverse --prompt '31415>' --tokens 8",
    ]
    return [f"{line} backend={backend}" for line in lines]


def lacks_only_unused_packages(said: str) -> bool:
    """Whether `toolkit doctor` came to its end, and missed only what this check does without."""
    faults = re.findall(r"FAULT: (\S+ is missing|.*)", said)
    has_ended = re.search(r"^result\b", said, re.MULTILINE) is not None
    return has_ended and bool(faults) and set(faults) <= {"mlflow is missing", "optuna is missing"}


def run_part(
    name: str, commands: Sequence[list[str]], folder: Path, output: Path, deadline: float
) -> bool:
    """Run all the commands in `folder` into the part's log, and say whether all passed."""
    log, start, faults = output / f"{name}.log", time.monotonic(), []
    with log.open("w", encoding="utf-8") as file:
        for command in commands:
            print(f"$ {shlex.join(command[2:])}", file=file, flush=True)
            how = {"cwd": folder, "env": environment(), "stdout": file, "stderr": file}
            before = log.stat().st_size
            try:
                status = subprocess.call(command, timeout=deadline - time.monotonic(), **how)
                fault = f"exit status {status}" if status else ""
            except subprocess.TimeoutExpired:
                fault = "out of time (see --limit)"
            said = log.read_bytes()[before:].decode("utf-8", "replace")
            if fault and "doctor" in command and lacks_only_unused_packages(said):
                print("doctor misses only MLflow or Optuna, which this check does without")
            elif fault:
                faults.append(f"  {shlex.join(command[2:])}: {fault}")
    lines = log.read_text("utf-8", "replace").splitlines()[-_LINES_SHOWN:] if faults else []
    verdict = f"{name}: {'FAILED' if faults else 'passed'} in {time.monotonic() - start:.0f} s"
    print("\n".join([*lines, verdict, *faults]), flush=True)
    return not faults


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu.check", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--skip", action="append", choices=_PARTS, default=[])
    parser.add_argument("--limit", type=float, default=580, help="seconds for all of it")
    flags, rest = parser.parse_known_args(arguments)
    output, deadline = flags.output.resolve(), time.monotonic() + flags.limit
    output.mkdir(parents=True, exist_ok=True)
    (table := output / "gpu.md").unlink(missing_ok=True)
    python, workers = [sys.executable, "-m"], min(_MOST_TEST_WORKERS, usable_cores())
    commands = {
        "tests": [[*python, "pytest", "-q", "-m", "gpu", "-n", str(workers), "tests/gpu"]],
        "commands": [[*TOOLKIT, *shlex.split(x)] for x in ("doctor --gpu", *command_lines("cupy"))],
        "benchmark": [[*python, "benchmarks.gpu", *rest, "--output", str(table)]],
    }
    with tempfile.TemporaryDirectory() as place, ThreadPoolExecutor() as pool:

        def passes(name: str) -> bool:
            folder = Path(place) if name == "commands" else ROOT
            return name in flags.skip or run_part(name, commands[name], folder, output, deadline)

        # The benchmark must have the machine to itself.
        verdicts = [*pool.map(passes, ("tests", "commands")), passes("benchmark")]
    if table.exists():
        print(f"\n{table.read_text('utf-8')}")
    failed = [name for name, passed in zip(_PARTS, verdicts, strict=True) if not passed]
    print(f"{'FAILED: ' + ', '.join(failed) if failed else 'Passed'}. The logs are in {output}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
