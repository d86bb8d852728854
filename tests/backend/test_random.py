import numpy as np

from toolkit.backend import random


def test_bits_are_splitmix64():
    # The first outputs of the published generator for the seed 0.
    assert random.bits(0, 3).tolist() == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
        0x06C45D188009454F,
    ]


def test_a_draw_depends_on_its_position_alone():
    np.testing.assert_array_equal(random.bits(5, 4, start=6), random.bits(5, 10)[6:])


def test_each_part_of_a_key_matters():
    keys = [
        random.key(0, "a", 1),
        random.key(1, "a", 1),
        random.key(0, "b", 1),
        random.key(0, "a", 2),
    ]
    assert len(set(keys)) == 4


def test_distributions_have_their_moments():
    uniform, normal = random.uniform(1, (200_000,)), random.normal(1, (200_000,))
    np.testing.assert_allclose([uniform.mean(), uniform.var()], [1 / 2, 1 / 12], atol=2e-3)
    np.testing.assert_allclose(
        [normal.mean(), normal.var(), np.mean(normal**4) / 3], [0, 1, 1], atol=2e-2
    )
