"""How the slots of a large tensor are found."""

import numpy as np
import pytest

from tests.allocations import peak_bytes
from tests.optim.cases import (
    OPTIMIZERS,
    draw,
    preset,
)
from tests.optim.own_rules import (
    ELEMENTWISE,
    anchored,
    axis_reductions,
)
from toolkit import optim
from toolkit.optim.transform import first_state


def assert_a_large_tensor_starts_as_a_small_one(tx):
    """The slots of a tensor of a million elements are found without trying the rule on arrays."""
    small = draw(0, "float32", {"w": (4, 8)})
    large = {"w": np.tile(small["w"], (256, 256))}
    found, expected = (optim.save_state(tx.init(params)) for params in (large, small))
    assert found.keys() == expected.keys()
    for path, x in expected.items():
        repeats = [256 if size > 1 else 1 for size in x.shape]
        np.testing.assert_array_equal(found[path], np.tile(x, repeats), path, strict=True)


@pytest.mark.parametrize("name", sorted({*OPTIMIZERS} - {"lbfgs", "shampoo", "soap"}))
def test_an_optimizer_starts_a_large_tensor_as_a_small_one(name):
    assert_a_large_tensor_starts_as_a_small_one(preset(name))


def starts_at_a_formula(update, param, state):
    state.half = 0.9 * state.initial("half", param / 2 + 1)
    return update + state.half


def starts_at_the_edited_parameter(update, param, state):
    param *= 0.5
    state.half = 0.9 * state.initial("half", param)
    return update + state.half


def keeps_a_state_and_branches(update, param, state):
    state.mean = state.initial("mean", 0.1) + update
    return state.mean if state.mean.sum() > 0 else update


@pytest.mark.parametrize(
    "rule",
    [
        *(each for each in ELEMENTWISE if each is not anchored),
        axis_reductions,
        starts_at_a_formula,
        starts_at_the_edited_parameter,
        keeps_a_state_and_branches,
    ],
)
def test_a_rule_starts_a_large_tensor_as_a_small_one(rule):
    assert_a_large_tensor_starts_as_a_small_one(optim.stage(rule)())


def test_a_slot_that_starts_at_the_norm_of_a_large_tensor_has_that_norm():
    state = optim.stage(anchored)().init({"w": np.full((1024, 2048), 2**-0.5)})
    assert optim.save_state(state)["anchored/size/w"] == pytest.approx(1024)


def test_finding_the_slots_of_a_large_tensor_takes_no_memory():
    params = {"w": np.ones((2048, 1024))}
    assert peak_bytes(first_state, optim.adamw(0.1), params) < params["w"].nbytes / 10
