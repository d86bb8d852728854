"""The warning for settings that reach one candidate alone."""

import pytest

from tests.sweep.studies import TINY

pytestmark = pytest.mark.slow

MINE = "# @package _global_\noptimizer: {lr: 0.1, clip_norm: 1, weight_decay: 0, adam: {b2: 0.9}}\n"


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("optimizer=adamw,sgd", "optimizer.clip_norm"),
        ("optimizer=adamw,adam optimizer.clip_norm=2", "optimizer.adam"),
        ("optimizer=adamw,sgd optimizer.clip_norm=2", None),
        ("scheduler=constant,cosine", None),
    ],
)
def test_an_unsearched_setting_of_a_shared_stage_is_named(study, write, line, keys):
    write("experiments/mine.yaml", MINE)
    study(f"compare experiment=mine {line} {TINY}")
    said = [x.partition(" alone")[0] for x in study.err.splitlines() if "experiment sets" in x]
    assert said == [f"warning: the experiment sets {keys} for optimizer=adamw"] * bool(keys)
