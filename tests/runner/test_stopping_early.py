"""Runs that end at `trainer.target` or after `trainer.max_time`."""

import pytest

from tests.runner.small import SMALL


@pytest.mark.slow
def test_a_run_stops_at_the_first_validation_that_reaches_the_target(train, journal, says):
    line = f"{SMALL} trainer.steps=200 trainer.eval_every=5 optimizer.lr=0.03".split()
    curve = journal(train(*line), "val/accuracy")
    run = train(*line, "trainer.target=0.5", "hydra.run.dir=run")
    assert (run.status, run.steps) == ("finished", min(k for k, x in curve.items() if x >= 0.5))
    assert "stopped early by trainer.target" in says(2, "resume", "run", "trainer.steps=300")


def test_a_run_that_the_clock_ends_is_validated_there_and_can_be_replayed(train, journal, says):
    line = f"{SMALL} trainer.steps=10000000 trainer.max_time=0.2s hydra.run.dir=run"
    run = train(*line.split())
    assert (run.status, run.steps < 1e7) == ("finished", True)
    assert run.steps in journal(run, "val/accuracy")
    assert f"identical, over {run.steps:,} steps" in says(0, "replay", "run")
