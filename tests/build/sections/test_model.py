import pytest

from tests.runner.small import FEW

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "lines",
    [
        ("model=cnn", "model.channels=[8,16]"),
        ("model=cnn", "model.channels=[8]", "model.batch_norm=true", "model.dropout=0.1"),
        ("model=resnet", "model.channels=[8,16]", "optimizer.lr=0.02"),
        ("model=sequential",),
        (
            "model=sequential",
            "model.layers=[{reshape:[8,8]},{lstm:32},last_step,linear]",
            "optimizer.lr=0.03",
        ),
    ],
    ids=" ".join,
)
def test_models_learn_digits(train, lines):
    assert train(*lines, "trainer.epochs=6").metrics["test/accuracy"] > 0.8


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["model.layers=[flaten]"],
            "model.layers.0: there is no layer 'flaten'. Did you mean 'flatten'?",
        ),
        (
            ["model.layers=[relu,{conv2d:{strde:2}}]"],
            "model.layers.1.conv2d.strde: there is no such setting",
        ),
        (
            ["model.layers=[flatten,conv2d]"],
            "model.layers.1: expected input of shape [N, height, width, C]",
        ),
        (
            ["model.layers=[{conv2d:{kernel_size:9}}]"],
            "does not fit in input of shape (2, 8, 8, 1)",
        ),
        (["model.layers=[{reshape:[7]}]"], "model.layers.0: cannot take input"),
        (["model.layers=[flatten,{linear:3}]"], "gives shape (2, 3)"),
        (["model.layers=[linear]", "data=reverse", *FEW], "through an embedding"),
        (
            [
                "model.layers=[{embedding:8},{attention:{causal:false}},linear]",
                "data=reverse",
                *FEW,
            ],
            "depend on later tokens",
        ),
        (["model.layers=[{conv1d:{stride:30}}]", "data=digit_lines", *FEW], "gives 2 frames"),
        (["model=transformer"], "needs num_tokens"),
        (["model=mlp", "data=reverse", *FEW], "Use model=transformer"),
        (["model=cnn", "data=diabetes"], "needs images"),
        (
            ["model=transformer", "model.kv_heads=3", "data=reverse", *FEW],
            "model.kv_heads must divide",
        ),
    ],
)
def test_a_model_that_cannot_work_is_refused(refusal, lines, message):
    assert message in refusal("model=sequential", *lines)
