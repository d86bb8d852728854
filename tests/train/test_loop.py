import hashlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from toolkit.runner.recorder import Recorder
from toolkit.storage.checkpoint import Checkpoint
from toolkit.train import loop

EXACT = ("backend.dtype=float64", "backend.fused=false")


def weights(result, name="last"):
    return Checkpoint.read(result.path / "checkpoints" / f"{name}.safetensors").section("weights")


def test_the_default_run_reaches_96_percent(train):
    assert train("trainer.epochs=30").metrics["test/accuracy"] >= 0.96


def test_steps_of_sgd_on_a_linear_model_equal_a_hand_written_loop(train, resolve, journal):
    lines = (
        "data=diabetes",
        "model=linear",
        "optimizer=sgd",
        "optimizer.lr=0.05",
        "scheduler=constant",
        "trainer.shuffle=false",
        *EXACT,
    )
    trainer = resolve(*lines).build()
    w, b = (x.copy() for x in trainer.learner.model.parameters().values())
    x, y, mw, mb, epochs = trainer.data.train.inputs, trainer.data.train.targets, 0, 0, []
    for _ in range(2):
        squares = []
        for start in range(0, len(x), 64):
            error = x[start : start + 64] @ w.T + b - y[start : start + 64]
            mw = 0.9 * mw + 2 * error.T @ x[start : start + 64] / len(error)
            mb = 0.9 * mb + 2 * error.mean(axis=0)
            w, b = w - 0.05 * mw, b - 0.05 * mb
            squares += list(error**2)
        epochs.append(np.mean(squares))
    result = train(*lines)
    np.testing.assert_allclose(weights(result)["output.weight"], w, rtol=1e-12)
    np.testing.assert_allclose(list(journal(result, "train/loss").values()), epochs, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        (),
        ("model.dropout=0.2", "model.activation=gelu", "optimizer=sgd"),
        ("data=diabetes", "loss=huber", "optimizer=rmsprop"),
    ],
)
def test_fused_and_plain_give_the_same_curves(train, journal, lines):
    fused, plain = (train(*lines, f"backend.fused={flag}") for flag in ("true", "false"))
    for name in ("train/loss", "val/loss", "lr"):
        assert journal(fused, name) == pytest.approx(journal(plain, name), rel=5e-5)


def test_a_seed_gives_the_same_bits_and_does_not_move_the_split(train):
    first, again, other = (train(f"seed={seed}", "model.dropout=0.1") for seed in (0, 0, 1))
    assert (first.weights_sha256, first.metrics) == (again.weights_sha256, again.metrics)
    assert first.weights_sha256 != other.weights_sha256
    moved = train("data.split_seed=1")
    digests = [
        json.loads((run.path / "run.json").read_text())["data_digest"]
        for run in (first, other, moved)
    ]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        ("loss=mse",),
        ("loss=nll", "loss.reduction=sum"),
        ("loss.weight=[1,2,3,4,5,6,7,8,9,0]", "loss.ignore_index=3", "loss.label_smoothing=0.1"),
    ],
)
def test_accumulation_equals_the_one_large_batch(train, journal, loss):
    # The last batch has 2 examples, fewer than there are parts.
    lines = (*loss, "model.dropout=0.3", "trainer.batch_size=251", *EXACT)
    whole, cut = train(*lines), train(*lines, "trainer.micro_batches=7")
    for name, array in weights(whole).items():
        np.testing.assert_allclose(weights(cut)[name], array, rtol=0, atol=1e-10)
    assert journal(cut, "train/loss") == pytest.approx(journal(whole, "train/loss"), rel=1e-11)


def test_metrics_weigh_every_example_once_whatever_the_batch_size(train):
    lines = ("optimizer.lr=0", "loss.weight=[9,1,1,1,1,1,1,1,1,1]", "trainer.epochs=1", *EXACT)
    small, large = (train(*lines, f"trainer.batch_size={size}").metrics for size in (13, 2000))
    assert small == pytest.approx(large, rel=1e-12)


def test_results_are_those_of_the_best_checkpoint(train, journal, resolve):
    lines = ("data=diabetes", "trainer.epochs=20", "backend.dtype=float64")
    result = train(*lines)
    curve = journal(result, "val/rmse")
    assert result.best_step == min(curve, key=curve.get) < result.steps
    assert result.metrics["val/rmse"] == min(curve.values())
    data, best = resolve(*lines).data, weights(result, "best")
    x = data.test.inputs
    for layer in ("hidden.0", "hidden.1"):
        x = np.maximum(x @ best[f"{layer}.weight"].T + best[f"{layer}.bias"], 0)
    error = (
        x @ best["output.weight"].T + best["output.bias"] - data.test.targets
    ) * data.task.scale
    assert result.metrics["test/rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-12)


def test_the_last_checkpoint_has_the_hashed_weights_and_the_optimizer_state(train):
    result = train()
    arrays = load_file(result.path / "checkpoints" / "last.safetensors")
    stored = b"".join(
        x.tobytes() for name, x in sorted(arrays.items()) if name.startswith("weights/")
    )
    assert hashlib.sha256(stored).hexdigest() == result.weights_sha256
    assert arrays["optimizer/chain/0_scale_by_adam/count"] == result.steps == 40
    assert arrays["optimizer/chain/0_scale_by_adam/nu/output.weight"].shape == (10, 128)


def test_early_stopping_waits_for_its_patience(train):
    result = train("data=diabetes", "trainer.epochs=100", "trainer.patience=3")
    assert result.status == "finished"
    assert result.steps == result.best_step + 3 * 5 < 500


def test_the_logged_rate_is_the_one_applied(train, journal):
    result = train(
        "trainer.steps=10",
        "trainer.log_every=1",
        "scheduler=warmup_cosine",
        "scheduler.warmup_steps=2",
        "optimizer.lr=0.01",
    )
    expected = [0, 0.005, *(0.005 * (1 + np.cos(np.pi * np.arange(8) / 8)))]
    assert list(journal(result, "lr").values()) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("fused", ["true", "false"])
def test_divergence_is_a_result_with_finite_files(train, fused):
    result = train(
        "optimizer=sgd",
        "optimizer.lr=1e6",
        "loss=mse",
        "trainer.log_every=1",
        f"backend.fused={fused}",
    )
    assert result.status == "diverged"
    assert result.steps < 10
    assert all(np.isfinite(array).all() for array in weights(result).values())
    for name in ("metrics.jsonl", "result.json"):
        assert not {"NaN", "Infinity"} & set(
            (result.path / name).read_text().replace(",", " ").split()
        )


def test_a_checkpoint_is_written_at_least_once_a_minute(train, monkeypatch):
    now, saved, save = [0.0], [], Recorder.checkpointed

    def ten_seconds_later():
        now[0] += 10
        return now[0]

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=ten_seconds_later))
    monkeypatch.setattr(Recorder, "checkpointed", lambda *args: saved.append(now[0]) or save(*args))
    train("trainer.steps=18", "trainer.eval_every=18", *EXACT)
    assert now[0] > 180
    assert max(np.diff([0, *saved, now[0]])) <= 60
