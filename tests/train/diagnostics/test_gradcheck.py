import pytest

pytestmark = pytest.mark.slow


def test_checks_during_training_are_logged_and_change_no_bit(train, journal):
    lines = (
        "model=cnn",
        "model.channels=[4]",
        "model.batch_norm=true",
        "model.dropout=0.2",
        "trainer.steps=12",
    )
    checked, unchecked = train(*lines, "trainer.gradcheck_every=5"), train(*lines)
    assert list(journal(checked, "gradcheck/error")) == [1, 6, 11]
    assert (checked.weights_sha256, checked.metrics) == (
        unchecked.weights_sha256,
        unchecked.metrics,
    )


def test_the_short_gradient_of_a_fitted_batch_does_not_stop_training(train):
    lines = ("model.hidden=[32]", "trainer.steps=1500", "optimizer.lr=0.02")
    assert train(*lines, "trainer.gradcheck_every=10").status == "finished"
