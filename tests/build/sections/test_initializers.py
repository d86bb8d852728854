import numpy as np
import pytest

from tests.runner.small import assert_the_stored_config_gives_the_same_run, refused, resolved

BASE = "backend.dtype=float64 backend.fused=false trainer.steps=2"


def weights(line):
    return resolved(line, BASE).build().learner.weights.params.views


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["mlp", "linear", "cnn", "resnet", "sequential", "tabular", "tabm"]
)
def test_every_layer_starts_orthogonal_and_embeddings_and_norms_as_before(model):
    data = "data=diabetes" * model.startswith("tab")
    found, usual = (weights(f"model={model} {data} {x}") for x in ("model.init=orthogonal", ""))
    layers = [
        k.removesuffix("weight") for k, x in found.items() if k.endswith("weight") and x.ndim > 1
    ]
    for name in layers:
        is_stack = model == "tabm" and found[f"{name}weight"].ndim == 3
        for weight in found[f"{name}weight"] if is_stack else [found[f"{name}weight"]]:
            np.testing.assert_allclose(np.linalg.svd(weight.reshape(len(weight), -1)).S, 1)
        assert not found.get(f"{name}bias", np.zeros(1)).any()
    changed = {name for name in found if not np.array_equal(found[name], usual[name])}
    assert layers
    assert (
        changed
        == {f"{name}{kind}" for name in layers for kind in ("weight", "bias")} & found.keys()
    )


def test_an_initialiser_takes_settings_and_is_stored(here):
    found = weights("model.init=normal model.init.std=0.5")
    assert found["hidden.1.weight"].std() == pytest.approx(0.5, rel=0.02)
    assert_the_stored_config_gives_the_same_run("model.init=xavier_uniform")
    assert "Did you mean 'orthogonal'?" in refused("model.init=ortogonal")
    assert "model.init.gian" in refused("model.init={name:orthogonal,gian:2}")


def test_an_own_model_keeps_its_own_setting_of_that_name(write, resolve):
    write(
        "mine.py",
        "from toolkit import nn\n"
        "def model(in_features, out_features, init='a'):\n"
        "    return nn.MLP(in_features, out_features, [len(init)])\n",
    )
    found = resolve("model._target_=mine.model", "model.init=three")
    assert found.build().learner.weights.params.views["hidden.0.bias"].shape == (5,)


def test_one_fixed_shuffle_is_the_first_epochs_order():
    once, always = (resolved(f"trainer.shuffle={x}").build().batches for x in ("once", "true"))
    first = always.rows(0).tolist()
    assert once.rows(0).tolist() == once.rows(3 * once.per_epoch).tolist() == first
    assert always.rows(always.per_epoch).tolist() != first != sorted(first)
