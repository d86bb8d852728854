import shutil

import pytest

from tests.runner.small import trained
from toolkit.storage import RunFolder

RUNS = [
    "optimizer=muon optimizer.groups.adamw=null optimizer.masks.muon=kind:matrix augment.flip=0.5",
    "loss=weighted_sum loss.terms.nll=1 loss.terms.l1=0.01 optimizer.masks.weight_decay=null",
    "data=diabetes loss=quantile scheduler=plateau optimizer=lion optimizer.weight_decay=0",
    "optimizer=muon loss._target_=toolkit.losses.focal",
]


@pytest.mark.slow
@pytest.mark.parametrize("line", RUNS)
def test_a_runs_config_repeats_the_run(here, train, line):
    first = trained(line)
    (here / "experiments").mkdir()
    shutil.copy(first.path / "config.yaml", "experiments/mine.yaml")
    for name in ("mine", first.path / "config.yaml", first.path):
        again = train(f"experiment={name}", "trainer.steps=10")
        assert (again.weights_sha256, again.metrics) == (first.weights_sha256, first.metrics)


def test_it_keeps_the_precision_of_matrix_products_on_the_cpu(here, resolve):
    path = trained("backend.matmul=bfloat16 backend.dtype=float32").path
    assert resolve(f"experiment={path}").config["backend"]["matmul"] == "bfloat16"


@pytest.mark.slow
def test_it_takes_overrides_like_any_experiment(here, resolve):
    path = trained("optimizer=sgd optimizer.lr=0.123 tracking.name='a\\${b}'").path
    config = resolve(f"experiment={path}", "optimizer.momentum=0.5").config
    assert (config["optimizer"]["lr"], config["optimizer"]["momentum"]) == (0.123, 0.5)
    assert config["tracking"]["name"] == RunFolder(path).read_config()["tracking"]["name"]
    assert config["tracking"]["name"].endswith("${b}")
    config = resolve(f"experiment={path}", "optimizer=adamw").config
    assert (config["optimizer"]["lr"], config["model"]["hidden"]) == (3e-3, [6, 5])
