import pytest

pytestmark = pytest.mark.slow


def test_debug_presets(train):
    assert train("debug=one_batch").steps == 1
    overfit = train("debug=overfit")
    assert overfit.metrics["val/accuracy"] == 1
    assert overfit.metrics["train/loss"] < 1e-3
    profile = train("debug=profile", "trainer.epochs=1").path / "profile.txt"
    assert "tottime" in profile.read_text()
