import numpy as np
import pytest

from tests.optim.cases import bits, bound, train, updates_of
from toolkit import UserError, optim

PARAMS = {"body": {"w": np.array([1.0]), "b": np.array([2.0])}, "head": np.array([3.0])}


def first_update(tx):
    """With the parameters as their own gradients."""
    updates, _ = tx.update(PARAMS, tx.init(PARAMS), PARAMS)
    return [*updates["body"]["w"], *updates["body"]["b"], *updates["head"]]


def test_a_chain_runs_left_to_right_and_each_stage_sees_the_same_parameters():
    decay, double = optim.add_decayed_weights(1.0), optim.scale(2.0)
    assert updates_of(optim.chain(decay, double, decay), [1], param=10.0) == [32]
    assert updates_of(optim.chain(double, decay, decay), [1], param=10.0) == [22]


def test_a_chain_refuses_what_is_not_a_transform():
    with pytest.raises(UserError, match=r"expected a transform, got <function adam"):
        optim.chain(optim.adam)


@pytest.mark.parametrize(
    "mask",
    [
        {"body": {"w": True, "b": True}, "head": False},
        {"body": True, "head": False},
        {"body.w": np.True_, "body.b": 1, "head": np.False_},
        lambda params: {"body": True, "head": params["head"].ndim > 1},
    ],
)
def test_masked_touches_the_selected_leaves_and_passes_the_others(mask):
    assert first_update(optim.masked(optim.scale(10.0), mask)) == [10, 20, 3]


def test_a_masked_clip_measures_only_its_own_leaves():
    tx = optim.masked(optim.clip_by_global_norm(1.5), {"body": False, "head": True})
    assert first_update(tx) == [1, 2, 1.5]


@pytest.mark.parametrize("make", [optim.freeze, lambda mask: optim.masked(optim.sgd(0.1), mask)])
@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"body": True}, "no entry for 'head'"),
        ({"body": True, "head": True, "tail": True}, "'tail'.* are: body.w, body.b, head"),
        ({"body": "no", "head": True}, "true or false.*'no'"),
        ({"body": True, "head": np.array([True, False])}, "true or false"),
        (None, "true or false.*None"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused_at_init(make, mask, message):
    with pytest.raises(UserError, match=message):
        make(mask).init(PARAMS)


def test_each_group_has_its_own_transform_state_and_rate():
    groups = {"slow": optim.sgd(0.5, 0.9), "fast": optim.sgd(2.0)}
    tx = optim.multi_transform(groups, {"body": "fast", "head": "slow"})
    assert first_update(tx) == [-2, -4, -1.5]
    _, state = tx.update(PARAMS, tx.init(PARAMS))
    slots = [name for name, array in optim.save_state(state).items() if array.ndim]
    assert slots == ["multi_transform/slow_chain/0_trace/trace/head"]
    assert tx.metrics(state) == {"lr": 0.5, "lr/fast": 2.0}


def test_a_label_without_a_transform_is_an_error():
    tx = optim.multi_transform({"fast": optim.sgd(0.1)}, {"body": "fast", "head": "fats"})
    with pytest.raises(UserError, match=r"'head' has the label 'fats'.*Did you mean 'fast'"):
        tx.init(PARAMS)


def test_multi_steps_gives_zeros_then_the_mean_and_only_then_counts_and_decays():
    inner = optim.chain(optim.add_decayed_weights(0.5), optim.sgd(lambda count: 1.0 + count))
    updates = updates_of(optim.multi_steps(inner, 3), [1, 2, 6, 1, 1, 1])
    assert updates == [0, 0, -3.5, 0, 0, -2 * (1 - 1.25)]


@pytest.mark.parametrize("wrap", [optim.apply_if_finite, lambda tx: optim.multi_steps(tx, 1)])
@pytest.mark.parametrize("inner", [optim.clip_by_global_norm(9.0), optim.freeze(False)])
def test_a_lone_number_passes_through_a_wrapper_to_the_next_stage(wrap, inner):
    assert updates_of(optim.chain(wrap(inner), optim.sgd(1.0, 0.5)), [2, 2]) == [-2, -3]


def test_apply_if_finite_skips_bad_gradients_until_too_many_come_in_a_row():
    tx = optim.apply_if_finite(optim.sgd(1.0, 0.5), 2)
    grads = [1, np.nan, np.inf, 1, np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(updates_of(tx, grads), [-1, 0, 0, -1.5, 0, 0, np.nan])
    _, state = tx.update(np.array(np.nan), tx.init(np.ones(())))
    assert (tx.metrics(state)["non_finite_gradients"], optim.step_count(state)) == (1, 0)


def test_with_gradient_stats_reports_norms_and_changes_no_number():
    tx, params = optim.with_gradient_stats(optim.sgd(2.0)), [np.array(5.0), np.array([12.0])]
    _, state = tx.update([np.array(3.0), np.array([4.0])], tx.init(params), params)
    assert tx.metrics(state) == {"lr": 2, "grad_norm": 5, "update_norm": 10, "param_norm": 13}
    bare, watched = (
        train(bound(wrap(optim.adamw(0.1)), fused=False), range(5)).params.flat
        for wrap in (optim.chain, optim.with_gradient_stats)
    )
    assert bits(bare) == bits(watched)


def test_lookahead_pulls_back_toward_the_slow_weights():
    assert updates_of(optim.lookahead(optim.sgd(1.0), 2, 0.25), [1] * 4) == [-1, 0.5, -1, 0.5]


def test_the_ema_starts_at_the_weights_and_has_no_start_up_bias():
    tx, params = optim.with_ema(optim.sgd(1.0), 0.5), np.array([10.0])
    state = tx.init(params)
    for expected in (10, 7, (0.5 * 7 + 4) / 1.5):
        assert tx.eval_params(state, params) == pytest.approx(expected)
        update, state = tx.update(np.array([3.0]), state, params)
        params = params + update
