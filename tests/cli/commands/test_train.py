import json

import pytest

from tests.runner.small import QUIET

pytestmark = pytest.mark.slow


def test_a_run_shows_what_was_composed_then_progress_then_results(command):
    done = command("train", "optimizer.clip_norm=1", "trainer.epochs=2", "hydra.run.dir=run")
    assert (done.returncode, done.stderr) == (0, "")
    parts = [
        "1,257 train",
        "26,122 parameters",
        "clip_norm(1) → adam(",
        "→ lr(0.003)",
        "cosine over 40 steps",
    ]
    parts += [
        "step 40/40  loss",
        "steps/s",
        "left",
        "accuracy",
        "folder     run\n",
        "dashboard  toolkit ui run\n",
        "http://127.0.0.1:5000/#/experiments/1/runs/",
    ]
    rest = done.stdout
    for part in parts:
        assert part in rest
        rest = rest.partition(part)[2]
    assert "\x1b" not in done.stdout


def test_divergence_gives_status_1(command):
    done = command("optimizer=sgd", "optimizer.lr=1e6", "loss=mse", QUIET)
    assert (done.returncode, done.stderr) == (1, "")
    assert "diverged at step" in done.stdout


def test_all_four_losses_sweep_on_one_classification_set(command, here):
    done = command(
        "-m",
        "loss=mse,huber,nll,cross_entropy",
        "loss.delta=0.5",
        "trainer.epochs=10",
        "hydra.sweep.dir=s",
        QUIET,
    )
    assert done.returncode == 0
    results = [
        json.loads((here / "s" / str(k) / "result.json").read_text())["metrics"] for k in range(4)
    ]
    assert min(each["test/accuracy"] for each in results) > 0.93
    assert results[2]["val/loss"] == pytest.approx(results[3]["val/loss"], rel=1e-4)
    rows = [line.split() for line in done.stdout.splitlines()]
    ranked = [float(row[1]) for row in rows if row and row[0].startswith("loss=")]
    assert len(ranked) == 4
    assert ranked == sorted(ranked, reverse=True)


def test_the_first_run_says_that_it_compiles_and_later_ones_do_not(command, here):
    cache, line = str(here / "cache"), ["trainer.epochs=1", QUIET]
    assert "compiling" in command(*line, TOOLKIT_CACHE_DIR=cache).stdout
    compiled = sorted(here.glob("cache/kernels/**/*.nbc"))
    later = command(
        "-m", "optimizer.lr=0.1,0.2", "model.hidden=[9],[70,3]", *line, TOOLKIT_CACHE_DIR=cache
    )
    assert (later.returncode, "compiling" in later.stdout) == (0, False)
    assert sorted(here.glob("cache/kernels/**/*.nbc")) == compiled
