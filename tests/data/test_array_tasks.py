"""`from_arrays` with given splits, token ids and targets of any shape, and outputs of any shape."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import toolkit
from tests.runner.stopped import record, run_until
from toolkit import UserError, nn
from toolkit.data import from_arrays
from toolkit.nn.mode import TrainingPass

RESEARCH = """
import numpy as np
from toolkit import data, losses, nn, ops

PICTURES = np.random.default_rng(0).normal(5, 2, (200, 1, 1, 2)) * np.arange(12).reshape(3, 4, 1)
IDS = (np.random.default_rng(0).integers(0, 7, (200, 1)) + np.arange(6)) % 7

def pictures():
    return data.from_arrays(PICTURES, PICTURES)

def ids(targets: str = "next"):
    given = {"next": IDS[:, 1:], "tags": IDS[:, :-1] % 2, "first": IDS[:, 0] % 2}[targets]
    return data.from_arrays(IDS[:, :-1], given, num_tokens=7)

class Vae(nn.Module):
    def __init__(self, in_features, out_features, codes: int = 2):
        self.encode, self.decode = nn.Linear(in_features, 2 * codes), nn.Linear(codes, out_features)

    def __call__(self, x):
        mean, log_std = ops.split(self.encode(ops.flatten(x)), 2, axis=-1)
        code = mean + ops.exp(log_std) * nn.noise(mean)
        return ops.concatenate([self.decode(code), mean, log_std], axis=-1)

def elbo(outputs, targets):
    assert targets.shape[1:] == (3, 4, 2)
    mean, log_std = outputs[:, 24:26], outputs[:, 26:]
    kl = ops.mean(mean * mean + ops.exp(2 * log_std) - 2 * log_std)
    return losses.mse(outputs[:, :24], ops.flatten(targets)) + 0.01 * kl

class Points(nn.Module):
    def __init__(self, in_features):
        self.layer = nn.Linear(in_features, 6)

    def __call__(self, x):
        return self.layer(ops.flatten(x)).reshape((len(x), 3, 2))

def pull(outputs, targets):
    return ops.mean((outputs - 0.1 * targets[:, None, None]) ** 2)
"""
VAE = "data._target_=research.pictures model._target_=research.Vae loss._target_=research.elbo"
QUICK = "backend.fused=false", "trainer.steps=60", "optimizer.lr=0.02"


@pytest.fixture
def research(write):
    write("research.py", RESEARCH)
    exec(RESEARCH, scope := {})
    return scope


def in_onnx(model, inputs):
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(None, {session.get_inputs()[0].name: inputs})[0]


def test_given_splits_are_kept_and_scaled_by_the_training_rows():
    frame, y = pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20.0) ** 2}), np.arange(20.0) / 3
    found = from_arrays(
        frame[:10], y[:10], val=(frame[10:14][["b", "a"]], y[10:14]), test=(frame[14:], y[14:])
    )
    expected = (frame - frame[:10].mean()) / frame[:10].std(ddof=0)
    np.testing.assert_allclose(
        np.r_[found.train.inputs, found.val.inputs, found.test.inputs], expected
    )
    np.testing.assert_allclose(found.task.actual(found.test.targets)[:, 0], y[14:])
    drawn = from_arrays(frame[:10], y[:10], test=(frame[14:], y[14:]), val_fraction=0.2)
    assert [len(each) for each in (drawn.train, drawn.val, drawn.test)] == [8, 2, 6]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"val": np.ones((4, 3))}, r"val: expected the pair \(inputs, targets\)"),
        ({"test": (np.ones((4, 2)), np.ones(4))}, "differ in shape"),
        ({"num_tokens": 5}, "from 0 to 4, and row 1 has 5"),
        ({"num_tokens": 99, "targets": np.full((10, 3), -1)}, "expected a label from 0"),
        ({"targets": np.ones((10, 2, 2)), "target_transform": "log"}, "target_transform is for"),
        ({"targets": np.full((10, 2, 2), "a")}, r"numbers \[N, \.\.\.\]"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        from_arrays(
            **{"inputs": np.arange(30).reshape(10, 3), "targets": np.arange(10.0)} | arguments
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["model=mlp", "model=sequential model.layers=[{conv2d:{out_channels:2,kernel_size:1}}]"]
)
def test_an_autoencoder_predicts_pictures_in_their_own_units(research, train, line):
    result = train("data._target_=research.pictures", *line.split(), *QUICK, "trainer.steps=200")
    model, pictures = toolkit.load(result.path, trust_code=True), research["PICTURES"]
    rows = result.predictions("test")
    actual, predicted = pictures[rows["row"]], model.predict(pictures[rows["row"]])
    assert predicted.shape == actual.shape
    flat = [each.reshape(len(rows), -1) for each in (actual, predicted)]
    np.testing.assert_allclose(rows.filter(like="target_"), flat[0], atol=1e-9)
    np.testing.assert_allclose(rows.filter(like="prediction_"), flat[1], atol=1e-3)
    assert result.metrics["test/rmse"] == pytest.approx(
        metrics.mean_squared_error(*flat) ** 0.5, 1e-3
    )
    pooled = 1 - metrics.mean_squared_error(*flat) / flat[0].var(axis=0).mean()
    assert result.metrics["test/r2"] == pytest.approx(pooled, 1e-4)
    assert pooled > 0.9
    assert model.evaluate((actual, actual))["rmse"] == pytest.approx(
        result.metrics["test/rmse"], 1e-3
    )
    np.testing.assert_allclose(in_onnx(model, actual.astype("float32")), predicted, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("targets", "line", "chosen"),
    [
        ("next", "model.width=16 model.layers=1 model.heads=2", lambda ids: ids[:, 1:]),
        (
            "tags",
            "model=sequential model.layers=[{embedding:4},linear]",
            lambda ids: ids[:, :-1] % 2,
        ),
        ("tags", "model.width=16 model.layers=1 model.heads=2", lambda ids: ids[:, :-1] % 2),
        ("first", "", lambda ids: ids[:, 0] % 2),
    ],
)
def test_token_ids_reach_a_model_as_they_are(research, train, targets, line, chosen):
    result = train("data._target_=research.ids", f"data.targets={targets}", *line.split(), *QUICK)
    model, ids = toolkit.load(result.path, trust_code=True), research["IDS"]
    assert (
        result.metrics["test/accuracy"]
        == model.evaluate((ids[:, :-1], chosen(ids)))["accuracy"]
        == 1
    )
    np.testing.assert_array_equal(model.predict(ids[:, :-1]), chosen(ids))
    exported = in_onnx(model, ids[:, :-1])
    np.testing.assert_array_equal(
        exported if targets == "first" else exported.argmax(-1), chosen(ids)
    )
    assert len(result.predictions("test")) == 30
    with pytest.raises(UserError, match="from 0 to 6"):
        model.predict(ids[:, :-1] + 1)


def test_a_model_that_cannot_take_ids_or_sees_the_next_one_is_refused(research, refusal):
    ids = "data._target_=research.ids"
    assert "these inputs are token ids" in refusal(ids, "data.targets=first", "model=mlp")
    peeking = "model.layers=[{embedding:4},{conv1d:{out_channels:7,kernel_size:3,padding:1}}]"
    assert "depend on later tokens" in refusal(ids, "model=sequential", peeking)


@pytest.mark.slow
def test_a_vae_repeats_resumes_and_is_judged_by_its_loss(research, says, monkeypatch):
    monkeypatch.setattr(
        "tests.runner.stopped.BASE",
        "backend.dtype=float64 backend.fused=false "
        "trainer.steps=30 trainer.log_every=1 trainer.eval_every=4",
    )
    whole, broken = run_until(0, VAE, "whole"), run_until(9, VAE)
    says(0, "resume", "run", "--trust-code")
    assert record(broken) == record(whole)
    assert whole.read_result().metrics.keys() == {"train/loss", "val/loss", "test/loss"}
    cut = run_until(0, f"{VAE} trainer.micro_batches=3", "cut").read_result()
    assert cut.metrics == pytest.approx(whole.read_result().metrics, rel=1e-10)
    model = toolkit.load(whole.path, trust_code=True)
    assert model.predict(research["PICTURES"]).shape == (200, 28)
    np.testing.assert_allclose(
        in_onnx(model, research["PICTURES"].astype("float32")),
        model.predict(research["PICTURES"]),
        atol=1e-4,
    )
    says(0, "gradcheck", *VAE.split())


def test_outputs_of_any_shape_need_an_own_loss(research, train, refusal):
    points = "model._target_=research.Points"
    assert "gives shape" in refusal(points)
    assert "not for sequences or whole arrays" in refusal(
        points, "loss._target_=research.pull", "trainer.baselines=true"
    )
    result = train(points, "loss._target_=research.pull", *QUICK)
    model, split = toolkit.load(result.path, trust_code=True), result.predictions("test")
    outputs = split.filter(like="prediction_").to_numpy()
    assert result.metrics["test/loss"] == pytest.approx(
        ((outputs - 0.1 * split[["target"]].to_numpy()) ** 2).mean(), 1e-4
    )
    assert model.predict(np.zeros((5, 64))).shape == (5, 3, 2)


def test_noise_is_normal_in_training_and_zero_outside_it():
    like = np.ones((100, 50), "float32")
    with TrainingPass(0, 0):
        first, second = nn.noise(like), nn.noise(like)
    with TrainingPass(0, 0, first_example=60):
        np.testing.assert_array_equal(nn.noise(like[60:]), first[60:], strict=True)
    with TrainingPass(0, 1):
        later = nn.noise(like)
    assert stats.kstest(np.r_[first, second, later].ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef([x.ravel() for x in (first, second, later)]) - np.eye(3)).max() < 0.06
    np.testing.assert_array_equal(nn.noise(like), np.zeros_like(like), strict=True)
