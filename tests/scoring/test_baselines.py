import json

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, metrics

from tests.inference.shops import LINEAR, shop

TABLE = shop(400)
FEATURES = pd.get_dummies(TABLE[["size", "town"]], dtype=float)


def rows_of(result):
    return (result.predictions(name).row for name in ("train", "test"))


def test_numbers_are_scored_as_by_scikit_learn_on_the_runs_rows(on_shop):
    result = on_shop("price", "trainer.baselines=true", table=TABLE)
    (train, test), y = rows_of(result), TABLE.price
    trees = ensemble.HistGradientBoostingRegressor().fit(FEATURES.loc[train], y[train])
    linear = linear_model.LinearRegression().fit(FEATURES.loc[train], y[train])
    expected = {
        "constant": metrics.r2_score(y[test], np.full(len(test), y[train].mean())),
        "linear": linear.score(FEATURES.loc[test], y[test]),
        "trees": trees.score(FEATURES.loc[test], y[test]),
    }
    stored = json.loads((result.path / "result.json").read_text())["baselines"]
    assert {name: x["test/r2"] for name, x in stored.items()} == pytest.approx(expected, abs=5e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*are duplicates")
def test_classes_get_the_runs_metrics(on_shop):
    result = on_shop("kind", "trainer.baselines=true", "trainer.metrics=log_loss", table=TABLE)
    (train, test), y = rows_of(result), TABLE.kind
    trees = ensemble.HistGradientBoostingClassifier().fit(FEATURES.loc[train], y[train])
    shares = y[train].value_counts(normalize=True)
    assert result.baselines["trees"]["test/accuracy"] == trees.score(FEATURES.loc[test], y[test])
    expected = -np.log(shares[y[test]]).mean()
    assert result.baselines["constant"]["test/log_loss"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "metric"),
    [
        ("loss=poisson", "deviance"),
        ("loss=quantile trainer.calibrate=true", "pinball"),
        ("data.target_transform=log", "rmse"),
        ("data.one_hot=false", "rmse"),
    ],
)
def test_they_follow_the_runs_link_and_encoding(on_shop, line, metric):
    found = on_shop("price", "trainer.baselines=true", *line.split(), table=TABLE).baselines
    constant, linear, trees = (own[f"test/{metric}"] for own in found.values())
    assert max(linear, trees) < 0.7 * constant


@pytest.mark.slow
def test_a_study_of_a_table_scores_them_once_a_split_and_goes_by_its_own_metric(says, here):
    TABLE.to_csv("t.csv", index=False)
    table = "data=table data.path=t.csv data.target=kind tracking.enabled=false hydra.sweep.dir=s"
    study = (
        "compare optimizer=sgd,adam study.trials=2 study.seeds=4 study.splits=2 study.metric=brier"
    )
    said = says(0, *study.split(), *table.split(), *LINEAR)
    summary = json.loads((here / "s/summary.json").read_text())
    results = [json.loads(x.read_text()).get("baselines") for x in here.glob("s/*/result.json")]
    scores = [each["trees"]["test/brier"] for each in results if each]
    assert len(scores) == 2
    assert summary["baselines"]["trees"]["test/brier"] == pytest.approx(sum(scores) / 2)
    assert summary["verdict"]["metric"] == "test/brier"
    figure = f"{summary['baselines']['trees']['test/brier']:.4f}"
    assert figure in said
    assert figure in (here / "s/report.html").read_text()
