"""Shampoo and SOAP against plain NumPy versions of their papers."""

from unittest import mock

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

from tests.optim.cases import bound, draw, interpreted, train
from toolkit import optim

GRADIENTS = np.random.default_rng(0).normal(0.3, 1, (25, 4, 4))


def directions(tx, gradients):
    state, found = tx.init(gradients[0]), []
    for gradient in gradients:
        direction, state = tx.update(gradient, state, gradient)
        found.append(direction)
    return np.array(found)


def adam(gradients):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        yield m / (1 - 0.9**t), m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def inverse_root(gram, order):
    damped = gram + 1e-6 * np.linalg.norm(gram, 2) * np.eye(len(gram))
    return fractional_matrix_power(damped, -1 / order)


@pytest.mark.parametrize(("decay", "every"), [(1.0, 1), (0.9, 4)])
def test_shampoo_is_the_papers_with_adams_norm(decay, every):
    left, right, expected = 0, 0, []
    for t, (g, (m, graft)) in enumerate(zip(GRADIENTS, adam(GRADIENTS), strict=True)):
        left, right = decay * left + g @ g.T, decay * right + g.T @ g
        if t % every == 0:
            roots = inverse_root(left, 4), inverse_root(right, 4)
        direction = roots[0] @ m @ roots[1]
        expected.append(direction * np.linalg.norm(graft) / np.linalg.norm(direction))
    options = {"shampoo_beta": decay, "precondition_frequency": every}
    for tx in (optim.scale_by_shampoo(**options), optim.shampoo(1.0, weight_decay=0, **options)):
        sign = 1 if tx.name == "scale_by_shampoo" else -1
        np.testing.assert_allclose(sign * directions(tx, GRADIENTS), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "longest", "formula"),
    [((4,), 9, "ai,i->a"), ((2, 3, 4), 9, "ai,bj,ck,ijk->abc"), ((2, 5, 3), 4, "ai,ck,ijk->ajc")],
)
def test_shampoo_preconditions_every_short_axis(shape, longest, formula):
    gradients = np.random.default_rng(1).normal(size=(6, *shape))
    unfolded = [np.moveaxis(gradients, k + 1, 0).reshape(n, -1) for k, n in enumerate(shape)]
    grams = [rows @ rows.T for rows in unfolded if len(rows) <= longest]
    *_, (m, graft) = adam(gradients)
    expected = np.einsum(formula, *(inverse_root(each, 2 * len(grams)) for each in grams), m)
    tx = optim.scale_by_shampoo(precondition_frequency=1, max_precondition_dim=longest)
    expected *= np.linalg.norm(graft) / np.linalg.norm(expected)
    np.testing.assert_allclose(directions(tx, gradients)[-1], expected, atol=1e-10)


def test_soap_is_adam_in_a_basis_that_power_iteration_refines():
    first, *rest = GRADIENTS
    grams = [0.05 * first @ first.T, 0.05 * first.T @ first]
    bases, m, v = [np.linalg.eigh(each)[1][:, ::-1] for each in grams], 0, 0
    expected = [np.zeros((4, 4))]
    for t, g in enumerate(rest, 1):
        left, right = bases
        m, v = 0.95 * m + 0.05 * g, 0.95 * v + 0.05 * (left.T @ g @ right) ** 2
        scaled = left.T @ m @ right / (np.sqrt(v) + 1e-8)
        expected.append(left @ scaled @ right.T * np.sqrt(1 - 0.95**t) / (1 - 0.95**t))
        grams = [0.95 * grams[0] + 0.05 * g @ g.T, 0.95 * grams[1] + 0.05 * g.T @ g]
        for axis in (0, 1) if t % 5 == 0 else ():
            order = np.argsort(-np.diag(bases[axis].T @ grams[axis] @ bases[axis]))
            v, bases[axis] = (
                v.take(order, axis),
                np.linalg.qr(grams[axis] @ bases[axis][:, order]).Q,
            )
    found = directions(optim.scale_by_soap(precondition_frequency=5), GRADIENTS)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("tx", "decompositions"),
    [
        (optim.shampoo(0.1), {"eigh": 2 * 4, "qr": 0}),
        (optim.soap(0.1), {"eigh": 2, "qr": 2 * 3}),
        (optim.multi_steps(optim.shampoo(0.1), 3), {"eigh": 2 * 2, "qr": 0}),
    ],
)
def test_matrices_are_decomposed_only_when_it_is_due(tx, decompositions, fused):
    with (
        interpreted(),
        mock.patch.object(np.linalg, "eigh", wraps=np.linalg.eigh) as eigh,
        mock.patch.object(np.linalg, "qr", wraps=np.linalg.qr) as qr,
    ):
        train(bound(tx, shapes={"w": (4, 3)}, fused=fused), range(40))
    assert {"eigh": eigh.call_count, "qr": qr.call_count} == decompositions


@pytest.mark.parametrize("tx", [optim.shampoo(0.1), optim.soap(0.1)])
def test_gradients_of_zero_move_nothing_but_by_decay(tx):
    params = draw(0)
    zeros, state = {name: np.zeros_like(x) for name, x in params.items()}, tx.init(params)
    for _ in range(12):
        updates, state = tx.update(zeros, state, params)
    for name, x in params.items():
        np.testing.assert_allclose(updates[name], -0.1 * 0.01 * x)
