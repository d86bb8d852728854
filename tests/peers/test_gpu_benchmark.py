"""The GPU benchmark on the CPU, where a graph is only a call of what it would capture."""

import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from benchmarks.gpu import check, rows, sweep, with_toolkit, with_torch, worker
from benchmarks.gpu.__main__ import main
from benchmarks.gpu.processes import ROOT, TOOLKIT
from benchmarks.gpu.workloads import TOLERANCES, WORKLOADS
from toolkit import nn
from toolkit.backend import Backend
from toolkit.build.trainer import build
from toolkit.config.overrides import parse
from toolkit.runner.resolve import Resolver

SMALLER = {
    "large_lm": {"model": lambda: nn.Transformer(9, 48, 2, 12), "shape": (2, 5), "tokens": 9}
}


def small(row):
    shape = (4, *WORKLOADS[row].shape[1:])
    return WORKLOADS[row]._replace(**{"shape": shape, "batches": 3} | SMALLER.get(row, {}))


def first_losses(training):
    with training.active():
        return [training.step() or training.read() for _ in range(5)]


def parameter_shapes(learner):
    return {name: x.shape for name, x in learner.model.parameters().items()}


@pytest.fixture(autouse=True)
def _tracing_without_compiling(monkeypatch):
    real = torch.compile

    def traced(function=None, **how):
        return real(function, **how | {"backend": "aot_eager", "mode": None})

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", traced)


@pytest.mark.parametrize("row", ["tiny", "mlp", "cnn", "lm", "resnet", "lstm", "ctc"])
def test_a_row_has_the_shapes_of_its_experiment(row):
    trainer = build(Resolver().resolve([parse(f"experiment=bench/{row}")]))
    ours = with_toolkit.Training(WORKLOADS[row], Backend())
    assert parameter_shapes(ours.learner) == parameter_shapes(trainer.learner)
    assert [x.shape for x in ours.batches.at(0)] == [x.shape for x in trainer.batches.at(0)]


@pytest.mark.parametrize(
    ("row", "peer", "precision"),
    [
        *((row, peer, "float32") for row in WORKLOADS for peer in ("eager", "compile-graph")),
        *(("ctc", peer, "float32") for peer in ("graph", "reduce-overhead", "two-graphs")),
        *((row, "eager", "bfloat16") for row in ("large_lm", "ctc", "tabm")),
    ],
)
def test_a_peer_computes_the_toolkits_losses(row, peer, precision):
    ours = first_losses(with_toolkit.Training(small(row), Backend()))
    theirs = first_losses(with_torch.Training(peer, row, small(row), precision, "cpu"))
    np.testing.assert_allclose(theirs, ours, TOLERANCES[precision])


def test_the_toolkits_step_needs_no_pytorch():
    code = "import sys, benchmarks.gpu.with_toolkit; sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code], cwd=ROOT) == 0


def test_a_disagreement_names_the_step_and_both_losses():
    losses = {"toolkit": [2.0, 1.5], "eager": [2.0, 1.0], "graph": [2.0, 1.0001]}
    assert rows.disagreements(losses, 1e-3) == {
        "toolkit": "disagrees: its loss at step 2 is 1.5, and that of eager is 1"
    }


def test_a_failure_is_reported_and_the_others_are_timed():
    row = rows.Row(worker.Case("tiny", "float32", "cpu"), ["toolkit", "eager"], 120, False)
    row.names.append("two-graphs")  # It is only for CTC, so here it raises.
    row.workers[0].names.append("two-graphs")
    try:
        row.measure(2, 0.001)
    finally:
        row.close()
    assert [*row.faults] == ["two-graphs"]
    assert {name: len(each) for name, each in row.times.items()} == {"toolkit": 2, "eager": 2}
    assert row.cells(row.names)[-2] == "failed"


def test_a_contender_that_takes_too_long_has_failed():
    stuck = worker.Worker(worker.Case("tiny", "float32", "cpu"), ["toolkit"], 0.01, False)
    with pytest.raises(worker.ContenderError, match="no answer within"):
        stuck.ask("first_losses", "toolkit")


def test_the_command_writes_the_table_and_prints_a_profile(tmp_path, capsys):
    line = "tiny --device cpu --precisions float32 --contenders toolkit,eager --profile eager"
    assert main([*line.split(), "--output", str(tmp_path / "gpu.md")]) == 0
    assert "| tiny | float32 | " in (tmp_path / "gpu.md").read_text()
    assert "aten::addmm" in capsys.readouterr().out


def test_both_sides_of_the_sweep_learn_as_much():
    both = sweep.Sweep(["toolkit", "graph"], [2], "cpu", 120, (["sgd", "adamw"], [0], [1e-2]))
    both.measure(1)
    assert not both.faults
    assert len(both.accuracies) == 2
    assert min(both.accuracies.values()) > 0.9


@pytest.mark.parametrize(
    ("said", "is_excused"),
    [
        (
            "packages   FAULT: mlflow is missing.\npackages   FAULT: optuna is missing.\nresult",
            True,
        ),
        ("packages   FAULT: mlflow is missing.\n           FAULT: float32: norms\nresult", False),
        ("packages   FAULT: mlflow is missing.\nTraceback (most recent call last):", False),
        ("result     finished", False),
    ],
)
def test_the_check_excuses_only_the_packages_that_it_does_without(said, is_excused):
    assert check.lacks_only_unused_packages(said) == is_excused


def test_the_checks_commands_run_and_a_failure_counts(tmp_path, capsys):
    commands = [[*TOOLKIT, *line.replace("'", "").split()] for line in check.command_lines("numpy")]
    deadline = time.monotonic() + 300
    assert check.run_part("commands", commands, tmp_path, tmp_path, deadline)
    assert not check.run_part("commands", [[*TOOLKIT, "eval", "no"]], tmp_path, tmp_path, deadline)
    assert "toolkit eval no: exit status 2" in capsys.readouterr().out
