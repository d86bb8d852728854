"""Products through cuBLAS: every layout without a copy, in each precision."""

import numpy as np
import pytest

from toolkit import UserError, ops
from toolkit.backend import Backend, to_host
from toolkit.backend.products import product

# Each is a pair of shapes, and what is made of the two arrays.
LAYOUTS = {
    "plain": ((5, 7), (7, 3), lambda a, b: (a, b)),
    "transposed": ((7, 5), (3, 7), lambda a, b: (a.T, b.T)),
    "parts of rows": ((5, 9), (7, 8), lambda a, b: (a[:, 1:8], b[:, 2:5])),
    "one row and one column": ((1, 7), (1, 7), lambda a, b: (a, b.T)),
    "outer": ((5, 1), (1, 3), lambda a, b: (a, b)),
    "stacks, transposed": ((4, 7, 5), (4, 3, 7), lambda *x: [each.swapaxes(1, 2) for each in x]),
    "a stack in the middle": ((5, 4, 7), (4, 7, 3), lambda a, b: (a.swapaxes(0, 1), b)),
    "a stack and a matrix": ((2, 4, 5, 7), (7, 3), lambda a, b: (a, b)),
    "heads": ((2, 5, 4, 7), (2, 3, 4, 7), lambda a, b: (a.swapaxes(1, 2), b.transpose(0, 2, 3, 1))),
    "broadcast both ways": ((2, 1, 5, 7), (4, 7, 3), lambda a, b: (a, b)),
}
COPIED = {
    "every other element": ((5, 14), (7, 6), lambda a, b: (a[:, ::2], b[:, ::2])),
    "backwards": ((2, 5, 7), (7, 3), lambda a, b: (a[::-1], b[::-1])),
    "repeated rows": ((1, 7), (7, 3), lambda a, b: (np.broadcast_to(a, (5, 7)), b)),
}


def operands(name, dtype, xp=np):
    *shapes, arrange = (LAYOUTS | COPIED)[name]
    random = np.random.default_rng(0)
    return arrange(*(xp.asarray(random.standard_normal(x).astype(dtype)) for x in shapes))


def in_bfloat16(x):
    """Rounded to 8 significant bits, and ties to even."""
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LAYOUTS | COPIED)
def test_a_product_is_numpys(gpu, name, dtype):
    expected = np.matmul(*operands(name, dtype))
    with Backend(name="cupy", dtype=dtype).active():
        found = product(*operands(name, dtype, gpu))
        wider = gpu.zeros((*expected.shape[:-1], expected.shape[-1] + 1), dtype)
        product(*operands(name, dtype, gpu), wider[..., 1:])
    for each in (found, wider[..., 1:]):
        np.testing.assert_allclose(
            to_host(each), expected, 0, 50 * np.finfo(dtype).eps, strict=True
        )


@pytest.mark.parametrize("name", LAYOUTS | COPIED)
def test_bfloat16_rounds_the_factors_and_nothing_else(gpu, name):
    expected = np.matmul(*map(in_bfloat16, operands(name, "float32")))
    with Backend(name="cupy", matmul="bfloat16").active():
        found = to_host(product(*operands(name, "float32", gpu)))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, 0, 5e-6)


@pytest.mark.parametrize("depth", [9, 300], ids=["our kernel", "cuBLAS"])
def test_a_dense_layer_has_the_same_factors_whoever_multiplies(gpu, depth):
    x, weight = np.random.default_rng(0).standard_normal((2, 6, depth), np.float32)
    with Backend(name="cupy", matmul="bfloat16").active():
        found = ops.dense(*map(gpu.asarray, (x, weight, x[:, 0])))
    expected = in_bfloat16(x) @ in_bfloat16(weight).T + x[:, 0]
    np.testing.assert_allclose(to_host(found), expected, 0, 5e-5)


def test_rounding_keeps_what_is_not_finite(gpu):
    x = np.array([[np.nan], [np.inf], [-np.inf], [1 + 2**-8], [1 + 3 * 2**-8]], np.float32)
    with Backend(name="cupy", matmul="bfloat16").active():
        found = to_host(product(gpu.asarray(x), gpu.ones((1, 1), np.float32)))
    np.testing.assert_array_equal(found[:, 0], [np.nan, np.inf, -np.inf, 1, 1 + 2**-6])


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({}, ("float32", "32F")),
        ({"tf32": True}, ("float32", "32F_FAST_TF32")),
        ({"matmul": "bfloat16"}, ("bfloat16", "32F")),
    ],
)
def test_no_operand_is_copied_and_stacks_have_the_precision(substitute, gpu, name, settings, kinds):
    with Backend(name="cupy", **settings).active():
        given = operands(name, "float32", gpu)
        with substitute.counting() as done:
            product(*given)
    assert {(x.input_type, x.compute_type) for x in done if x.kind == "product"} == {kinds}
    if "matmul" not in settings:
        assert {x.kind for x in done} == {"product"}


@pytest.mark.parametrize("other", [{"tf32": True}, {"dtype": "float64"}])
def test_bfloat16_goes_with_no_other_precision(other):
    with pytest.raises(UserError, match="bfloat16 does not go with backend"):
        Backend(name="cupy", matmul="bfloat16", **other)


@pytest.mark.parametrize("matmul", ["float32", "bfloat16"])
@pytest.mark.parametrize("depth", [9216, 8209], ids=["in parts", "a prime"])
def test_a_long_sum_with_few_results_is_right(gpu, depth, matmul):
    a, b = (np.random.default_rng(n).standard_normal((depth, n), np.float32) for n in (5, 3))
    with Backend(name="cupy", matmul=matmul).active():
        found = to_host(product(gpu.asarray(a).T, gpu.asarray(b)))
    a, b = (in_bfloat16(x) if matmul == "bfloat16" else x.astype(float) for x in (a, b))
    np.testing.assert_allclose(found, a.T @ b, 0, 1e-5 * depth**0.5)
