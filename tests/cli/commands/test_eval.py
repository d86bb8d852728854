import json

import pytest
from sklearn import metrics

import toolkit
from tests.inference.shops import shop
from toolkit.cli.main import main

pytestmark = pytest.mark.slow


def test_eval_gives_the_runs_own_metrics_or_those_of_another_file(
    on_shop, here, capsys, monkeypatch
):
    run = on_shop("kind", "loss.weight=balanced", "trainer.micro_batches=3")

    def scored(*words):
        assert main(["eval", str(run.path), *words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["metrics"]

    new = shop(30, 1)
    new.assign(kind=new.kind.str.upper() + ".").to_csv("new.csv", index=False, sep=";")
    copied = "data=table data.path=new.csv data.target=kind data.drop=[price]"
    accuracy = metrics.accuracy_score(new.kind, toolkit.load(run.path).predict(new))
    assert (
        scored("new.csv")["test/accuracy"]
        == scored("data.path=new.csv")["test/accuracy"]
        == scored(*copied.split())["test/accuracy"]
        == accuracy
    )
    monkeypatch.chdir(run.path)
    held_out = {name: x for name, x in run.metrics.items() if not name.startswith("train")}
    assert scored() | scored("--split", "val") == held_out
    shop(121).to_csv(here / "shop.csv", index=False)
    assert main(["eval", "."]) == 2
    assert "examples.train was 84 and is 85" in capsys.readouterr().err
