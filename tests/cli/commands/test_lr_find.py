import json

import numpy as np
import pytest

from toolkit import UserError
from toolkit.cli.commands.lr_find import main
from toolkit.storage.journal import read_journal


@pytest.fixture
def find(here, capsys):
    """The exit status, what was printed, the journal and the result's metrics."""

    def find(line):
        quick = "tracking.enabled=false backend.fused=false hydra.run.dir=run"
        status = main(f"{quick} {line}".split())
        metrics = json.loads((here / "run/result.json").read_text())["metrics"]
        return status, capsys.readouterr().out, read_journal(here / "run/metrics.jsonl")[0], metrics

    return find


@pytest.mark.slow
def test_it_stops_on_divergence_suggests_a_rate_and_draws_the_plot(find, here):
    status, printed, lines, metrics = find("")
    rates = [line["lr"] for line in lines]
    assert status == 0
    assert 100 < len(lines) < 200
    assert rates == pytest.approx([1e-6 * 1e8 ** (step / 199) for step in range(len(lines))])
    lowest = min(lines, key=lambda line: line["train/smoothed_loss"])
    assert metrics["suggested_lr"] == pytest.approx(lowest["lr"] / 10, rel=0.05)
    assert 1e-3 < metrics["suggested_lr"] < 3e-2
    assert metrics["diverged_lr"] == rates[-1]
    assert f"optimizer.lr={metrics['suggested_lr']:g}" in printed
    assert (here / "run/plots/range_test.png").read_bytes().startswith(b"\x89PNG")
    weights = 0.9 ** np.arange(len(lines))[::-1]
    smoothed = np.average([line["train/batch_loss"] for line in lines], weights=weights)
    assert lines[-1]["train/smoothed_loss"] == pytest.approx(smoothed)


def test_only_the_rate_changes_and_the_summary_shows_its_range(find):
    _, printed, lines, _ = find(
        "--min-lr 1e-4 --max-lr 1e-2 --steps 21 optimizer.lr=0.25 "
        "optimizer.schedules.weight_decay=cosine "
        "optimizer.groups.head={match:output,lr:0.5,schedules:{lr:step}}"
    )
    assert (lines[0]["lr"], lines[-1]["lr"]) == pytest.approx((1e-4, 1e-2))
    for shown in ("lr(0.0001 to 0.01)", "lr(0.0002 to 0.02)", "no divergence in 21 steps"):
        assert shown in printed
    for hidden in ("lr(0.25)", "cosine", "scheduled"):
        assert hidden not in printed


def test_a_loss_that_never_falls_gives_no_suggestion(find):
    status, printed, _, metrics = find("--min-lr 1e-9 --max-lr 1e-8 --steps 20")
    assert (status, metrics) == (1, {})
    assert "the loss never fell" in printed


def test_steps_before_the_first_update_are_left_off_the_logarithmic_axis(find):
    lines = find("--steps 20 optimizer.chain=[multi_steps,lr] optimizer.multi_steps=4")[2]
    assert (lines[0]["step"], lines[0]["lr"]) == (4, 1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--min-lr 1 --max-lr 0.1", "--min-lr must be below --max-lr"),
        ("--min-lr 0", "--min-lr: expected a number above 0"),
        ("--steps 5", "--steps: expected at least 20"),
        ("scheduler=cosine", "scheduler: the range test sets this itself"),
        ("trainer.epochs=3", "trainer.epochs: the range test sets this itself"),
        ("optimizer.lr=0 backend.fused=false", "optimizer.lr: the range test scales this rate"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(line, message, here):
    with pytest.raises(UserError, match=message):
        main(line.split())
    assert not (here / "outputs").exists()


def test_it_gives_no_warning_about_the_monitor_which_it_does_not_use(here, capsys):
    line = "--min-lr 1e-3 --max-lr 1 --steps 30 tracking.enabled=false backend.fused=false"
    assert main(line.split()) == 0
    assert capsys.readouterr().err == ""
