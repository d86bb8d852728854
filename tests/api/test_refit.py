"""The last steps of a job from Python: refitting a study, and reading the model's threshold."""

import numpy as np
import pandas as pd
import pytest

import toolkit

SETTINGS = {
    "data.target": "ill",
    "model": "linear",
    "trainer.steps": 30,
    "backend.fused": False,
    "tracking.enabled": False,
}


@pytest.fixture
def frame(here):
    random = np.random.default_rng(0)
    fever = random.normal(size=200)
    return pd.DataFrame({"fever": fever, "ill": np.where(random.logistic(-fever) < 0, "yes", "no")})


@pytest.mark.parametrize(
    ("costs", "expected"),
    [(None, 0.5), ("{yes:5}", 1 / 6), ("{no:3}", 3 / 4), ("[[1,3],[9,3]]", 2 / (2 + 6))],
)
def test_the_threshold_is_where_the_prediction_changes(frame, costs, expected):
    model = toolkit.load(toolkit.run(SETTINGS | {"trainer.costs": costs}, data=frame))
    found = model.predict_frame(pd.DataFrame({"fever": np.linspace(-2.3, 2, 500)}))
    assert model.threshold == pytest.approx(expected)
    assert found["prediction"].nunique() == 2
    assert ((found["prediction"] == "yes") == (found["probability_yes"] > expected)).all()


@pytest.mark.slow
def test_a_study_is_refitted_as_the_command_does_it(frame, says):
    small = {"study.trials": 0, "study.seeds": 2, "study.splits": 1, "trainer.costs": "{yes:4}"}
    study = toolkit.compare(SETTINGS | small | {"loss": ["cross_entropy", "focal"]}, data=frame)
    final = toolkit.refit(study, {"hydra.run.dir": "final"})
    rule = "predicts   yes if its probability is above 0.2, by trainer.costs"
    assert rule in says(0, "report", str(study.path))
    said = says(0, "refit", str(study.path), "hydra.run.dir=again", "tracking.enabled=true")
    assert rule in said
    assert "200 train, 0 validation" in said
    again = toolkit.RunResult(final.path.with_name("again"), "finished", 0)
    assert f"mlflow models serve -m runs:/{again.run_id}/model" in said
    assert final.run_id is None
    assert toolkit.load(final).predict_frame(frame).equals(toolkit.load(again).predict_frame(frame))


def test_a_refit_gives_no_warning_about_held_out_rows(frame, recwarn):
    frame[:40].to_csv("test.csv", index=False)
    with pytest.warns(UserWarning, match="are duplicates"):
        result = toolkit.run(SETTINGS | {"data.test_path": "test.csv"}, data=frame)
    toolkit.refit(result)
    assert list(recwarn) == []


def test_a_guess_at_a_threshold_setting_leads_to_the_costs(refusal):
    assert "follows from trainer.costs" in refusal("trainer.threshold=0.2")
