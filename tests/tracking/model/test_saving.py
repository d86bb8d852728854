import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.pyfunc import scoring_server
from PIL import Image
from sklearn import datasets

import toolkit
from tests.inference.shops import shop
from toolkit.cli.main import main
from toolkit.storage.folders import RunFolder
from toolkit.tracking.model.saving import save_model

pytestmark = pytest.mark.slow
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def served(model, store):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"-m mlflow models serve -m {model} --env-manager local -h 127.0.0.1 -p {port}"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"MLFLOW_TRACKING_URI": store, "PATH": path}
    with subprocess.Popen(
        [sys.executable, *command.split()], env=environment, process_group=0
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), DIRECT.open(f"http://127.0.0.1:{port}/ping"):
                    break
                time.sleep(0.3)
            yield f"http://127.0.0.1:{port}/invocations"
        finally:
            os.killpg(server.pid, 9)


def run_id(run):
    return json.loads((run.path / "mlflow.json").read_text())["run_id"]


def test_the_command_the_served_model_and_onnx_runtime_agree(here):
    table, new = shop(200).assign(rooms=np.arange(200) % 7), shop(9, 1).assign(rooms=3)
    table.loc[:6, "size"] = new.loc[2, "size"] = np.nan
    new.loc[4, "town"] = "Bari"
    table.drop(columns="price").to_csv("shop.csv", index=False)
    new[["rooms", "town", "size"]].to_csv("new.csv", index=False)
    run = toolkit.run("data=table data.path=shop.csv data.target=kind trainer.epochs=5")
    assert main(["predict", run_id(run)[:8], "new.csv", "-o", "out.parquet", "--no-inputs"]) == 0
    assert main(["export", str(run.path), "-o", "model.onnx"]) == 0
    expected, rows = pd.read_parquet("out.parquet"), pd.read_csv("new.csv")

    feed = {
        "size": rows["size"].to_numpy(),
        "rooms": rows.rooms.to_numpy(float),
        "town": rows.town.to_numpy(object),
    }
    labels, shares = onnxruntime.InferenceSession("model.onnx").run(
        ["prediction", "probabilities"], feed
    )
    assert labels.tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(shares, expected.iloc[:, 1:], atol=1e-4, rtol=0)

    with served(f"runs:/{run_id(run)}/model", f"sqlite:///{here}/outputs/mlflow.db") as address:
        body = json.dumps({"dataframe_records": json.loads(rows.to_json(orient="records"))})
        with DIRECT.open(
            urllib.request.Request(address, body.encode(), {"Content-Type": "application/json"})
        ) as response:
            answered = pd.DataFrame(json.load(response)["predictions"])
    pd.testing.assert_frame_equal(answered, expected, atol=1e-4, rtol=0)

    folder = here / "outputs" / "mlartifacts" / run_id(run) / "artifacts" / "model"
    loaded = mlflow.pyfunc.load_model(str(folder))
    assert loaded.metadata.signature.inputs.input_names() == ["size", "town", "rooms"]
    with pytest.warns(UserWarning, match="Bari"):
        pd.testing.assert_frame_equal(loaded.predict(rows), expected, atol=1e-4, rtol=0)
    assert not [file for file in folder.rglob("*") if "pkl" in file.name or "pickle" in file.name]


def test_a_model_of_the_users_own_loads_where_neither_it_nor_the_toolkit_is(here, write):
    write(
        "own.py",
        "from toolkit import nn\ndef net(in_features, out_features):\n    return "
        "nn.MLP(in_features, out_features, [5])",
    )
    run, images = (
        toolkit.run("model._target_=own.net trainer.steps=30"),
        datasets.load_digits().images,
    )
    expected = toolkit.load(run.path, trust_code=True).predict(images[:20]).tolist()
    (here / "own.py").unlink()
    np.save("images.npy", images[:20, ..., None])
    script = f"""
import sys, numpy, mlflow.pyfunc
sys.path[:] = [each for each in sys.path if each != {str(Path(toolkit.__file__).parents[1])!r}]
model = mlflow.pyfunc.load_model("outputs/mlartifacts/{run_id(run)}/artifacts/model")
assert sys.modules["toolkit"].__file__ != {toolkit.__file__!r}
print(model.predict(numpy.load("images.npy")).prediction.tolist())
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == expected


@pytest.fixture
def both(train, here):
    """A run's model from MLflow, and from its folder."""

    def both(*lines):
        run = train(*lines, "model=linear", "trainer.steps=5", "backend.fused=false")
        save_model(RunFolder(run.path), here / "saved", Model(), False)
        return mlflow.pyfunc.load_model("saved/model"), toolkit.load(run.path)

    return both


def requested(model, **body):
    schema = model.metadata.get_input_schema()
    answer = scoring_server.invocations(json.dumps(body), "application/json", model, schema)
    return pd.DataFrame(json.loads(answer.response)["predictions"])


def agree(found, expected):
    pd.testing.assert_frame_equal(found, expected, atol=1e-6, rtol=0)


def test_arrays_may_have_any_type(both):
    (logged, own), images = both(), datasets.load_digits().images[:3]
    for kind in (np.uint8, np.int64, np.float32, np.float64):
        agree(logged.predict(images.astype(kind)), own.predict_frame(images))
    agree(requested(logged, inputs=(images / 3).tolist()), own.predict_frame(images / 3))
    with pytest.raises(MlflowException, match=r"takes examples of shape \(8, 8, 1\)"):
        requested(logged, inputs=[[1, 2]])


def test_images_are_pixels_of_any_size_and_never_paths(both, here):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 9, 7, 3), np.uint8)
    for k, each in enumerate(pixels):
        (here / "pets" / "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(f"pets/{'ab'[k % 2]}/{k}.png")
    logged, own = both("data=images", "data.path=pets", "data.size=4")
    expected = own.predict_frame(["pets/a/0.png", "pets/b/1.png"])
    agree(logged.predict(pixels[:2]), expected)
    agree(requested(logged, inputs=pixels[:2].tolist()), expected)
    with pytest.raises(MlflowException, match="expected numbers or pixels"):
        requested(logged, inputs=["pets/a/0.png"])


def test_columns_without_names_go_by_number(both):
    shop().to_csv("bare.csv", index=False, header=False)
    logged, own = both("data=table", "data.path=bare.csv", "data.target=2")
    rows = pd.read_csv("bare.csv", header=None)[:3]
    expected, records = own.predict_frame(rows), json.loads(rows.to_json(orient="records"))
    agree(logged.predict(rows), expected)
    agree(requested(logged, dataframe_records=records), expected)
    agree(requested(logged, dataframe_split={"data": rows.values.tolist()}), expected)
    with pytest.raises(MlflowException, match=r"lacks the column\(s\) '3'"):
        logged.predict(rows[[0, 1]])
    with pytest.raises(MlflowException, match="named by their numbers"):
        requested(logged, dataframe_records=[{"size": 44, "town": "Aix"}])


def test_a_frames_columns_go_by_name_and_boolean_labels_keep_their_type(train, write, here):
    shop(200).to_csv("shop.csv", index=False)
    write(
        "own.py",
        "import pandas as pd\nfrom toolkit.data import from_arrays\n\ndef load():\n"
        "    rows = pd.read_csv('shop.csv')\n"
        "    return from_arrays(rows[['size', 'price']], rows['size'] > 50)\n",
    )
    run, new = train("data._target_=own.load", "trainer.steps=60"), shop(20, 1)[["size", "price"]]
    save_model(RunFolder(run.path), here / "saved", Model(), False)
    model, expected = (
        mlflow.pyfunc.load_model(here / "saved/model"),
        toolkit.load(run.path).predict(new),
    )
    assert (expected.dtype, len(set(expected))) == (bool, 2)
    for rows in (new[["price", "size"]], new.to_numpy(), new[["price", "size"]].to_dict("records")):
        np.testing.assert_array_equal(model.predict(rows).prediction, expected, strict=True)
