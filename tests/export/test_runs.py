"""From a real run to ONNX Runtime, against the toolkit's own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_digits

import toolkit
from tests.export.runtime import Runtime
from toolkit.cli.commands import export

QUICK = "backend.fused=false"


def assert_same_classes(found, frame):
    assert found["prediction"].tolist() == frame["prediction"].tolist()
    np.testing.assert_allclose(found["probabilities"], frame.iloc[:, 1:], rtol=0, atol=1e-4)


@pytest.mark.slow
def test_the_command_exports_digits(train, command):
    run = train("data=digits", "model=cnn", QUICK).path
    done = command("export", str(run), "-o", "out/digits.onnx")
    assert (done.returncode, done.stderr) == (0, "")
    assert [" ".join(line.split()) for line in done.stdout.splitlines() if line] == [
        "name type shape",
        "input inputs float32 [batch, 8, 8, 1]",
        "output prediction int64 [batch]",
        "output probabilities float32 [batch, 10]",
        "Wrote out/digits.onnx",
    ]
    images = load_digits().images[:50, ..., None].astype(np.float32)
    assert_same_classes(Runtime("out/digits.onnx")(images), toolkit.load(run).predict_frame(images))


@pytest.mark.parametrize("prepared", [False, True])
def test_a_regression_answers_in_the_targets_units(prepared, train):
    run = train("data=diabetes", QUICK).path
    assert export.main([str(run), "-o", "model.onnx", *["--prepared"] * prepared]) == 0
    model, rows = toolkit.load(run), load_diabetes(scaled=False).data[:50].astype(np.float32)
    found = Runtime("model.onnx")(model.prepare(rows) if prepared else rows)["prediction"]
    np.testing.assert_allclose(found, model.predict_frame(rows), rtol=0, atol=1e-4)


def table(count):
    random = np.random.default_rng(count)
    moments = pd.to_datetime(random.integers(-(10**9), 2 * 10**9, count), unit="s").to_series()
    frame = pd.DataFrame(
        {
            "prediction": random.normal(1e6, 1, count),
            "input_prediction": random.normal(size=count),
            "Sub_1": random.normal(size=count),
            "côté [x]": random.choice(["red", "Red", "green", "bleu foncé", "?"], count),
            "size": random.choice(["S", "M"], count),
            "when": moments.to_numpy(),
            "day": moments.dt.floor("D").to_numpy()[::-1],
            "label": random.choice(["yes", "no", "maybe"], count),
        }
    )
    frame.loc[::7, "prediction"] = np.nan
    frame.loc[::5, "when"] = pd.NaT
    return frame


def as_input(cells):
    if cells.dtype.kind == "M":
        return (cells - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    return cells.to_numpy()


@pytest.mark.filterwarnings("ignore:.*(unseen or rare|every training row had)")
def test_a_table_goes_in_column_by_column(train, here):
    training = table(300)
    training.loc[3, "côté [x]"] = "rare"
    training.to_csv(here / "rows.csv", index=False)
    run = train("data=table", "data.path=rows.csv", "data.target=label", QUICK).path
    assert export.main([str(run), "-o", "model.onnx"]) == 0
    rows, runtime = table(40).drop(columns="label"), Runtime("model.onnx")
    rows.loc[:8, "côté [x]"] = [
        "rare",
        "new",
        "",
        "NA",
        "NaN",
        "GREEN",
        " red",
        "n/a",
        "Bleu Foncé",
    ]
    rows.loc[:1, "size"] = ["", "s"]
    rows.loc[2, ["Sub_1", "day"]] = [np.nan, pd.NaT]
    assert list(runtime.inputs) == ["input_input_prediction", *rows.columns[1:]]
    for part in (rows, rows[:1]):
        found = runtime(*(as_input(part[name]) for name in part))
        assert_same_classes(found, toolkit.load(run).predict_frame(part))
    columns = runtime.metadata["columns"]
    assert [each["kind"] for each in columns] == ["number"] * 3 + ["category"] * 2 + ["date"] * 2
    assert columns[4] == {"name": "size", "input": "size", "kind": "category", "levels": ["M", "S"]}
