"""What a rule can ask for besides its own tensor."""

import numpy as np
import pytest
from scipy import stats

from tests.optim.cases import (
    BATCH,
    RATE,
    SHAPES,
    assert_fused_equals_plain,
    bits,
    bound,
    draw,
    interpreted,
    train,
)
from toolkit import UserError, optim


def once(rule, grads, params, *before, **batch):
    tx = optim.chain(*before, optim.stage(rule)())
    return tx.update(grads, tx.init(params), params, **batch)[0]


def test_a_rule_gets_what_it_asks_for():
    grads, params = (
        {"a": np.array([1.0, 2.0]), "b": np.array(3.0)},
        {"a": np.ones(2), "b": np.array(2.0)},
    )
    batch = {"value": 10.0, "grad_fn": lambda p: {"a": p["a"] * p["b"], "b": p["a"].sum()}}

    def result(rule):
        found = once(rule, grads, params, optim.scale(2.0), **batch)
        return [*found["a"], found["b"]]

    assert result(lambda u, p, s: optim.global_sum(u * optim.global_sum(p))) == [48, 48, 48]
    assert result(lambda u, p, s: u + optim.loss_value()) == [12, 14, 16]
    assert result(lambda u, p, s: optim.current_gradient()) == [1, 2, 3]
    assert result(lambda u, p, s: optim.gradient_at(p + u)) == [3 * 8, 5 * 8, 3 + 5]
    assert result(lambda u, p, s: optim.when(s.count == 1, np.square, u, otherwise=p)) == [
        4,
        16,
        36,
    ]
    assert result(lambda u, p, s: optim.when(s.count == 2, np.square, u, otherwise=p)) == [1, 1, 2]


def test_a_sum_is_over_the_tensors_that_the_stage_has():
    ones = {name: np.ones(shape) for name, shape in SHAPES.items()}
    total = optim.stage(lambda update, param, state: optim.global_sum(update))()
    tx = optim.masked(total, {"layer": True, "kernel": False, "gain": False})
    assert tx.update(ones, tx.init(ones))[0]["layer.bias"].tolist() == [6 * 4 + 4] * 4


def sums_twice(update, param, state):
    state.mean = 0.5 * state.mean + update
    state.size = 0.9 * state.size + optim.global_sum(state.mean * param)
    update *= 1 + state.size**2
    return update / optim.global_sum(abs(update) + state.mean**2 + 1)


def sums_matrices_only(update, param, state):
    return update if update.ndim < 2 else update / (1 + optim.global_sum(update**2))


def goes_by_the_loss(update, param, state):
    state.lowest = np.minimum(state.initial("lowest", 1e9), optim.loss_value() / state.count)
    return update * state.lowest


def looks_ahead_twice(update, param, state):
    state.first = optim.gradient_at(param - 0.1 * update + 0.1 * state.first)
    size = optim.global_sum(state.first**2)
    return optim.gradient_at(param - state.first / (1 + size)) + optim.current_gradient() + update


def draws(update, param, state):
    kept = optim.random_uniform(update) < 0.7
    return np.where(kept, update, 0) + optim.random_normal(param) * optim.random_normal(1.0)


def sorts_now_and_then(update, param, state):
    state.top, state.bottom = optim.when(
        state.count % 3 == 1,
        lambda x: (np.maximum(x, 0), float(x.min())),
        update,
        otherwise=(state.top, state.bottom),
    )
    return update + state.bottom * state.top / (1 + optim.global_sum(state.top))


RULES = [sums_twice, sums_matrices_only, goes_by_the_loss, looks_ahead_twice, draws]
RULES += [sorts_now_and_then]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("wrap", [optim.chain, lambda inner: optim.multi_steps(inner, 2)])
def test_a_fused_rule_gets_the_same_answers(rule, wrap):
    with interpreted():
        assert_fused_equals_plain(wrap(optim.chain(optim.stage(rule)(), optim.sgd(RATE, 0.5))))


@pytest.mark.parametrize("rule", RULES)
def test_a_large_tensor_has_the_slots_of_a_small_one(rule):
    small, large = ({"w": np.ones(shape, "float32")} for shape in ((2, 2), (1024, 1024)))
    slots = [optim.save_state(optim.stage(rule)().init(each)) for each in (small, large)]
    assert {k: x.ndim for k, x in slots[0].items()} == {k: x.ndim for k, x in slots[1].items()}


def test_a_second_gradient_leaves_the_first_in_its_buffer():
    optimizer = train(bound(optim.sam(optim.set_to_zero()), fused=False), [0])
    assert bits(optimizer.grads.views) == bits(draw(0))
    assert bits(optimizer.params.views) == bits(draw(1000))


def test_occasional_work_before_a_sum_is_done_once():
    calls = []

    def rule(update, param, state):
        found = optim.when(True, lambda x: calls.append(1) or x, update, otherwise=param)
        return found * optim.global_sum(found) * optim.global_sum(param)

    once(rule, {"a": np.ones(2), "b": np.ones(3)}, {"a": np.ones(2), "b": np.ones(3)})
    assert len(calls) == 2


def test_a_function_that_fails_on_zeros_needs_a_first_value_for_its_slot():
    def rule(update, param, state, is_shaped: bool = False):
        old = state.initial("root", np.eye(len(update))) if is_shaped else state.root
        state.root = optim.when(state.count == 1, np.linalg.inv, update, otherwise=old)
        return state.root

    grads = {"w": np.diag([2.0, 4.0])}
    with pytest.raises(UserError, match="tried on a gradient of zeros, and failed: Singular"):
        optim.stage(rule)().init(grads)
    tx = optim.stage(rule)(is_shaped=True)
    assert tx.update(grads, tx.init(grads), grads)[0]["w"].tolist() == [[0.5, 0], [0, 0.25]]


def test_draws_differ_by_seed_update_tensor_and_call():
    def rule(update, param, state):
        state.first, state.second = optim.random_normal(param), optim.random_normal(param)
        state.share = optim.random_uniform(param)
        return update

    def drawn(seed):
        tx, params = (
            optim.chain(optim.stage(rule)(), optim.stage(rule)()),
            {"a": np.ones(5000), "b": np.ones(5000)},
        )
        states = [tx.init(params)]
        for _ in range(2):
            states.append(tx.update(params, states[-1], params, seed=seed)[1])
        return {k: x for k, x in optim.save_state(states[1:]).items() if x.ndim}

    assert bits(drawn(0)) == bits(drawn(0))
    samples = [*drawn(0).items(), *drawn(1).items()]
    correlations = np.corrcoef([x for _, x in samples]) - np.eye(len(samples))
    assert abs(correlations).max() < 5 / 5000**0.5
    for name, sample in samples:
        assert stats.kstest(sample, "uniform" if "share" in name else "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    ("rule", "batch", "message"),
    [
        (goes_by_the_loss, {}, r"goes_by_the_loss needs the loss. Call update\(..., value=loss\)"),
        (looks_ahead_twice, {}, "needs a second gradient. .* grad_fn=f"),
        (
            looks_ahead_twice,
            {"grad_fn": lambda p: {}},
            "gradients of grad_fn .* differ in structure",
        ),
        (lambda u, p, s: optim.when(u > 0, abs, u, otherwise=p), {}, "one truth value"),
        (lambda u, p, s: optim.when(False, abs(u), otherwise=p), {}, "where a function belongs"),
        (
            lambda u, p, s: optim.when(True, optim.gradient_at, p, otherwise=u),
            BATCH,
            "not in a function that optim.when calls",
        ),
        (lambda u, p, s: optim.random_normal(u.shape), {}, "Pass an array, not its shape"),
        (
            lambda u, p, s: u * (optim.global_sum(u) if u.ndim else optim.loss_value()),
            BATCH,
            "same order",
        ),
    ],
)
def test_what_cannot_be_answered_is_named(rule, batch, message):
    with pytest.raises(UserError, match=message):
        once(rule, draw(0), draw(1), **batch)


def test_a_fused_stage_must_pass_its_arrays_to_the_function_of_when():
    @optim.stage
    def closes(update, param, state):
        return optim.when(state.count == 1, lambda: np.sign(update), otherwise=update)

    with interpreted(), pytest.raises(UserError, match="Pass them as its arguments"):
        train(bound(closes(), fused=True), [0])


def test_the_functions_say_where_they_belong():
    with pytest.raises(UserError, match=r"optim\.global_sum only works inside a rule"):
        optim.global_sum(np.ones(2))
