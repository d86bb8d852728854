import numpy as np
import pytest

from tests.optim.cases import BATCH, OPTIMIZERS, bits, draw, preset
from toolkit import UserError, optim
from toolkit.backend import trees


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_updates_keep_their_dtype_and_state_is_float32_or_wider(name, dtype):
    tx, params = preset(name, np.float64(0.01)), draw(0, dtype)
    state = tx.init(params)
    for step in range(7):
        updates, state = tx.update(draw(step, dtype), state, params, **BATCH)
    results = trees.flatten([updates, tx.eval_params(state, params)]).values()
    assert {(type(each), each.dtype.name) for each in results} == {(np.ndarray, dtype)}
    slots = [each for each in trees.flatten(state).values() if not isinstance(each, int | float)]
    assert {each.dtype for each in slots} <= {np.promote_types(dtype, "float32")}
    assert slots or name == "polyak_sgd"


@pytest.mark.parametrize("size", [1e-6, 6e4])
def test_float16_gradients_whose_squares_do_not_fit_give_the_right_update(size):
    tx, grad = optim.adam(0.5, eps=0), np.float16([size, -size])
    assert tx.update(grad, tx.init(grad))[0].tolist() == [-0.5, 0.5]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_argument_is_changed(name):
    tx, params, grads = preset(name), draw(0), draw(1)
    _, state = tx.update(grads, tx.init(params), params, **BATCH)
    before = bits([params, grads, state])
    tx.update(grads, state, params, **BATCH)
    tx.eval_params(state, params)
    assert bits([params, grads, state]) == before


@pytest.mark.parametrize(
    "tx", [optim.trace(0.9), optim.freeze(False), optim.chain(), optim.masked(optim.clip(1), False)]
)
def test_editing_the_updates_reaches_neither_the_state_nor_the_gradients(tx):
    grads = draw(0)
    updates, state = tx.update(grads, tx.init(grads))
    before = bits([grads, state])
    for update in updates.values():
        update[...] = 7
    assert bits([grads, state]) == before


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_empty_tensor_disturbs_nothing(name):
    tx, params = preset(name), {"empty": np.ones((0, 3)), "full": np.ones(2)}
    _, state = tx.update(params, tx.init(params), params, **BATCH)
    # Some optimizers only measure at first. A gradient that has changed shows L-BFGS a curvature.
    later = params | {"full": 2 * params["full"]}
    updates, _ = tx.update(later, state, later, **BATCH)
    assert updates["empty"].shape == (0, 3)
    assert (updates["full"] < 0).all()


def test_updates_keep_the_structure_of_the_gradients():
    params = {"a": [np.ones(1), (np.ones(2),)], "b": {}}
    tx = optim.sgd(1.0)
    updates, _ = tx.update(params, tx.init(params))
    assert repr(updates) == "{'a': [array([-1.]), (array([-1., -1.]),)], 'b': {}}"


def test_gradients_must_be_floats_that_fit_the_parameters():
    tx, params = optim.adam(0.1), {"w": np.ones(2)}
    with pytest.raises(UserError, match="w: expected an array of floats, got int64"):
        tx.update({"w": np.ones(2, int)}, tx.init(params), params)
    with pytest.raises(UserError, match=r"w: the gradients have shape \(2, 1\)"):
        tx.update({"w": np.ones((2, 1))}, tx.init(params), params)


@pytest.mark.parametrize(
    "state",
    [
        {"w": np.ones(2)},
        optim.sgd(0.1).init({"w": np.ones(2)}),
        optim.adam(0.1).init({"v": np.ones(2)}),
        optim.adam(0.1).init({"w": np.ones(1)}),
    ],
    ids=["parameters", "other chain", "other names", "other shape"],
)
def test_state_from_elsewhere_is_refused(state):
    with pytest.raises(UserError, match="init"):
        optim.adam(0.1).update({"w": np.ones(2)}, state)
