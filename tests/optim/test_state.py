import numpy as np
import pytest
from safetensors.numpy import load, save

from tests.optim.cases import OPTIMIZERS, SHAPES, bits, bound, draw, preset, snapshot, train
from toolkit import UserError, optim


def test_apply_updates_adds_in_a_copy_or_in_place():
    params, updates = {"a": [np.ones(2), np.array(1.0)]}, {"a": [np.full(2, 0.5), np.array(-1.0)]}
    expected = bits({"a": [np.full(2, 1.5), np.array(0.0)]})
    assert bits(optim.apply_updates(params, updates)) == expected
    assert params["a"][0].tolist() == [1, 1]
    assert optim.apply_updates(params, updates, in_place=True) is params
    assert bits(params) == expected


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({"b": np.ones(2, "float32")}, "b: the update is float32 and the parameter float64"),
        ({"b": np.ones(1)}, r"b: the updates have shape \(1,\) and the parameter \(2,\)"),
        ({}, "only the parameters have 'b'"),
        ({"b": np.ones(2), "c": np.ones(2)}, "only the updates have 'c'"),
        ({"b": 1.0}, "b: expected an array of floats, got float"),
    ],
)
def test_apply_updates_refuses_a_mismatch_before_it_changes_anything(updates, message):
    params = {"a": np.zeros(2), "b": np.zeros(2)}
    with pytest.raises(UserError, match=message):
        optim.apply_updates(params, {"a": np.ones(2)} | updates, in_place=True)
    assert not params["a"].any()


def test_global_norm_of_float16_neither_overflows_nor_vanishes():
    for unit in (1024.0, 2.0**-20):
        norm = optim.global_norm([np.float16([3 * unit]), {"b": np.float16([4 * unit])}])
        assert (norm, norm.dtype) == (5 * unit, np.float32)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_step_count_counts_the_updates_of_every_optimizer(name):
    optimizer = bound(preset(name), fused=False)
    assert optim.step_count(optimizer.state) == 0
    assert optim.step_count(train(optimizer, range(3)).state) == 3


def test_step_count_leaves_out_what_a_wrapper_held_back():
    tx = optim.chain(optim.clip(1.0), optim.multi_steps(optim.adam(0.1), 3))
    assert optim.step_count(train(bound(tx, fused=False), range(7)).state) == 2


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.slow
def test_saving_and_restoring_midway_changes_no_bit(name, fused):
    first = train(bound(preset(name), "float32", fused=fused), range(4))
    saved = save(optim.save_state(first.state))
    second = bound(preset(name), "float32", fused=fused)
    second.state = optim.restore_state(second.state, load(saved))
    second.params.assign(first.params.views)
    assert bits(snapshot(train(second, range(4, 8)))) == bits(snapshot(train(first, range(4, 8))))


def test_saved_and_restored_state_share_no_memory_with_their_source():
    state = optim.adam(0.1).init(draw(0))
    saved = optim.save_state(state)
    restored, before = optim.restore_state(state, saved), bits(state)
    for array in saved.values():
        array[...] = 7
    assert bits(state) == bits(restored) == before


MU = "chain/0_scale_by_adam/mu/kernel"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.pop(MU), f"lacks '{MU}'"),
        (lambda saved: saved.update(extra=np.ones(1)), "has 'extra', which this optimizer has not"),
        (lambda saved: saved.update({MU: np.ones(3)}), rf"{MU}: saved with shape \(3,\)"),
        (lambda saved: saved.update({MU: np.ones(SHAPES["kernel"], "f4")}), f"{MU}: .* float32"),
    ],
)
def test_restoring_damaged_state_is_refused_by_name(change, message):
    state = optim.adam(0.1).init(draw(0))
    saved = optim.save_state(state)
    change(saved)
    with pytest.raises(UserError, match=message):
        optim.restore_state(state, saved)


def test_restoring_into_another_chain_is_refused_even_with_slots_of_the_same_shape():
    saved = optim.save_state(optim.adam(0.1).init(draw(0)))
    with pytest.raises(UserError, match=r"lacks .*scale_by_yogi.* has .*scale_by_adam"):
        optim.restore_state(optim.yogi(0.1).init(draw(0)), saved)
