"""Links and transforms: the run, `predict`, the MLflow model and ONNX give the same numbers."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.models import Model

import toolkit
from tests.export.runtime import Runtime
from tests.inference.shops import PLAIN, shop
from toolkit.storage import RunFolder
from toolkit.tracking.model.saving import save_model

OWN = """
import numpy as np
from toolkit import losses, ops

@losses.predicts(outputs=2, link="log")
def counts(outputs, targets):
    assert (targets % 1 == 0).all()
    return ops.mean(ops.exp(outputs[:, :1]) - targets * outputs[:, :1] + outputs[:, 1:] ** 2)

@losses.predicts(link="logit")
def shares(outputs, targets):
    return losses.bce(outputs, targets)
"""
TABLE = shop(300).assign(
    visits=lambda x: np.random.default_rng(0).poisson(np.exp(x["size"] / 6 - 5))
)
TABLE = TABLE.assign(share=TABLE.price / 1e5, cheap=TABLE.price < 50_000)
TABM = "model=tabm model.members=3 model.hidden=[8,8] model.embedding=2 model.bins=4"
CASES = {
    "tabular": "kind model=tabular model.hidden=[8] loss=bce trainer.calibrate=true",
    "tabm": f"cheap {TABM} trainer.costs={{true:5}}",
    "poisson": f"visits {TABM} loss=poisson",
    "tweedie": "share loss=tweedie loss.power=2",
    "quantile": "[share,visits] loss=quantile loss.quantiles=[0.2,0.9] trainer.calibrate=true",
    "gaussian": "share loss=gaussian_nll trainer.calibrate=true",
    "log1p": "visits loss=gaussian_nll data.target_transform=log1p",
    "own log": "visits loss._target_=own.counts",
    "own logit": "share loss._target_=own.shares",
}


@pytest.fixture
def run(train, write):
    def run(line):
        write("own.py", OWN)
        target, *rest = line.split()
        TABLE[["size", "town", *target.strip("[]").split(",")]].to_csv("t.csv", index=False)
        table = "data=table", "data.path=t.csv", f"data.target={target}"
        return train(*table, *rest, PLAIN, "optimizer.lr=0.02", "trainer.steps=80")

    return run


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_predict_mlflow_and_onnx_agree(run, here, name):
    result = run(CASES[name])
    rows = shop(40, 1)[["size", "town"]]
    rows.loc[0, "size"], rows.loc[1, "town"] = np.nan, "Bari"
    expected = (model := toolkit.load(result.path)).predict_frame(rows)

    save_model(RunFolder(result.path), here, Model(), with_code=False)
    served = mlflow.pyfunc.load_model(str(here / "model"))
    pd.testing.assert_frame_equal(served.predict(rows), expected)
    assert served.metadata.signature.outputs.input_names() == list(expected)

    model.export("model.onnx")
    found = Runtime("model.onnx")(rows["size"].to_numpy(), rows.town.to_numpy(object))
    if "probabilities" in found:
        assert found.pop("prediction").tolist() == expected.pop("prediction").tolist()
    # Counts reach 700, where float32 itself rounds by more than 1e-4.
    np.testing.assert_allclose(np.hstack([*found.values()]), expected, rtol=1e-6, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("line", ["loss=poisson", "loss=tweedie", "loss._target_=own.counts"])
def test_counts_are_predicted_in_their_own_units_and_never_below_zero(run, line):
    result = run(f"visits {line}")
    rows = result.predictions("train")
    assert rows.prediction.min() > 0
    assert rows.prediction.mean() == pytest.approx(rows.visits.mean(), rel=0.1)
    assert result.metrics["test/r2"] > 0.9


def test_a_loss_for_counts_takes_a_few_whole_numbers_for_counts(train):
    TABLE.assign(visits=TABLE.visits % 4)[["price", "visits"]].to_csv("t.csv", index=False)
    assert (
        "test/deviance"
        in train(
            "data=table", "data.path=t.csv", "data.target=visits", "loss=poisson", PLAIN
        ).metrics
    )


def test_an_own_loss_that_broadcasts_its_one_output_gets_a_warning(run, write):
    write(
        "wide.py", "import numpy\ndef loss(z, y):\n    return ((z - y) ** 2 * numpy.ones(3)).mean()"
    )
    with pytest.warns(UserWarning, match="one output over 3 values"):
        run("share loss._target_=wide.loss")


def test_a_transform_is_undone_for_metrics_and_predictions(run):
    result = run("share data.target_transform=log")
    rows = result.predictions()
    errors = rows.prediction - rows.share
    assert result.metrics["test/mae"] == pytest.approx(errors.abs().mean(), rel=1e-5)
    assert result.metrics["test/r2"] > 0.6


def test_quantiles_never_cross(run):
    result = run("share loss=quantile loss.quantiles=[0.49,0.5,0.51]")
    rows = result.predictions("train")
    assert (np.diff(rows.filter(like="_q"), axis=1) >= 0).all()
    assert rows.prediction.equals(rows["prediction_q0.5"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("visits loss=tweedie loss.power=2", "needs targets above 0, and these run from 0"),
        ("visits loss._target_=own.shares", "from 0 to 1"),
        ("visits data.target_transform=log", "one is 0. Use log1p"),
        ("kind data.target_transform=log", "number"),
        ("share data.target_transform=log loss=poisson", "has a link of its own"),
        ("share loss=weighted_sum loss.terms.poisson=1 loss.terms.mse=1", "in another way"),
        ("kind loss._target_=own.counts", "declares outputs for numbers"),
    ],
)
def test_a_link_that_does_not_suit_is_refused(run, line, message):
    with pytest.raises(toolkit.UserError, match=message):
        run(line)
