import numpy as np
import pytest
import torch

from tests.ops.table import ROWS


@pytest.mark.parametrize("row", [row for row in ROWS if row.oracle], ids=lambda row: row.name)
def test_value_and_gradient_equal_pytorch(row):
    for draw in range(3):
        inputs = row.inputs(draw)
        probe, tensors = row.probe(inputs), [torch.tensor(x, requires_grad=True) for x in inputs]
        expected = row.oracle(torch, *tensors)
        (expected * torch.tensor(probe)).sum().backward()
        np.testing.assert_allclose(row.call(*inputs), expected.detach(), 1e-11, 1e-12, strict=True)
        for gradient, tensor in zip(row.gradients(inputs, probe), tensors, strict=True):
            np.testing.assert_allclose(gradient, tensor.grad, 1e-11, 1e-12, strict=True)
