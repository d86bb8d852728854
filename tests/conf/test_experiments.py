"""Every shipped experiment runs."""

from pathlib import Path

import numpy as np
import pytest

from tests.data.published import as_idx
from tests.inference.shops import shop
from toolkit.data.builtin.mnist import FILES

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXPERIMENTS = sorted(
    str(file.relative_to(ROOT / "experiments"))[:-5]
    for file in (ROOT / "experiments").rglob("*.yaml")
)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_takes_a_step(train, write, name):
    lines = []
    if name.startswith("fashion"):
        images = np.random.default_rng(0).integers(0, 256, (40, 28, 28), np.uint8)
        for file, array in zip(
            FILES, [images, np.arange(40, dtype=np.uint8) % 10] * 2, strict=True
        ):
            write(f"copy/{file}", as_idx(array))
        lines = ["data.path=copy"]
    elif name == "shakespeare":
        lines = [f"data.path={write('copy.txt', 'to be or not ' * 99)}"]
    elif name in ("tabular", "studies/tabular_optimizers"):
        shop().to_csv("t.csv", index=False)
        lines = ["data.path=t.csv", "data.target=kind"]
    elif name in ("reverse", "digits_ctc"):
        lines = ["data.examples=64"]
    result = train(f"experiment={name}", "debug=one_batch", "backend.fused=false", *lines)
    assert (result.status, result.steps) == ("finished", 1)
    assert 0 < result.metrics["train/loss"] < np.inf
