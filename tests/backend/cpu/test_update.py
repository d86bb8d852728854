import itertools

import numpy as np
import pytest

from tests.backend.compiler.graphs import array, number
from tests.optim.cases import interpreted, passes_of
from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.backend.compiler.symbols import on_count
from toolkit.backend.cpu.update import NativeUpdate

NAMES = ("params", "grads", "state")


def momentum(p, g, m, n):
    m = 0.9 * m + g
    return p - m / (n + 1), m, n + 1


def normalised(p, g, m, n):
    new = m + g * g
    return p - m * g / np.sqrt(new.mean()), new, n + np.linalg.norm(g)


def centred(p, g, m, n):
    g = g - g.mean()
    return p - g / np.linalg.norm(g), np.maximum(m, g), n


def swapped(p, g, m, n):
    return m, p, -n


def on_whole_arrays(p, g, m, n):
    return p - g @ g.T @ p / g.max() - g.mean(axis=0), m + np.argsort(g), n + g.min()


def scheduled(p, g, m, n):
    return p - on_count(lambda count: 0.5 ** int(count), n) * g, m * 1, n + 1


def built(update, shape):
    random = np.random.default_rng(0)
    # One element on either side of the tensor shows a write out of bounds.
    buffers = {name: random.standard_normal(np.prod(shape) + 2) for name in NAMES}
    (p, g, m), n = (array(name, shape, 1) for name in NAMES), number()
    new = update(p, g, m, n)
    return NativeUpdate(buffers, {p: new[0], m: new[1]}, {n: new[2]}), buffers


def assert_runs_as_numpy(update, shape):
    program, buffers = built(update, shape)
    expected = {name: flat.copy() for name, flat in buffers.items()}
    p, g, m = (flat[1:-1].reshape(shape) for flat in expected.values())
    program.place([theirs := np.float64(1)])
    for _ in range(3):
        program.run()
        p[...], m[...], theirs = update(p.copy(), g, m.copy(), theirs)
    assert program.fetch([]) == pytest.approx([theirs], rel=1e-12)
    for name in NAMES:
        np.testing.assert_allclose(buffers[name], expected[name], 1e-11, 1e-12)


@pytest.mark.parametrize(
    "update", [momentum, normalised, centred, swapped, on_whole_arrays, scheduled]
)
def test_a_program_does_what_numpy_does(update):
    with interpreted():
        assert_runs_as_numpy(update, (2, 3))


@pytest.mark.slow
def test_compiled_kernels_do_so_over_several_chunks():
    assert_runs_as_numpy(normalised, (3, 12_345))


@pytest.mark.parametrize(("update", "passes"), [(momentum, 1), (normalised, 2), (centred, 3)])
def test_an_update_runs_each_pass_once(update, passes):
    with interpreted():
        assert passes_of(built(update, (4,))[0]) == passes


def test_a_number_that_is_needed_twice_is_computed_once():
    with interpreted():
        program, _ = built(lambda p, g, m, n: (p * 0.9**n, m * 0.9**n, n), (4,))
    assert sum(key[0] == "power" for key in program._known) == 1


def test_dividing_a_number_by_zero_gives_infinity_and_does_not_raise():
    n = number()
    program = NativeUpdate({"state": np.zeros(0)}, {}, {n: 1 / (n - 1)})
    program.place([1])
    program.run()
    assert program.fetch([]) == [np.inf]


def test_subnormal_state_is_flushed_to_zero_and_parameters_are_not():
    with interpreted():
        program, buffers = built(lambda p, g, m, n: (p * 1e-310, m * 1e-310, n), (4,))
    program.run()
    assert not buffers["state"][1:-1].any()
    assert buffers["params"][1:-1].all()


@pytest.mark.parametrize("name", FORMULAS)
def test_arithmetic_on_numbers_is_numpys(name):
    function = getattr(np, name)
    inputs = [number() for _ in range(getattr(function, "nin", 3))]
    is_logical = name.startswith("bitwise") or name == "invert"

    def apply(values):
        return function(*(x > 0 if is_logical else x for x in values))

    program = NativeUpdate({"state": np.zeros(0)}, {}, dict.fromkeys(inputs, apply(inputs)))
    for values in itertools.product([-2.5, 0.0, 0.75, 3.0, np.inf, np.nan], repeat=len(inputs)):
        program.place(values)
        program.run()
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(program.fetch([])[0], float(apply(values)), 1e-15)
