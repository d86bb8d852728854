"""Rules that cannot be fused, or that are wrong."""

import math

import numpy as np
import pytest

from tests.optim.cases import (
    bound,
)
from tests.optim.own_rules import (
    MATRICES,
    chained,
)
from toolkit import UserError, optim


def branches(update, param, state):
    return update if state.count > 3 else 0 * update


def takes_the_builtin_max(update, param, state):
    return update / max(np.linalg.norm(update), 1.0)


def uses_math(update, param, state):
    return update / math.sqrt(state.count)


def assigns_to_elements(update, param, state):
    update[update < 0] = 0
    return update


def selects_by_mask(update, param, state):
    return update - update[update > 0].sum()


def uses_bits(update, param, state):
    return update * (state.count & 1)


def fills(update, param, state):
    update.fill(0)
    return update


def edits_under_a_view(update, param, state):
    turned = update.T
    update += 1
    return turned.T


def edits_a_view(update, param, state):
    flat = update.reshape(-1)
    flat *= 2
    return update


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (branches, r"test_rule_mistakes.py, line \d+: a fused stage cannot branch.*np\.where"),
        (takes_the_builtin_max, r"cannot branch.*np\.maximum"),
        (uses_math, r"np\.sqrt, not math\.sqrt"),
        (assigns_to_elements, r"np\.where"),
        (selects_by_mask, r"np\.where"),
        (uses_bits, "comparisons only"),
        (fills, "only changes its argument"),
        (edits_under_a_view, "view"),
        (edits_a_view, "view"),
    ],
)
def test_what_cannot_be_fused_is_refused_with_the_fix_and_still_runs_plain(rule, message):
    with pytest.raises(UserError, match=message):
        bound(chained(rule), shapes=MATRICES)
    optimizer = bound(chained(rule), shapes=MATRICES, fused=False)
    optimizer.step()
    assert optim.step_count(optimizer.state) == 1


def misspells(update, param, state):
    state.momentum = 0.9 * state.momentun + update
    return state.momentum


def forgets_to_return(update, param, state):
    update *= 2


def returns_a_row(update, param, state):
    return update.sum(0)


def sets_the_count(update, param, state):
    state.count = 0
    return update


def starts_a_slot_late(update, param, state):
    if state.count > 1:
        state.late += update
    return update


def returns_only_at_first(update, param, state):
    return update if state.count == 1 else None


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (misspells, r"reads state\.momentun but never assigns it\. Did you mean 'momentum'"),
        (forgets_to_return, "forgets_to_return returned nothing for 'tall'"),
        (returns_only_at_first, "returned nothing for 'tall'"),
        (returns_a_row, r"returned shape \(3,\) for 'tall'.*\(5, 3\)"),
        (sets_the_count, r"state\.count is reserved"),
        (starts_a_slot_late, r"state\.late at the first update"),
        (lambda update: update, r"must take \(update, param, state\)"),
    ],
)
def test_a_mistake_in_a_rule_is_named(rule, message):
    def two_steps():
        optimizer = bound(chained(rule), shapes=MATRICES, fused=False)
        optimizer.step()
        optimizer.step()

    with pytest.raises(UserError, match=message):
        two_steps()


@pytest.mark.parametrize("use", [np.linalg.norm, np.sign, np.ones_like, abs, lambda p: p.mean()])
def test_any_use_of_parameters_that_were_not_given_is_named(use):
    tx = optim.stage(lambda update, param, state: update * use(param))()
    with pytest.raises(UserError, match="needs the parameters"):
        tx.update(np.ones(2), tx.init(np.ones(2)))
