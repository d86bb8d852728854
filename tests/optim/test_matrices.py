import math

import numpy as np
import pytest

from toolkit import UserError, optim
from toolkit.backend import Backend


@pytest.mark.parametrize(("output_axis", "gain"), [(0, 2), (-1, 1)])
def test_muon_takes_the_fan_out_from_the_given_axis(output_axis, gain):
    singular = 1.0
    for _ in range(5):
        singular = 3.4445 * singular - 4.7750 * singular**3 + 2.0315 * singular**5
    tx, grad = optim.scale_by_muon(eps=0, output_axis=output_axis), np.full((4, 1), 3.0)
    np.testing.assert_allclose(tx.update(grad, tx.init(grad))[0], gain * singular / 2, 1e-12)


def test_muon_refuses_vectors_and_an_axis_that_is_not_there():
    with pytest.raises(UserError, match=r"matrices, and got a tensor of shape \(3,\)"):
        optim.scale_by_muon().init(np.ones(3))
    with pytest.raises(UserError, match=r"output_axis: .*\(3, 2\).* got 2"):
        optim.scale_by_muon(output_axis=2).init(np.ones((3, 2)))


def test_adafactor_keeps_only_rows_and_columns_of_a_large_matrix():
    saved = optim.save_state(optim.adafactor().init(np.ones((128, 200))))
    assert sorted(array.size for array in saved.values() if array.ndim) == [128, 200]


@pytest.mark.parametrize("shape", [(64, 64), (48, 200), (200, 48), (5, 30, 7)])
@pytest.mark.parametrize("rank", [3, 20, 64])
def test_muon_in_float32_keeps_its_digits_on_a_matrix_of_low_rank(shape, rank):
    random = np.random.default_rng(0)
    left, right = (
        random.standard_normal((shape[0], rank)),
        random.standard_normal((rank, math.prod(shape[1:]))),
    )
    gradient = (left @ right).astype("f")
    # The iteration acts on each singular value by itself.
    u, values, vt = np.linalg.svd(gradient.astype(float), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = math.sqrt(max(1, len(left) / right.shape[1])) * (u * values) @ vt
    tx, grads = optim.scale_by_muon(output_axis=0), gradient.reshape(shape)
    with Backend(threads=2).active():
        found, _ = tx.update(grads, tx.init(grads))
    np.testing.assert_allclose(found.reshape(expected.shape), expected, 0, 5e-5)
