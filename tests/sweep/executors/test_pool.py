import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.kills import until
from tests.sweep.studies import FAULTY, QUIET, SMALL, summary_of
from toolkit.cli.main import main

pytestmark = pytest.mark.slow


def test_a_trial_that_raises_diverges_or_is_killed_does_not_stop_the_rest(study, write, here):
    write("faulty.py", FAULTY)
    line = "-m loss._target_=faulty.loss loss.fault=raises,killed,diverges,none"
    found = study(line, status=1)
    assert [row["status"] for row in found["trials"]] == [
        "failed",
        "failed",
        "diverged",
        "finished",
    ]
    assert "trial 0 (loss.fault=raises) failed: AssertionError: as planned" in study.err
    assert "trial 1: its process was killed by SIGKILL" in study.out
    assert "retry      toolkit resume s --trust-code\n" in study.out
    assert "best run   s/3\n" in study.out
    hasty = study(f"{line} sweep.fail_fast=true sweep.workers=1", "hasty", 1)
    assert [row["status"] for row in hasty["trials"]] == ["failed", "pending", "pending", "pending"]
    write("mended", "")
    before = (here / "s/3/result.json").read_bytes()
    assert main(["resume", "s"]) == 2
    assert main(["resume", "s", "--trust-code"]) == 0
    assert (here / "s/3/result.json").read_bytes() == before
    assert (
        len(
            {
                row["weights_sha256"]
                for row in summary_of(here / "s")["trials"]
                if row["status"] == "finished"
            }
        )
        == 1
    )


AS_ON_A_MAC = """
import sys, types
from toolkit.backend.cpu.processor import processor
from toolkit.cli.main import program
from toolkit.sweep.executors import pool
assert processor().vector_bytes == 0
pool.sys = types.SimpleNamespace(platform="darwin")
del pool.os.fork
sys.exit(program())
"""


@pytest.mark.parametrize("model", ["model.hidden=[8]", "model=cnn model.channels=[4]"])
def test_a_sweep_without_fork_and_x86_kernels_agrees_with_the_plain_code(study, here, model):
    base = f"{model} {QUIET} trainer.steps=6 backend.dtype=float64"
    words = ["-m", *base.split(), "seed=0,1", "hydra.sweep.dir=mac"]
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run(
        [sys.executable, "-c", AS_ON_A_MAC, *words], env=os.environ | generic, check=True
    )
    plain = study("-m seed=0,1 backend.fused=false", base=base)["trials"]
    for found, expected in zip(summary_of(here / "mac")["trials"], plain, strict=True):
        assert found["metrics"] == pytest.approx(expected["metrics"], rel=1e-9)


def test_ctrl_c_while_workers_start_afresh_prints_no_traceback(here):
    words = ["-m", *SMALL.split(), QUIET, "trainer.steps=999999", "seed=0,1", "hydra.sweep.dir=s"]
    script = AS_ON_A_MAC.replace("assert processor().vector_bytes == 0", "")
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script, *words], process_group=0, **pipes
    ) as sweep:
        children = psutil.Process(sweep.pid).children
        until(lambda: any("spawn_main" in str(x.as_dict(["cmdline"])) for x in children()), sweep)
        time.sleep(0.1)  # Python's own handler is in place by now, and the worker is importing.
        os.killpg(sweep.pid, signal.SIGINT)
        said = sweep.communicate(timeout=120)[1]
    assert (sweep.returncode, "Traceback" in said, "failed" in said) == (130, False, False)
