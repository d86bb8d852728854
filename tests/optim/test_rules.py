"""Rules of a user's own."""

import inspect

import pytest

from tests.optim.cases import (
    SHAPES,
    assert_fused_equals_plain,
    bits,
    bound,
    draw,
    interpreted,
    kinds_of_work,
    updates_of,
)
from tests.optim.own_rules import (
    ELEMENTWISE,
    MATRICES,
    ON_MATRICES,
    axis_reductions,
    cautious,
    chained,
    delays_by_two,
    every_formula,
)
from toolkit import UserError, optim
from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.settings import Fraction


def test_a_rule_keeps_what_it_assigns_and_counts_from_one():
    @optim.stage
    def running_mean(update, param, state, gain=1.0):
        state.total += update
        return gain * state.total / state.count

    assert updates_of(running_mean(), [2, 4, 9]) == [2, 3, 5]
    assert updates_of(running_mean(lambda count: count), [2, 4, 9]) == [0, 3, 10]


def test_settings_keep_their_signature_and_are_range_checked():
    @optim.stage
    def damp(update, param, state, share: Fraction = 0.5):
        return share * update

    assert list(inspect.signature(damp).parameters) == ["share"]
    with pytest.raises(UserError, match="share: expected a number of at least 0 and below 1"):
        damp(2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rule", ELEMENTWISE + ON_MATRICES)
def test_a_traced_rule_does_what_it_does_on_arrays(rule, dtype):
    shapes = SHAPES if rule in ELEMENTWISE else MATRICES
    with interpreted():
        assert_fused_equals_plain(chained(rule), dtype, shapes)
        assert_fused_equals_plain(optim.multi_steps(chained(rule), 2), dtype, shapes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "dtype"),
    [(every_formula, "float32"), (every_formula, "float64"), (axis_reductions, "float32")],
)
def test_a_compiled_rule_does_what_it_does_on_arrays(rule, dtype):
    assert_fused_equals_plain(chained(rule), dtype, MATRICES)


def test_the_rule_of_every_formula_leaves_none_out():
    seen = set()

    class Watched(dict):
        def __getitem__(self, name):
            seen.add(name)
            return super().__getitem__(name)

    with pytest.MonkeyPatch.context() as patch, interpreted():
        patch.setattr("toolkit.backend.cpu.loops.FORMULAS", Watched(FORMULAS))
        bound(chained(every_formula))
    assert seen == set(FORMULAS)


@pytest.mark.parametrize("rule", ELEMENTWISE + ON_MATRICES)
def test_a_rule_cannot_reach_the_arrays_of_its_caller(rule):
    tx, params, grads = chained(rule), draw(0, shapes=MATRICES), draw(1, shapes=MATRICES)
    before = bits([params, grads])
    _, state = tx.update(grads, tx.init(params), params)
    kept = bits(state)
    tx.update(grads, state, params)
    assert (bits([params, grads]), bits(state)) == (before, kept)


def test_a_slot_may_be_filled_from_another():
    assert updates_of(optim.stage(delays_by_two)(), [1, 2, 3, 4]) == [0, 0, 1, 2]


def test_a_slot_starts_at_its_initial_value_whatever_the_rule_does_next():
    @optim.stage
    def homeward(update, param, state):
        anchor = state.initial("anchor", param)
        param *= 0.5
        return anchor - param

    assert updates_of(homeward(), [0, 0], param=4.0) == [2, 1]


def test_elementwise_maths_and_norms_need_no_call_on_arrays():
    with interpreted():
        assert "c" not in kinds_of_work(bound(optim.stage(cautious)()).program)
        assert "c" in kinds_of_work(bound(optim.stage(axis_reductions)(), shapes=MATRICES).program)
