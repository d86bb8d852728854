import numpy as np
import pytest

from tests.runner.small import resolved

pytestmark = pytest.mark.usefixtures("here")


def gradients(line):
    trainer = resolved(line).build()
    with trainer.learner.backend.active():
        trainer.learner.update(*trainer.batches.at(0), 0)
    return trainer.learner.rule.optimizer.grads


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frozen", "size"),
    [("hidden", 5 * 10 + 10), ("output", 64 * 6 + 6 + 6 * 5 + 5), ("kind:matrix", 6 + 5 + 10)],
)
@pytest.mark.parametrize("fused", ["true", "false"])
def test_only_trained_parameters_have_gradients_and_freezing_changes_none(frozen, size, fused):
    line = f"optimizer=sgd backend.fused={fused}"
    whole, found = gradients(line), gradients(f"{line} optimizer.freeze={frozen}")
    assert found.flat.size == size
    for name, gradient in found.views.items():
        assert gradient.any()
        np.testing.assert_array_equal(gradient, whole.views[name])
