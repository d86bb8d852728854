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


def test_checks_during_training_are_logged_and_change_no_bit(train, journal):
    lines = (
        "model=cnn",
        "model.channels=[4]",
        "model.batch_norm=true",
        "model.dropout=0.2",
        "trainer.steps=12",
    )
    checked, unchecked = train(*lines, "trainer.gradcheck_every=5"), train(*lines)
    assert list(journal(checked, "gradcheck/error")) == [1, 6, 11]
    assert (checked.weights_sha256, checked.metrics) == (
        unchecked.weights_sha256,
        unchecked.metrics,
    )


def test_a_wrong_gradient_stops_training(train, write, capsys):
    write("mine.py", MINE)
    lines = (*OWN, "model.slip=0.05", "trainer.gradcheck_every=2", "tracking.enabled=false")
    with pytest.raises(WrongGradientError, match=r"after 0 steps .* 'first\."):
        train(*lines)
    assert main(lines) == 1
    assert capsys.readouterr().err.startswith("error: after 0 steps")
