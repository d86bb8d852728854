"""Rules as users may write them."""

import numpy as np

from tests.optim.cases import (
    RATE,
)
from toolkit import optim

MATRICES = {"tall": (5, 3), "square": (3, 3), "same": (3, 3)}


def in_place_operators(update, param, state):
    state.mean *= 0.9
    state.mean += 0.1 * update
    update -= state.mean
    param *= 0.1
    update += param
    return update


def edits_a_slot_through_another_name(update, param, state):
    mean = state.initial("mean", np.zeros_like(param))
    mean *= 0.9
    mean += update
    return mean


def edits_what_it_has_stored(update, param, state):
    change = update - state.last
    state.last = update
    update *= 2
    return change + update


def edits_an_alias_but_not_a_copy(update, param, state):
    doubled = 2 * update
    alias, copy = doubled, doubled.copy()
    alias += param
    state.seen = state.seen + doubled
    return copy


def writes_to_out(update, param, state):
    np.clip(update, -0.5, 0.5, out=update)
    np.multiply(update, 3, out=update)
    return np.divide(update, param, out=np.ones_like(update), where=abs(param) > 0.5)


def delays_by_two(update, param, state):
    result, state.older, state.old = state.older, state.old, update
    return result


def divides_by_a_slot_that_starts_at_zero(update, param, state):
    ratio = np.where(state.count > 1, 1 / state.size, 1.0)
    state.size = 1 + np.linalg.norm(update)
    return ratio * update


def uses_methods_of_a_new_slot(update, param, state):
    drift = state.last.mean()
    state.last = update
    return update - drift


def tensor_norms(update, param, state):
    state.size = 0.5 * state.size + np.linalg.norm(update)
    centred = update - update.mean()
    return centred / (state.size + np.sqrt(np.sum(centred**2))) + abs(param).max() / 9


def anchored(update, param, state):
    start, size = state.initial("start", param), state.initial("size", np.linalg.norm(param))
    state.gain = 0.9 * state.initial("gain", 2.0)
    return state.gain * update + (param - start) / size


def cautious(update, param, state):
    state.mean = 0.9 * state.mean + update
    agrees = (state.mean * update > 0).astype(update.dtype)
    return state.mean * agrees / (agrees.mean() + np.finfo(update.dtype).eps ** 0.25)


def adds_booleans(update, param, state):
    return update * ((update > 0) + (param > 0)) * ((update > 1) ^ (param > 1))


def returns_a_number(update, param, state):
    return 1 / state.count


def every_formula(update, param, state):
    size = abs(update) + 0.5
    smooth = np.exp(-size) + np.tanh(update) + np.log(size) + np.log1p(size) + np.expm1(-size)
    smooth = smooth + size**1.5 + size**0.5 + update**2 / 9 + (+update) % 0.7 + update // 0.7
    picked = np.where((update >= 0) & (param < 0) | ~(update <= 1), np.sign(param), 0.5)
    booleans = np.logical_or(np.logical_and(update == 0, param != 0), np.logical_not(update > 0))
    held = np.maximum(np.minimum(update, 0.5), -0.5) - np.isnan(param) * 1.0
    return smooth / 9 + picked + held * np.isfinite(update) * booleans


def axis_reductions(update, param, state):
    state.rows = 0.9 * state.rows + (update * update).mean(axis=1, keepdims=True)
    return (update - np.mean(update, 0)) / np.sqrt(state.rows + 0.1)


def matrix_products(update, param, state):
    state.gram = 0.9 * state.initial("gram", np.eye(update.shape[1])) + update.T @ update
    values, vectors = np.linalg.eigh(state.gram)
    return update @ np.linalg.inv(state.gram) + update @ (vectors * values**-0.25) @ vectors.T


def edits_a_view_and_drops_the_rest(update, param, state):
    flat = update.reshape(-1)
    flat /= 1 + np.linalg.svd(param).S[0]
    return flat.reshape(param.shape).swapaxes(0, 1).T


def indexes_by_rank(update, param, state):
    flat = update.reshape(-1)
    return update - flat[np.argsort(flat)][1] + flat[np.argmax(flat)]


def scheduled_pattern(update, param, state):
    """The pattern derives from no tensor, yet its product must see the slot's old value."""
    pattern = state.count * np.arange(update.size, dtype=float).reshape(update.shape) / 99
    overlap = np.sum(pattern * state.last)
    state.last = update / (1 + np.linalg.norm(param))
    return update + overlap + np.sum(pattern * (state.last + param)) / 9


ELEMENTWISE = [
    *(in_place_operators, edits_a_slot_through_another_name, edits_what_it_has_stored),
    *(delays_by_two, divides_by_a_slot_that_starts_at_zero, uses_methods_of_a_new_slot),
    *(tensor_norms, anchored, cautious, adds_booleans, returns_a_number, every_formula),
]
ON_MATRICES = [
    *(edits_an_alias_but_not_a_copy, writes_to_out, axis_reductions, matrix_products),
    *(edits_a_view_and_drops_the_rest, indexes_by_rank, scheduled_pattern),
]


def chained(rule):
    return optim.chain(optim.stage(rule)(), optim.sgd(RATE))
