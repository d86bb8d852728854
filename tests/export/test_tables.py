import numpy as np
import pandas as pd
import pytest

import toolkit
from tests.export.runtime import Runtime
from tests.inference.shops import LINEAR

RANDOM = np.random.default_rng(0)
WORDS = ["the", "iPhone", "WIN!", "Größe", "it's", "2024", "home,", "ÉTÉ"]
TABLE = pd.DataFrame(
    {
        "area": np.where(RANDOM.random(200) < 0.1, -999, np.exp(RANDOM.normal(3, 2, 200)).round(2)),
        "zip": RANDOM.choice(["00501", "01234", "90210"], 200),
        "member": RANDOM.random(200) < 0.5,
        "town": RANDOM.choice(["Bern", "Z\u00fcrich"], 200),
        "note": [" ".join(RANDOM.choice(WORDS, 4)) for _ in range(200)],
    }
)
NEW = pd.DataFrame(
    {
        "area": [np.nan, -999, 0, 1e30, 20.5],
        "zip": ["501", "01234", "1234.0", "90210", "7"],
        "member": ["1", "0", "True", "false", "1.0"],
        "town": ["Zu\u0308rich", "Z\u00fcrich", "BERN", "", "Bern"],
        "note": ["", "?!", "IPHONE, été & größe", "It's THE Home-2024", "other"],
    }
)
LOADER = """
import pandas as pd
from toolkit.data import from_arrays

def load(scaling: str):
    frame = pd.read_csv("t.csv")
    return from_arrays(frame[["area", "member"]].astype(float), frame.y, scaling=scaling)
"""


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scaling", "labels"),
    [("standard", [False, True]), ("robust", [1.0, 2.0]), ("quantile", ["01", "1"])],
)
def test_the_file_reads_codes_words_marks_and_curves_as_the_model_does(train, scaling, labels):
    TABLE.assign(y=labels * 100).to_csv("t.csv", index=False)
    settings = "data.text=[note]", "data.missing=[-999]", f"data.scaling={scaling}"
    model = toolkit.load(
        train("data=table", "data.path=t.csv", "data.target=y", *settings, *LINEAR).path
    )
    model.export("model.onnx")
    for rows in (NEW[:3], NEW[4:], NEW[:1], NEW[3:] if scaling != "standard" else NEW[1:2]):
        found = Runtime("model.onnx")(*(rows[name].to_numpy() for name in rows))
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(rows), atol=1e-5)
        assert {type(x) for x in found["prediction"].tolist()} == {type(labels[0])}


@pytest.mark.parametrize("scaling", ["robust", "quantile"])
def test_the_file_scales_arrays_by_their_curves_and_names_their_columns(train, write, scaling):
    TABLE.assign(y=[0, 1] * 100).to_csv("t.csv", index=False)
    write("own.py", LOADER)
    run = train("data._target_=own.load", f"data.scaling={scaling}", *LINEAR)
    model, rows = toolkit.load(run.path), TABLE[["area", "member"]].to_numpy(np.float32)
    model.export("model.onnx")
    runtime = Runtime("model.onnx")
    np.testing.assert_allclose(runtime(rows)["probabilities"], model.predict_proba(rows), atol=1e-5)
    assert runtime.metadata["features"] == ["area", "member"]
