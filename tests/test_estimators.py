import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import toolkit
from tests.inference.shops import shop
from toolkit import UserError
from toolkit.estimators import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore:.*(can be worked out from|than a constant)")

QUICK = {"trainer.steps": 60, "backend.fused": False}


def quick(kind, **more):
    return kind(QUICK | more.pop("overrides", {}), model="linear", optimizer="adam", lr=0.2, **more)


def with_gaps(target, rows=200):
    frame, k = shop(rows), np.arange(rows)
    inputs = frame[["size", "town"]].assign(
        noise=np.cos(k * k), shelf=np.array(["x", "y"])[k * k // 7 % 2]
    )
    inputs.loc[k % 17 == 0, "size"], inputs.loc[k % 13 == 0, "town"] = np.nan, None
    return inputs, frame[target]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_own_checks_pass(here, kind):
    results = check_estimator(kind(), on_skip=None)
    # That one is for estimators that take PyTorch's or CuPy's arrays, and skips itself.
    assert {x["check_name"] for x in results if x["status"] != "passed"} <= {
        "check_array_api_input"
    }
    assert len(results) > 45
    check_dataframe_column_names_consistency(kind.__name__, quick(kind))
    assert list(here.iterdir()) == []


@pytest.mark.slow
def test_scikit_learns_tools_work_on_text_columns_and_gaps(here):
    x, price = with_gaps("price")
    assert cross_val_score(quick(Regressor), x, price, cv=2).min() > 0.6
    pipeline = make_pipeline(
        FunctionTransformer(lambda x: x.drop(columns="shelf")), quick(Regressor)
    )
    found = permutation_importance(pipeline.fit(x, price), x, price, n_repeats=2, random_state=0)
    size, town, noise, shelf = found.importances_mean
    assert size > town > 0.1 > abs(noise) > shelf == 0
    x, kind = with_gaps("kind")
    calibrated = CalibratedClassifierCV(quick(Classifier), cv=2).fit(x, kind)
    np.testing.assert_allclose(calibrated.predict_proba(x).sum(axis=1), 1)
    assert calibrated.score(x, kind) > 0.55
    search = GridSearchCV(quick(Regressor), {"lr": [1e-6, 0.2]}, cv=2, refit=False).fit(x, price)
    assert search.best_params_ == {"lr": 0.2}
    assert list(here.iterdir()) == []


@pytest.mark.slow
def test_a_pickle_predicts_in_another_process_and_a_clone_fits_the_same(here, command):
    x, y = with_gaps("kind")
    fitted = Classifier({"trainer.steps": 5}).fit(x, y)
    expected = fitted.predict_proba(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(x), expected)
    np.testing.assert_array_equal(clone(fitted).fit(x, y).predict_proba(x), expected)
    assert not np.allclose(
        clone(fitted).set_params(random_state=1).fit(x, y).predict_proba(x), expected
    )
    assert (fitted.path_, list(here.iterdir())) == (None, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        ["b", "A"],
        ["None", "NA"],
        ["a", "A"],
        [" a", "a"],
        ["1.0", "1"],
        [10, 9],
        [-1, 1],
        [True, False],
        [2.0, 1.0],
        ["true", "False"],
        ["", "x"],
        ["01", "2"],
        ["<=50K", ">50K"],
        ["1,000", "5%"],
        ["2020-01-01", "-"],
        ["---", "target"],
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(here, labels):
    x = np.linspace(-1, 1, 40)[:, None]
    y = np.array(labels)[(x[:, 0] > 0).astype(int)]
    fitted = quick(Classifier).fit(x, y)
    np.testing.assert_array_equal(fitted.predict(x[[0, -1]]), y[[0, -1]], strict=True)
    assert fitted.classes_[fitted.predict_proba(x[[0, -1]]).argmax(1)].tolist() == labels


def test_costs_know_a_class_by_its_label(here):
    x, y = with_gaps("kind")
    usual, wary = (quick(Classifier, overrides={"trainer.costs": {"b": n}}) for n in (1, 50))
    assert (wary.fit(x, y).predict(x) == "b").sum() > (usual.fit(x, y).predict(x) == "b").sum() + 30


def test_a_run_is_kept_if_that_is_asked_for(here):
    x, y = with_gaps("price")
    fitted = quick(Regressor, keep_run=True, overrides={"tracking.enabled": False}).fit(x, y)
    assert fitted.path_.is_relative_to(here / "outputs")
    np.testing.assert_allclose(toolkit.load(fitted.path_).predict(x), fitted.predict(x), 1e-5)
    assert fitted.history_["val/r2"].max() >= fitted.metrics_["val/r2"] > 0.5


def test_several_targets_keep_their_shape_and_no_input_is_taken_for_one(here):
    x = pd.DataFrame({"target": np.cos(np.arange(50.0)), "target_0": np.sin(np.arange(50.0))})
    y = x.to_numpy()[:, ::-1] * [3, 5]
    fitted = quick(Regressor).fit(x, y)
    assert (fitted.predict(x).shape, fitted.score(x, y) > 0.95) == ((50, 2), True)


def test_a_column_that_counts_up_is_an_input(here):
    x = np.stack([np.arange(200), np.ones(200, int), np.arange(200) % 7], axis=1)
    for each in (quick(Regressor), quick(Regressor).set_params(**{"overrides__data.drop": ["x2"]})):
        assert each.fit(x, x[:, 0] * 2.5).score(x, x[:, 0] * 2.5) > 0.95
    assert (each.overrides, each._trained._preparation.input_columns) == (
        QUICK | {"data.drop": ["x2"]},
        ("x0",),
    )


@pytest.mark.slow
def test_mistakes_and_divergence_are_explained(here):
    x, y = with_gaps("price")
    with pytest.raises(UserError, match=r"optimizer\.lr is set as an argument too"):
        Regressor({"optimizer.lr": 1}, lr=2).fit(x, y)
    with pytest.raises(UserError, match="overrides: expected a dict"):
        Regressor("seed=1").fit(x, y)
    with pytest.raises(UserError, match="y has no value in row 0"):
        Classifier().fit(x, x["town"])
    steep = {"model": "linear", "optimizer": "sgd", "scheduler": "constant"}
    with pytest.raises(UserError, match="diverged at step"):
        Regressor(QUICK | steep, lr=1e30).fit(x, y)
    with pytest.warns(ConvergenceWarning, match="an earlier step is used"):
        Regressor(QUICK | steep | {"trainer.eval_every": 1}, lr=1e3).fit(x, y)
