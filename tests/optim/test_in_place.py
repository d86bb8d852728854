"""The fused passes against the array code."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from tests.optim.cases import (
    OPTIMIZERS,
    RATE,
    SHAPES,
    assert_fused_equals_plain,
    batch_of,
    bits,
    bound,
    interpreted,
    passes_of,
    preset,
    snapshot,
    train,
)
from toolkit import optim, schedules
from toolkit.backend.cpu import jobs
from toolkit.backend.cpu.thread_pool import parts_for

# Many chunks, a ragged last one, and enough of them for a second thread.
LARGE = SHAPES | {"layer.weight": (601, 457)}


def clipped_adamw(limit=1.0, rate=RATE, **options):
    return optim.chain(optim.clip_by_global_norm(limit), optim.adamw(rate, **options))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_is_the_same_fused_and_plain(name, dtype):
    assert_fused_equals_plain(preset(name), dtype)


def by_leaf(values):
    return st.fixed_dictionaries(dict.fromkeys(SHAPES, values))


def number(low, high):
    """A hyperparameter: fixed, or on a schedule."""
    fixed = st.integers(0, 8).map(lambda eighths: low + (high - low) * eighths / 8)
    return fixed | fixed.map(lambda end: schedules.warmup_linear(high, end, 5))


MASKS, DECAYS = by_leaf(st.booleans()), number(0.5, 0.9)
# These have no jump near 0, such as a sign has, at which float32 rounding would part two runs.
SMOOTH = st.one_of(
    st.builds(optim.scale_by_adam, DECAYS, DECAYS, number(0.1, 1), nesterov=st.booleans()),
    st.builds(optim.trace, DECAYS, st.booleans()),
    st.builds(optim.add_decayed_weights, number(0, 0.2), st.none() | MASKS),
    st.builds(optim.clip, number(0.1, 1)),
    st.builds(optim.clip_by_global_norm, number(0.1, 9)),
    st.builds(optim.clip_by_block_rms, number(0.1, 2)),
    st.builds(optim.scale_by_trust_ratio, eps=number(0.1, 1), trust_coefficient=st.just(0.1)),
    st.builds(optim.scale_by_learning_rate, number(0, 0.5)),
    st.builds(optim.freeze, MASKS),
    st.sampled_from([optim.identity(), optim.set_to_zero(), optim.scale_by_param_block_rms()]),
)
STAGES = st.sampled_from(OPTIMIZERS).map(preset) | SMOOTH


def chains_of(parts, longest):
    return st.lists(parts, min_size=1, max_size=longest).map(lambda each: optim.chain(*each))


def wrapped(inner):
    groups = st.fixed_dictionaries({"a": inner, "b": inner})
    return st.one_of(
        st.builds(optim.masked, inner, MASKS),
        st.builds(optim.multi_transform, groups, by_leaf(st.sampled_from("ab"))),
        st.builds(optim.multi_steps, inner, st.integers(1, 3)),
        st.builds(optim.apply_if_finite, inner),
        st.builds(optim.with_gradient_stats, inner),
        st.builds(optim.lookahead, inner, st.integers(1, 3)),
        st.builds(optim.with_ema, inner, DECAYS),
        st.builds(optim.schedule_free, inner, st.just(RATE)),
    )


SHORT = wrapped(chains_of(STAGES, 2))
NESTED = chains_of(STAGES | SHORT | wrapped(SHORT), 3)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=[Phase.generate])


def assert_resumes_exactly(tx, dtype, shapes=SHAPES, threads=1):
    first, second = (
        train(bound(tx, dtype, shapes), range(4)),
        bound(tx, dtype, shapes, threads=threads),
    )
    second.state = optim.restore_state(second.state, load(save(optim.save_state(first.state))))
    second.params.assign(first.params.views)
    assert bits(snapshot(train(second, range(4, 8)))) == bits(snapshot(train(first, range(4, 8))))


@pytest.mark.slow
@seeded(60)
@given(NESTED)
def test_the_plan_of_a_random_chain_equals_the_plain_code_and_resumes_exactly(tx):
    with interpreted():
        assert_fused_equals_plain(tx)
        assert_resumes_exactly(tx, "float64")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@seeded(5)
@given(tx=wrapped(chains_of(SMOOTH, 3)))
def test_a_compiled_random_chain_equals_the_plain_code_and_resumes_on_two_threads(tx, dtype):
    assert_fused_equals_plain(tx, dtype, LARGE, threads=2)
    assert_resumes_exactly(tx, dtype, LARGE, threads=2)


@pytest.mark.parametrize("tx", [clipped_adamw(), preset("lamb")], ids=["clip", "lamb"])
def test_one_thread_and_two_give_the_same_bits(tx):
    one, two = (train(bound(tx, "float32", LARGE, threads=n), range(3)) for n in (1, 2))
    with two.workers():
        assert parts_for(two.params.flat.size) >= 2  # The work is really shared.
    assert bits(snapshot(one)) == bits(snapshot(two))
    assert_fused_equals_plain(tx, "float32", LARGE, threads=2)


def compiled():
    """Count the kernels that this process has loaded."""
    return len(jobs._engines)


def test_other_hyperparameters_schedules_and_shapes_compile_nothing():
    train(bound(clipped_adamw(), "float32"), range(1))
    before = compiled()
    # Equal values, and values such as 0, 1 and 2, must not change the kernel either.
    for tx in (
        clipped_adamw(2, 1, b1=0.5, b2=0.5, eps=0.5, weight_decay=0.5),
        clipped_adamw(RATE, 0.0, b1=0, b2=RATE, eps_root=1e-8, weight_decay=RATE),
    ):
        train(bound(tx, "float32", {"other": (7, 2)}), range(2))
    assert compiled() == before


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.slow
def test_another_rate_compiles_nothing(name):
    train(bound(preset(name), "float32"), range(1))
    before = compiled()
    train(bound(preset(name, 0.5), "float32"), range(2))
    assert compiled() == before


@pytest.mark.parametrize(
    ("tx", "passes"),
    [(preset("adam"), 1), (preset("radam"), 1), (clipped_adamw(), 2), (preset("lamb"), 2)],
)
def test_a_chain_takes_one_pass_and_one_more_for_each_norm(tx, passes):
    assert passes_of(bound(tx, "float32").program) == passes


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", [*OPTIMIZERS, "clip"])
def test_nan_reaches_the_weights_and_stays(name, fused):
    optimizer = bound(clipped_adamw() if name == "clip" else preset(name), "float32", fused=fused)
    optimizer.grads.flat[:] = np.nan
    optimizer.step(batch_of(optimizer))
    assert np.isnan(train(optimizer, range(1)).params.flat).all()


def test_the_fused_pass_skips_a_bad_gradient_without_changing_a_bit():
    optimizer = train(bound(optim.apply_if_finite(optim.adam(RATE)), "float32"), range(2))
    before = bits([optimizer.params.flat, optimizer.state["apply_if_finite"]["inner_chain"]])
    for bad in (np.nan, -np.inf):
        optimizer.grads.flat[-1] = bad
        optimizer.step()
    state = optimizer.state["apply_if_finite"]
    assert bits([optimizer.params.flat, state["inner_chain"]]) == before
    assert state["non_finite"] == 2


FREEZE = optim.freeze({"layer": True, "kernel": False, "gain": False})


@pytest.mark.slow
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "tx",
    [
        optim.chain(FREEZE, optim.adamw(RATE)),
        optim.chain(optim.adamw(RATE), FREEZE),
        optim.with_ema(optim.chain(optim.multi_steps(FREEZE, 2), optim.adamw(RATE))),
    ],
    ids=["first", "last", "wrapped"],
)
def test_frozen_leaves_keep_every_bit(tx, fused):
    optimizer = bound(tx, "float32", fused=fused)
    params = optimizer.params.views
    params["layer.bias"][:] = -0.0, 0.0, 1e-42, np.inf
    before = bits(params)
    train(optimizer, range(4)).grads.views["layer.weight"][:] = np.nan
    optimizer.step()
    for after in (bits(params), bits(tx.eval_params(optimizer.state, params))):
        assert [name for name in before if after[name] == before[name]] == list(SHAPES)[:2]


def test_a_step_leaves_the_gradients_alone():
    optimizer = train(bound(clipped_adamw(), "float32"), range(1))
    before = bits(optimizer.grads.flat)
    optimizer.step()
    assert bits(optimizer.grads.flat) == before


def test_the_fused_pass_follows_a_schedule_that_changes_while_it_trains():
    rate = schedules.plateau(1.0, factor=0.5, patience=0)
    optimizer = bound(optim.adam(rate), "float32")
    for expected in (1, 0.5, 0.25):
        rate.observe(1.0)
        assert optimizer.transform.metrics(train(optimizer, range(1)).state) == {"lr": expected}


def test_a_mask_that_selects_nothing_and_an_empty_tensor_are_fused_too():
    nothing = optim.masked(optim.with_gradient_stats(optim.apply_if_finite(clipped_adamw())), False)
    with interpreted():
        assert_fused_equals_plain(optim.chain(nothing, optim.sgd(RATE)))
        for name in ("lamb", "adafactor", "muon"):
            assert_fused_equals_plain(preset(name), shapes={"empty": (0, 3)} | SHAPES)
