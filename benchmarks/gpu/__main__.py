"""A training step and a sweep on one GPU, beside PyTorch at its best.

All rows compile at once, each in a process of its own, and are then timed one after another. The
exit status is 1 if the toolkit fails or disagrees. A peer that does so is only reported.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.gpu.report import Report, heading, machine, table_line
from benchmarks.gpu.rows import Row
from benchmarks.gpu.sweep import Sweep
from benchmarks.gpu.worker import OURS, PEERS, Case
from benchmarks.gpu.workloads import PRECISIONS, WORKLOADS
from toolkit import UserError
from toolkit.backend.threads import usable_cores

_ROWS = (*WORKLOADS, "sweep")
Fault = tuple[str, str, str]
"""The row, the contender and the reason."""


def _some_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def chosen(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"'{min(unknown)}' is none of {','.join(known)}")
        return [each for each in known if each in text.split(",")]

    return chosen


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got '{text}'")
    return int(text)


def _flags(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add, everyone = parser.add_argument, (*OURS, *PEERS)
    add("rows", nargs="*", type=_some_of(_ROWS), help=f"some of: {' '.join(_ROWS)}")
    for flag, known in (("--precisions", PRECISIONS), ("--contenders", everyone)):
        add(flag, type=_some_of(known), default=known, help=f"some of: {','.join(known)}")
    add("--rounds", type=_count, default=5)
    add("--seconds", type=float, default=0.04, help="the least length of a contender's round")
    add("--sweep-rounds", type=_count, default=1)
    add("--sweep-workers", type=_count, default=4, help="trials at once, besides one at a time")
    add(
        "--profile",
        nargs="?",
        type=_some_of(everyone),
        const=OURS,
        default=(),
        metavar="CONTENDERS",
        help="also print the device time by kernel: the toolkit's, or that of these",
    )
    add(
        "--jobs",
        type=_count,
        default=2 * usable_cores(),
        help="rows to prepare at once; each takes about 1 GB on the GPU, and large_lm up to 40",
    )
    add("--patience", type=float, default=200, help="seconds until a contender counts as stuck")
    add("--output", type=Path, metavar="FILE", help="also write the Markdown here")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this code")
    flags = parser.parse_args(arguments)
    flags.rows = [x for x in _ROWS if not flags.rows or any(x in each for each in flags.rows)]
    return flags


def _prepare(rows: list[Row], sweep: Sweep | None) -> None:
    """Compile, capture and fill the caches, all at once."""
    jobs = [partial(row.prepare, worker) for row in rows[::-1] for worker in row.workers]
    jobs += [sweep.prepare] if sweep else []
    start = time.perf_counter()
    with ThreadPoolExecutor(len(jobs)) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
    print(f"(prepared in {time.perf_counter() - start:.0f} s)", file=sys.stderr, flush=True)


def _steps(flags: argparse.Namespace, report: Report, sweep: Sweep | None) -> Iterator[Fault]:
    """Measure and report the rows of single steps. The sweep is prepared along with the first."""
    cases = [
        Case(row, precision, flags.device)
        for row in flags.rows
        if row in WORKLOADS
        for precision in flags.precisions
    ]
    names = [x for x in flags.contenders if x != "two-graphs" or "ctc" in flags.rows]
    if cases:
        report.add("", *heading(names, flags.rounds))
    elif sweep:
        sweep.prepare()
    for first in range(0, len(cases), flags.jobs):
        wave = cases[first : first + flags.jobs]
        rows = [Row(case, names, flags.patience, bool(flags.profile)) for case in wave]
        try:
            _prepare(rows, None if first else sweep)
            for row in rows:
                row.measure(flags.rounds, flags.seconds)
                report.add(table_line(row.cells(names)))
                for line in (line for name in flags.profile for line in row.profile(name)):
                    print(line, flush=True)
                row.close()
                for name, reason in row.faults.items():
                    print(f"  † {name} {reason}", flush=True)
                    yield f"{row.case.row}, {row.case.precision}", name, reason
        finally:
            for row in rows:
                row.close()


def main(arguments: Sequence[str] | None = None) -> int:
    flags, start, sweep = _flags(arguments), time.perf_counter(), None
    report = Report(flags.output)
    try:
        report.add(machine(flags.device))
    except UserError as error:
        sys.exit(f"error: {error}")
    if "sweep" in flags.rows:
        workers = sorted({1, flags.sweep_workers})
        sweep = Sweep(flags.contenders, workers, flags.device, flags.patience)
    faults = list(_steps(flags, report, sweep))
    if sweep:
        sweep.measure(flags.sweep_rounds)
        report.add("", *sweep.lines())
        faults += [("sweep", name, reason) for name, reason in sweep.faults.items()]
    if faults:
        report.add("", "† and failures:", "", *(f"- {a}: {b} {c}" for a, b, c in faults))
    print(f"(done in {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    return int(any(name.startswith("toolkit") for _, name, _ in faults))


if __name__ == "__main__":
    sys.exit(main())
