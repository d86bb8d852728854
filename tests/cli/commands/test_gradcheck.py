import re
import zlib

import pytest

from toolkit.cli.main import main
from toolkit.errors import WrongGradientError

MINE = """
from toolkit import nn, ops
from toolkit.autodiff import op

@op
def cube(x, slip):
    return x * x * x, lambda dy: (3 * (1 + slip) * x * x * dy,)

class Net(nn.Module):
    def __init__(self, in_features, out_features, slip=0.0, hide=False, hidden=3):
        self.first, self.last = nn.Linear(in_features, hidden), nn.Linear(hidden, out_features)
        self.slip, self.hide = slip, hide

    def __call__(self, x):
        h = self.first(x)
        return self.last(cube(h, self.slip) + (h.data if self.hide else h) + ops.relu(h))

def log_cosh(outputs, targets):
    return ops.log(ops.exp(outputs - targets) + ops.exp(targets - outputs)).mean()
"""
OWN = ("data=diabetes", "model._target_=mine.Net", "loss._target_=mine.log_cosh")
FEW = ("data.examples=8", "data.val_examples=0", "data.test_examples=0")


@pytest.fixture
def gradcheck(write, capsys, here):
    write("mine.py", MINE)

    def gradcheck(*lines):
        status, text = main(["gradcheck", *lines]), capsys.readouterr().out
        rows = [
            line.split()
            for line in text.partition("parameter  ")[2].split("\n\n")[0].splitlines()[1:]
        ]
        assert not (here / "outputs").exists()
        return status, {row[0]: row[-1] for row in rows}, text

    return gradcheck


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        OWN,
        (
            "model.dropout=0.3",
            "loss.weight=balanced",
            "loss.label_smoothing=0.1",
            "trainer.micro_batches=2",
        ),
        ("model=resnet", "model.channels=[4,4]", "loss=l1", "--elements=0"),
        ("model=cnn", "loss=focal"),
        ("data=reverse", *FEW, "model.width=16", "model.layers=1", "--elements=0"),
        ("loss=ctc", *FEW),
    ],
    ids=lambda lines: lines[0],
)
def test_right_gradients_pass(gradcheck, lines):
    status, verdicts, text = gradcheck(*lines)
    assert (status, set(verdicts.values())) == (0, {"ok"}), text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "method"),
    [("model.hidden=3", "every element"), ("model.hidden=2000", "random directions")],
)
@pytest.mark.parametrize("fault", ["model.slip=1e-4", "model.hide=true"])
def test_a_wrong_gradient_fails_and_names_the_parameters_before_it(gradcheck, size, method, fault):
    status, verdicts, text = gradcheck(*OWN, size, fault)
    assert status == 1
    assert method in text
    assert verdicts == {
        "first.weight": "WRONG",
        "first.bias": "WRONG",
        "last.weight": "ok",
        "last.bias": "ok",
    }


def test_a_wrong_gradient_stops_training(train, write, capsys):
    write("mine.py", MINE)
    lines = (*OWN, "model.slip=0.05", "trainer.gradcheck_every=2", "tracking.enabled=false")
    with pytest.raises(WrongGradientError, match=r"after 0 steps .* 'first\."):
        train(*lines)
    assert main(lines) == 1
    assert capsys.readouterr().err.startswith("error: after 0 steps")


FORMULA = """
import numpy as np
from toolkit import nn, ops

class Net(nn.Module):
    def __init__(self, in_features, out_features):
        self.first, self.last = nn.Linear(in_features, 3), nn.Linear(3, out_features)
        self.zero = nn.Parameter((3,), nn.init.zeros)

    def __call__(self, x):
        h, zero = self.first(x), self.zero
        return self.last({})
"""


@pytest.fixture
def formula(write, request):
    def formula(text):
        name = f"formula{zlib.crc32(request.node.name.encode())}"
        write(f"{name}.py", FORMULA.format(text))
        return ["data=diabetes", f"model._target_={name}.Net"]

    return formula


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "h * ops.stop_gradient(h) + ops.stop_gradient(zero)",
        "h + ops.stop_gradient(np.sign(h) - h)",
        "h + ops.maximum(zero, 0) + 3 * ops.minimum(0, zero)",
        "h + ops.relu(zero) + 3 * zero.clip(0, 1)",
        "h * np.sign(h)",
        "ops.clip(h, zero - 0.1, zero + 0.1)",
    ],
)
def test_constants_ties_and_kinks_raise_no_false_alarm(gradcheck, formula, text):
    status, _, shown = gradcheck(*formula(text))
    assert status == 0, shown


@pytest.mark.parametrize("text", ["h * h.data.real", "h * h.data * ops.stop_gradient(h)"])
def test_a_gradient_lost_through_data_fails(gradcheck, formula, text):
    assert gradcheck(*formula(text))[0] == 1


@pytest.mark.parametrize(
    "text",
    [
        "h.view(-1, 3)",
        "zero.view(3)",
        "h.mean(dim=1)",
        "h + np.ones(5)",
        "h[:, 7]",
        "h.data.mean(dim=1)",
        "h.data.unsqueeze(0)",
    ],
)
def test_a_misused_tensor_is_one_message_with_its_line(formula, here, capsys, text):
    assert main(["gradcheck", *formula(text)]) == 2
    assert re.match(r"error: model: formula\d+\.py, line 12: .*NumPy's", capsys.readouterr().err)
