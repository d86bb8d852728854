import numpy as np
import pytest
import yaml

from tests.export.runtime import assert_agrees, assert_exports, shaken
from tests.runner.small import CONF, presets
from toolkit import nn
from toolkit.build.sections.model import build_model
from toolkit.build.sections.sequential import LAYERS, build_layers
from toolkit.data.sequence_tasks import NextToken
from toolkit.data.tasks import Classification

IMAGE, FRAMES = (9, 8, 4), (7, 8)
SETTINGS = {
    "conv1d": {"stride": 2, "padding": "same", "kernel_size": 4},
    "conv2d": {"out_channels": 6, "stride": [2, 3], "padding": 2, "dilation": 2, "groups": 2},
    "max_pool1d": {"kernel_size": 3, "stride": 2, "padding": 1},
    "avg_pool2d": {"kernel_size": 3, "stride": 2, "padding": 1},
    "leaky_relu": 0.2,
    "soft_cap": 0.7,
    "group_norm": 2,
    "embedding": 6,
    "attention": {"heads": 2, "causal": False},
    "gru": 5,
    "lstm": 5,
    "residual": ["linear", "tanh"],
    "residual_block": {"out_channels": 6, "stride": 2},
    "reshape": [4, -1],
}


def assert_any_length_works(folder, model):
    runtime = assert_exports(folder, model, (9,), np.int64)
    assert runtime.inputs == {"tokens": ["batch", "length"]}
    for shape in [(1, 1), (4, 6), (2, 70)]:
        assert_agrees(runtime, model, shape, np.int64)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", presets("model"))
def test_every_preset_agrees(name, dtype, tmp_path):
    config = yaml.safe_load((CONF / "model" / f"{name}.yaml").read_text())
    task, shape, kind = Classification(tuple("abc")), FRAMES if name == "cnn_1d" else IMAGE, dtype
    if name == "transformer":
        task, shape, kind = NextToken("abcdefghijk", 9), (9,), np.int64
    if name == "bag_of_tokens":
        task, shape, kind = Classification(tuple("abcdefghijk")), (9,), np.int64
    model = build_model(config, task, np.zeros((2, *shape), kind), task.outputs, None)[0]
    assert_exports(tmp_path, shaken(model, dtype), shape, kind)


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_agrees(name, tmp_path):
    shape = IMAGE if name.endswith(("2d", "residual_block")) else FRAMES
    dtype = np.int64 if name == "embedding" else np.float32
    layers = build_layers([{name: SETTINGS.get(name)}], np.zeros((2, *shape), dtype), 11)
    assert_exports(tmp_path, shaken(nn.Sequential(*layers)), shape, dtype)


def test_a_cnn_with_batch_norm_and_dropout_agrees(tmp_path):
    model = nn.CNN(IMAGE, 3, [4, 5], 2, [6], "gelu", batch_norm=True, dropout=0.5)
    assert_exports(tmp_path, shaken(model), IMAGE)


@pytest.mark.parametrize("kv_heads", [1, 2, 4])
def test_a_transformer_takes_any_length(kv_heads, tmp_path):
    model = nn.Transformer(11, 16, 2, 4, 6, kv_heads, dropout=0.1, logit_cap=2.0)
    assert_any_length_works(tmp_path, shaken(model))


@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
def test_a_recurrent_model_of_tokens_takes_any_length(layer, tmp_path):
    model = nn.Sequential(nn.Embedding(11, 4), layer(4, 5), nn.Linear(5, 11))
    assert_any_length_works(tmp_path, shaken(model))


def test_rotary_positions_stay_accurate_far_out(tmp_path):
    model = shaken(nn.Transformer(11, 16, 1, 1))
    assert_agrees(assert_exports(tmp_path, model, (9,), np.int64), model, (1, 1500), np.int64)
