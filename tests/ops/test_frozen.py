"""What the fused kernels are spared when parameters are frozen."""

from unittest import mock

import numpy as np
import pytest

from tests.ops.freezing import gradients
from toolkit import ops
from toolkit.backend import Backend
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.processor import processor
from toolkit.ops import linear, recurrence

pytestmark = pytest.mark.skipif(not processor().vector_bytes, reason="this processor uses its BLAS")


def calls_of(module, name, call, shapes, trained):
    """List the arguments of each call of `module.name`, forward and backward."""
    inputs = [np.ones(shape, np.float32) for shape in shapes]
    with Backend().active(), mock.patch.object(module, name, wraps=getattr(module, name)) as spy:
        gradients(call, inputs, trained)
    return [each.args for each in spy.call_args_list]


@pytest.mark.parametrize(("trained", "products"), [((0, 1), 3), ((0,), 2), ((1,), 2), ((), 1)])
def test_a_dense_layer_multiplies_once_for_each_wanted_gradient(trained, products):
    calls = calls_of(linear, "multiply_into", ops.dense, [(2, 3), (4, 3)], trained)
    assert len(calls) == products


@pytest.mark.parametrize("trained", [(0, 1, 2), (0,), (1,), (2,)])
def test_a_convolution_is_given_space_for_the_wanted_gradients_alone(trained):
    shapes = [(2, 5, 5, 3), (4, 3, 3, 3), (4,)]
    (call,) = calls_of(kernels.convolution, "backward", ops.conv2d, shapes, trained)
    (dweight, _), (dx, *_) = call[-3:-1]
    assert (bool(dx.size), bool(dweight.size)) == (0 in trained, 1 in trained)


@pytest.mark.parametrize(("trained", "width"), [((0,), 0), ((0, 1), 5), ((0, 2), 5)])
def test_a_frozen_norm_sums_nothing_for_its_parameters(trained, width):
    shapes = [(3, 5), (5,), (5,)]
    (call,) = calls_of(kernels.sequences, "normalize_gradient", ops.layer_norm, shapes, trained)
    assert call[-1].shape[-1] == width


@pytest.mark.parametrize(("trained", "count"), [((0, 1), 1), ((1,), 0)])
def test_a_frozen_embedding_is_never_reached(trained, count):
    def model(table, weight):
        return ops.dense(ops.embedding(np.arange(3), table), weight)

    assert len(calls_of(kernels.arrays, "add_rows", model, [(5, 3), (2, 3)], trained)) == count


@pytest.mark.parametrize(("trained", "products"), [((0, 1), 1), ((0,), 0)])
def test_a_frozen_recurrent_weight_costs_no_product(trained, products):
    shapes = [(2, 3, 8), (8, 2), (2, 2), (2, 2)]
    assert len(calls_of(recurrence, "product", recurrence.lstm_steps, shapes, trained)) == products
