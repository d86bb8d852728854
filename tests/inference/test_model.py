"""A run folder alone gives predictions and scores."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import special
from sklearn import datasets, metrics

import toolkit
from tests.inference.shops import LINEAR, PLAIN, shop
from toolkit import UserError


def outputs_by_hand(run, inputs):
    stored = json.loads((run.path / "data.json").read_text())["preparation"]
    weights = load_file(run.path / "checkpoints" / "best.safetensors")
    scaled = (inputs - stored["mean"]) / stored["scale"]
    return scaled @ weights["weights/output.weight"].T + weights["weights/output.bias"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "shares"),
    [("nll", np.exp), ("bce", special.expit), ("mse", lambda x: np.maximum(x, 1e-7))],
)
def test_probabilities_are_what_the_loss_has_taught(train, loss, shares):
    run, raw = train(f"loss={loss}", *LINEAR), datasets.load_digits().data[:9]
    model, outputs = toolkit.load(run.path), outputs_by_hand(run, raw)
    expected = shares(outputs) / shares(outputs).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(raw), expected, rtol=1e-10)
    assert model.predict(raw.reshape(9, 8, 8)).tolist() == outputs.argmax(axis=1).tolist()
    assert model.predict(raw[3]).tolist() == [outputs[3].argmax()]
    with pytest.raises(UserError, match=r"takes examples of shape \(8, 8, 1\)"):
        model.predict(raw[:, 1:])


def test_a_moved_folder_predicts_and_scores_in_the_users_units(on_shop, here):
    shutil.move(on_shop("price", "optimizer.lr=0.2").path, "moved")
    (here / "shop.csv").unlink()
    model, new = toolkit.load("moved"), shop(30, 1)
    predicted = model.predict(new[["town", "size"]])
    assert metrics.r2_score(new.price, predicted) > 0.6
    assert model.predict(new.to_dict("records")).tolist() == predicted.tolist()
    assert model.evaluate(new)["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(new.price, predicted), rel=1e-12
    )
    with pytest.raises(UserError, match="town"):
        model.predict(new[["size"]])


def test_an_unknown_label_is_named(on_shop):
    with pytest.raises(UserError, match="the model has no class 'z'"):
        toolkit.load(on_shop("kind").path).evaluate(shop(30, 1, "zbc"))


def test_a_text_model_predicts_and_scores(train, write):
    write("abc.txt", "abcd" * 200)
    small = "model.width=16 model.layers=1 model.heads=1 data.context=8 trainer.steps=40"
    run = train("data=text", "data.path=abc.txt", "optimizer.lr=0.03", PLAIN, *small.split())
    model = toolkit.load(run.path)
    assert model.predict(["ab", "bcd"]).tolist() == ["c", "a"]
    # The validation split starts from the last character before it.
    assert model.evaluate(write("end.txt", "d" + "abcd" * 20))["loss"] == run.metrics["val/loss"]


def test_several_targets_get_a_column_each(train, write):
    write("t.csv", "x,a,b\n" + "".join(f"{k % 7},{k * 0.37},{k % 5 * 1.5}\n" for k in range(60)))
    result = train("data=table", "data.path=t.csv", "data.target=[a,b]", "backend.fused=false")
    frame = toolkit.load(result.path).predict_frame("t.csv")
    assert list(frame.columns) == ["prediction_a", "prediction_b"]
