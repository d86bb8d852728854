import numpy as np
import pytest

from toolkit import nn

pytestmark = pytest.mark.slow


def test_sampling_follows_temperature_and_top_k():
    def fixed(tokens):
        return np.log([[[0.1, 0.6, 0.3]]])

    def shares(**settings):
        return (
            np.bincount(list(nn.generate(fixed, [0], 4000, context=1, **settings)), minlength=3)
            / 4000
        )

    assert shares().tolist() == shares(temperature=5, top_k=1).tolist() == [0, 1, 0]
    assert shares(temperature=1) == pytest.approx([0.1, 0.6, 0.3], abs=0.025)
    assert shares(temperature=0.5, top_k=2) == pytest.approx([0, 0.8, 0.2], abs=0.025)
    assert list(nn.generate(fixed, [0], 9, end=1)) == [1]
