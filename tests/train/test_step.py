import pytest

from tests.runner.small import FEW
from toolkit.storage.checkpoint import Checkpoint


def test_running_statistics_are_checkpointed_and_micro_batches_warn(train):
    with pytest.warns(UserWarning, match="each micro-batch"):
        result = train(
            "model=sequential",
            "model.layers=[flatten,batch_norm,linear]",
            "trainer.micro_batches=2",
        )
    statistics = Checkpoint.read(result.path / "checkpoints" / "best.safetensors").section(
        "statistics"
    )
    assert statistics["layers.1.running_mean"][0] == pytest.approx(-0.8, abs=0.05)


@pytest.mark.slow
def test_accumulation_equals_the_whole_batch_with_ignored_tokens_and_with_ctc(train):
    for lines in (("data=reverse", "model.width=8", "model.layers=1"), ("data=digit_lines",)):
        lines = (
            *lines,
            *FEW,
            "backend.dtype=float64",
            "backend.fused=false",
            "trainer.steps=3",
            "trainer.batch_size=9",
        )
        whole, cut = (train(*lines, f"trainer.micro_batches={parts}").metrics for parts in (1, 4))
        assert cut == pytest.approx(whole, rel=1e-10)
