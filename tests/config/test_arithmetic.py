import pytest

from tests.runner.small import grid, resolver
from toolkit.config.arithmetic import calculate


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3", 7),
        ("-(1 + 2) ** 2 / 4", -2.25),
        ("7 // 2 + 7 % 2", 4),
        ("round(0.126, 2) + round(2.6)", 3.13),
        ("max(1e-3, sqrt(4))", 2),
    ],
)
def test_the_value_is_pythons(text, value):
    assert (calculate(text), type(calculate(text))) == (value, type(value))


def test_a_rate_follows_the_width_through_a_sweep(write):
    write(
        "experiments/wide.yaml",
        "# @package _global_\noptimizer: {lr: '${calc:0.32 / ${model.hidden.0}}'}\n"
        "trainer: {batch_size: \"${calc:'min(${model.hidden.0} / 2, 24)'}\"}\n",
    )
    trials = grid(["experiment=wide", "model.hidden=[32],[64]"], type(resolver())())
    assert [(x.lr, x.config["trainer"]["batch_size"]) for x in trials] == [(0.01, 16), (0.005, 24)]


def test_it_works_on_the_command_line(resolve):
    assert resolve("optimizer.lr=${calc:0.64/${trainer.batch_size}}").spec.optimizer["lr"] == 0.01


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("'__import__(\"os\").getpid()'", "cannot calculate"),
        ("'(1).real'", "cannot calculate"),
        ("width / 2", "cannot calculate 'width / 2'. Use numbers"),
        ("sqrt(4)", "put brackets in quotes"),
        ("2^-8", "**"),
        ("1 / 0", "'1 / 0' has no value"),
        ("9 ** 9 ** 9", "has no value"),
    ],
)
def test_what_is_no_arithmetic_is_refused(refusal, text, message):
    said = refusal(f"optimizer.lr=${{calc:{text}}}")
    assert said.startswith("optimizer.lr")
    assert message in said
