import json

import pytest

from toolkit.runner.run_names import sweep_name

TABLE = "data=table data.path=shops/north.csv data.target=kind"


@pytest.fixture
def name_of(resolve, write):
    write(
        "shops/north.csv",
        "a,b,kind\n" + "".join(f"{k % 7},{k % 5},{'xy'[k % 2]}\n" for k in range(60)),
    )
    return lambda line: resolve(*line.split()).spec.name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("tracking.enabled=false hydra.run.dir=run", "defaults"),
        (f"{TABLE} trainer.epochs=3 seed=2 optimizer=sgd", "sgd seed=2 epochs=3 kind north.csv"),
        ("data=diabetes +optimizer.lr=0.1 tracking.tags.a=b", "lr=0.1 diabetes"),
        ("optimizer=sgd tracking.name=mine", "mine"),
    ],
)
def test_a_name_begins_with_the_method_and_ends_with_the_task(name_of, line, name):
    assert name_of(line) == name


def test_long_names_are_short_and_stay_distinct(name_of):
    line = "optimizer.lr=0.001 model.hidden=[8,8,8,8] model.dropout=0.1 trainer.batch_size=32 "
    first, second = (name_of(f"{line} trainer.log_every={k}") for k in (10, 20))
    assert (len(first), len(second)) == (60, 60)
    assert first[:55] == second[:55]
    assert first != second


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (
            "experiment=x/bike.yaml model.hidden=[8,8] trainer.epochs=1,2",
            "epochs=1,2 hidden=[8,8] bike",
        ),
        ("optimizer.b.lr=1 optimizer.lr=2 sweep.workers=1", "optimizer.b.lr=1 optimizer.lr=2"),
        ("data.path=http://ann:hunter2@127.0.0.1 ~model.dropout", "~model.dropout 127.0.0.1"),
    ],
)
def test_a_sweeps_name_begins_with_what_it_varies(lines, name):
    assert sweep_name("sweep", lines.split()) == f"sweep {name}"


@pytest.mark.slow
def test_a_trials_name_has_its_setting_its_stage_and_its_seed(says, here):
    quick = "trainer.steps=2 tracking.enabled=false sweep.workers=1 hydra.sweep.dir=s"
    says(0, "-m", "optimizer.lr=0.1,0.2", "seed=4,5", *quick.split())
    names = [json.loads((here / f"s/{k}/run.json").read_text())["name"] for k in (0, 3)]
    assert names == ["lr=0.1 grid seed=4 #0", "lr=0.2 grid seed=5 #3"]


def test_a_name_has_the_value_of_an_interpolation(name_of, monkeypatch):
    monkeypatch.setenv("LR", "1e-2")
    assert name_of("optimizer.lr=${oc.env:LR}") == "lr=0.01"
