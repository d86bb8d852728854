import pytest

from tests.runner.small import SMALL

RULE = """
import itertools, math, random, time
import numpy as np
from toolkit import optim
generator, calls = np.random.default_rng(0), itertools.count()
@optim.stage
def rule(update, param, state):
    return {}
"""
OWN = ("optimizer.chain=[mine,lr]", "optimizer.custom.mine._target_=own.rule", *SMALL.split())
FUSED = (*OWN, "backend.fused=true")


@pytest.mark.slow
@pytest.mark.parametrize(
    "result",
    [
        "update + np.random.normal(size=update.shape)",
        "update + np.random.default_rng().normal(size=update.shape)",
        "update * (generator.random(update.shape) < 0.5)",
        "update * random.random()",
        "update if random.random() < 0.5 else -update",
        "update[generator.permutation(len(update))]",
        "update * math.sin(time.time_ns())",
        "update / (1 + next(calls))",
    ],
)
def test_what_would_be_frozen_into_a_constant_is_refused(write, refusal, train, result):
    write("own.py", RULE.format(result))
    message = refusal(*FUSED)
    assert "cannot draw random numbers" in message
    assert "mine would keep the first value" in message
    assert "backend.fused=false" in message
    assert train(*OWN).steps == 10


@pytest.mark.parametrize(
    "result",
    [
        "update + np.random.default_rng(0).normal(size=update.shape)",
        "update * state.initial('signs', np.random.choice([-1.0, 1.0], update.shape))",
        "np.where(np.isnan(update), np.nan, update) @ np.eye(update.shape[-1])",
    ],
)
def test_a_fixed_draw_and_a_random_first_state_are_traced(write, resolve, result):
    write("own.py", RULE.format(result))
    assert resolve(*FUSED).spec.backend.fused


@pytest.mark.slow
@pytest.mark.parametrize(
    "result",
    [
        "update * round(state.count / 3)",
        "update * {1: 2.0}[state.count]",
        "update * len(f'{state.count:.1f}')",
        "update + np.random.default_rng(state.count).normal(size=update.shape)",
        "np.random.normal(update, 0.1)",
        "np.asarray(update, float)",
        "np.array(update)",
        "update * math.trunc(state.count)",
        "update * update.strides[0]",
        "update * memoryview(update).ndim",
        "update * (state.count in range(3))",
    ],
)
def test_whatever_cannot_be_traced_gets_a_message(write, refusal, result):
    write("own.py", RULE.format(result))
    message = refusal(*FUSED)
    assert "a fused stage cannot" in message
    assert "Symbol" not in message


def test_the_message_shows_the_line(write, refusal):
    write("own.py", RULE.format("update * round(state.count)"))
    expected = "own.py, line 8: a fused stage cannot trace `return update * round(state.count)`."
    assert expected in refusal(*FUSED)
