"""Runs from Python, on data in memory."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import toolkit
from tests.inference.shops import shop
from toolkit import UserError
from toolkit.data import from_arrays, reverse
from toolkit.storage.given_data import keep_copy

QUICK = {
    "tracking.enabled": False,
    "trainer.steps": 12,
    "trainer.eval_every": 4,
    "backend.fused": False,
}
LINEAR = QUICK | {"model": "linear"}


def arrays():
    x = np.random.default_rng(0).standard_normal((90, 3))
    return x, np.where(x[:, 0] > 0, "up", "down").astype(object)


GIVEN = {
    "a frame": lambda: ({"data.target": "price"}, shop()),
    "an Arrow table": lambda: ({"data.target": "kind"}, pa.table(shop())),
    "a frame and a series": lambda: ({}, (shop().drop(columns="kind"), shop()["kind"])),
    "two targets": lambda: ({}, (shop()[["town", "kind"]], shop()[["size", "price"]])),
    "arrays": lambda: ({}, arrays()),
    "a dataset": lambda: ({}, from_arrays(*arrays(), split="group", split_by=np.arange(90) // 3)),
    "a changed dataset": lambda: ({}, replace(d := from_arrays(*arrays()), val=d.test, test=d.val)),
}


@pytest.mark.slow
def test_a_frame_trains_as_its_file_does(here):
    shop().to_csv("shop.csv", index=False)
    settings = LINEAR | {"data.target": "price"}
    from_file = toolkit.run(settings | {"data": "table", "data.path": "shop.csv"})
    found = toolkit.run(settings, data=shop().set_axis(range(500, 380, -1)))
    assert (found.weights_sha256, found.metrics) == (from_file.weights_sha256, from_file.metrics)
    pd.testing.assert_frame_equal(found.predictions(), from_file.predictions(), check_dtype=False)


@pytest.mark.slow
def test_a_dataset_trains_as_its_loader_does(here):
    sizes = {"examples": 40, "val_examples": 4, "test_examples": 4}
    settings = QUICK | {
        "model": "transformer",
        "model.width": 8,
        "model.layers": 1,
        "trainer.steps": 2,
    }
    expected = toolkit.run(
        settings | {"data": "reverse"} | {f"data.{k}": x for k, x in sizes.items()}
    )
    assert toolkit.run(settings, data=reverse(**sizes)).weights_sha256 == expected.weights_sha256


def test_a_dataset_keeps_its_rows_and_its_groups(here):
    data = GIVEN["a dataset"]()[1]
    result = toolkit.run(LINEAR, data=data)
    assert result.predictions()["row"].tolist() == sorted(data.origin.target.rows.test)
    stored = toolkit.data.given.stored_dataset(str(*result.path.glob("given-data/*")))
    np.testing.assert_array_equal(stored.sampling_blocks("test"), data.sampling_blocks("test"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", GIVEN)
def test_a_run_that_has_moved_replays_extends_and_refits_with_its_data(here, says, kind):
    settings, data = GIVEN[kind]()
    result = toolkit.run(LINEAR | settings, data=data)
    expected = result.predictions()
    shutil.move(result.path, "moved")
    assert "identical" in says(0, "replay", "moved")
    pd.testing.assert_frame_equal(toolkit.load("moved").predictions(), expected)
    says(0, "resume", "moved", "trainer.steps=16", "hydra.run.dir=longer")
    says(0, "refit", "moved", "hydra.run.dir=refitted")
    again = toolkit.run("experiment=moved tracking.enabled=false hydra.run.dir=again")
    assert again.weights_sha256 == result.weights_sha256
    assert "Finished" in result._repr_html_()
    assert not result.path.exists()
    shutil.rmtree("moved")
    assert "identical" in says(0, "replay", "refitted")
    says(0, "eval", "longer")


def test_columns_of_any_type_mean_the_same_in_training_and_in_predicting(here):
    frame, k = shop(), np.arange(120)
    frame[7] = pd.Categorical(k % 3 * 10)
    frame["mixed"] = [[1, "a", None, 2.5][each % 4] for each in k]
    frame["band"] = pd.cut(frame["size"], 3)
    frame["when"] = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(k * 7 % 50, "D")
    frame["gaps"] = pd.array(np.where(k % 5, k % 7, None), "Int64")
    result = toolkit.run(
        LINEAR | {"data.target": "price", "data.categorical": ["mixed"]}, data=frame
    )
    own, model = result.predictions(), toolkit.load(result.path)
    np.testing.assert_allclose(model.predict(frame.iloc[own["row"]]), own["prediction"], 1e-5)
    kinds = {column.name: column.kind for column in model._preparation.columns}
    assert [kinds[x] for x in ("7", "band", "when", "gaps")] == [
        "category",
        "category",
        "date",
        "number",
    ]


def test_the_history_has_a_row_for_each_logged_step(here, journal):
    result = toolkit.run(LINEAR | {"trainer.log_every": 3})
    history = result.history
    assert (history.index.name, history.index.tolist()) == ("step", [3, 4, 6, 8, 9, 12])
    assert history["val/loss"].dropna().to_dict() == journal(result, "val/loss")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, shop(), "data.target is required"),
        ({"data.target": "prize"}, shop(), "no column 'prize'. Did you mean 'price'"),
        ({"data.target": "price", "optimizer.rl": 1}, shop(), "optimizer.rl"),
        ({"data.target": "price", "data": "digits"}, shop(), "data: data= gives the data"),
        ({"data.path": "a.csv"}, shop(), "data.path: names a file"),
        ({"data.target": "price"}, arrays(), "no array 'price'"),
        ({"data.target": "size"}, (shop()[["size"]], shop()["price"]), "y is the target"),
        ({}, (shop(), shop()["price"]), "x holds the target, 'price'"),
        ({}, (shop(), np.ones(3)), r"x has 120 examples, and y has shape \(3,\)"),
        ({}, (np.ones((2, 2)), np.array(["a", None])), "y has no value in row 1"),
        ({}, shop()[["size", "size"]], "several columns are called size"),
        ({}, (None, [1]), "a table or a dense array as x, got NoneType"),
        ({}, "shop.csv", "For a file, set data.path"),
        ({}, np.ones((3, 2)), r"expected a DataFrame, a pair \(x, y\)"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(here, settings, data, message):
    with pytest.raises(UserError, match=message):
        toolkit.run(LINEAR | settings, data=data)
    assert list(here.iterdir()) == []


def test_a_folder_that_is_in_use_keeps_its_data(here):
    settings = LINEAR | {"hydra.run.dir": "a b,c"}
    [kept] = toolkit.run(settings, data=arrays()).path.glob("given-data/*")
    before = kept.read_bytes()
    with pytest.raises(UserError, match="already in use"):
        toolkit.run(settings, data=(arrays()[0] * 2, arrays()[1]))
    assert (kept.parents[1], kept.read_bytes()) == (here / "a b,c", before)


@pytest.mark.parametrize("name", ["mine.csv", "frame-0123456789ab.parquet"])
def test_a_folder_with_data_in_it_is_never_cleared(here, write, name):
    mine = write(f"project/given-data/{name}", "a,b")
    with pytest.raises(UserError, match="already in use"):
        toolkit.run(LINEAR | {"hydra.run.dir": "project", "trainer.epoch": 1}, data=arrays())
    assert mine.read_text() == "a,b"


def test_a_file_that_is_named_is_not_swapped_for_the_runs_own(here, says):
    x, y = arrays()
    one, other = (toolkit.run(LINEAR, data=(x[:n], y[:n])) for n in (90, 60))
    [file] = other.path.glob("given-data/*")
    assert "the data has changed" in says(2, "refit", str(one.path), f"data.path={file}")
    assert toolkit.load(one).path == one.path


def test_a_copy_is_written_through_no_link(here, write):
    source = write("a/given-data/frame-0123456789ab.parquet", "rows")
    for place, target in (
        ("b/given-data", "outside"),
        (f"c/given-data/{source.name}", "outside/x"),
    ):
        (here / place).parent.mkdir(parents=True)
        (here / place).symlink_to(here / target)
    (here / "outside").mkdir()
    for folder in "bc":
        keep_copy({"path": str(source)}, here / folder)
    assert list((here / "outside").iterdir()) == []


@pytest.mark.slow
def test_a_result_as_html_has_its_metrics_and_keeps_text_as_text(here):
    result = toolkit.run(LINEAR | {"hydra.run.dir": "<b>&", "trainer.baselines": True})
    html = result._repr_html_()
    assert f"{result.metrics['test/accuracy']:.3f}"[:4] in html
    assert all(
        x in html
        for x in ("Finished after 12 steps", "trees (test)", "&lt;b&gt;&amp;", "base64,iVBOR")
    )


def test_a_frame_of_another_library_is_read_through_arrow(here):
    class Frame:
        """What Polars offers. Its items are columns, which must not be taken for rows."""

        def __init__(self, table):
            self.schema, self.columns = table.schema, table.column_names
            self.__arrow_c_stream__, self._table = table.__arrow_c_stream__, table

        def __len__(self):
            return len(self._table)

    settings, other = LINEAR | {"data.target": "price"}, Frame(pa.table(shop()))
    found, expected = toolkit.run(settings, data=other), toolkit.run(settings, data=shop())
    assert found.weights_sha256 == expected.weights_sha256
    model = toolkit.load(found.path)
    np.testing.assert_array_equal(model.predict(other), model.predict(shop()))


@pytest.mark.slow
@pytest.mark.parametrize("start", [toolkit.run, toolkit.grid])
def test_a_stored_runs_variables_need_trust(here, start):
    quick = {"tracking.enabled": False, "trainer.steps": 2}
    stored = toolkit.run(quick | {"hydra.job.env_set.SHADE": "blue"})
    again = quick | {"experiment": stored.path}
    with pytest.raises(toolkit.UserError, match="trust_code=True"):
        start(again)
    assert start(again, trust_code=True).status == "finished"
