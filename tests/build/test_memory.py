"""A model or a batch that cannot fit beside the data is refused before training."""

import pytest

from tests.allocations import peak_bytes
from tests.runner.small import resolved
from toolkit import UserError
from toolkit.system import memory


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.hidden=[1000000,1000000]", "model: a model of 1,000,076,000,010 parameters"),
        ("model.hidden=[2500,2500,2500]", "model: training 12,692,510 parameters"),
        ("model.hidden=[40000] trainer.batch_size=1200", "trainer.batch_size: a step on 1,200"),
    ],
)
def test_a_model_or_a_batch_past_the_free_memory_is_refused(refusal, monkeypatch, line, message):
    monkeypatch.setattr(memory, "free_bytes", lambda: 480 << 20)
    assert refusal(*line.split()).startswith(message)


def least_free_mib(monkeypatch, line):
    """The least free memory with which a run is let through, by bisection and to within 2%."""
    low, high = 1, 1 << 16
    while high > 1.02 * low:
        middle = (low * high) ** 0.5
        monkeypatch.setattr(memory, "free_bytes", lambda size=middle: int(size * 2**20))
        try:
            resolved(line)
            high = middle
        except UserError:
            low = middle
    return high


WIDE = "model.hidden=[3000,3000] backend.fused=true"
LONG = "model.hidden=[40000] trainer.batch_size=1200"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "saving"),
    [
        (WIDE, "optimizer=sgd optimizer.momentum=0"),
        (WIDE, "optimizer.freeze=hidden"),
        (LONG, "backend.dtype=float32"),
        (LONG, "trainer.micro_batches=8"),
    ],
)
def test_what_saves_memory_lets_a_run_through_with_less(here, monkeypatch, line, saving):
    assert least_free_mib(monkeypatch, f"{line} {saving}") < least_free_mib(monkeypatch, line)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "model.hidden=[1400,1400]",
        "model.hidden=[1400,1400] backend.fused=true",
        "model.hidden=[1400,1400] optimizer=adafactor backend.fused=true",
        "model.hidden=[6000] trainer.batch_size=1200",
    ],
)
def test_the_estimate_is_near_what_a_run_takes(here, monkeypatch, line):
    line += " trainer.steps=3 trainer.eval_every=1"
    found = resolved(line)
    found.build().load_kernels()
    taken = peak_bytes(found.run) / 2**20
    assert 0.9 * taken < least_free_mib(monkeypatch, line) < 2.5 * taken
