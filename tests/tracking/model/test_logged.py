"""A run's model, data, user, tags and description in the store, each exactly once."""

import getpass
import itertools
import json
from contextlib import suppress

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import ENDPOINT_NOT_FOUND
from mlflow.types import Schema

import toolkit
from tests.inference.shops import shop
from tests.tracking.servers import all_runs, run_of, sync

pytestmark = pytest.mark.slow
WRITES = (
    *("create_run", "log_inputs", "log_batch", "create_logged_model", "log_outputs"),
    *("log_model_artifacts", "finalize_logged_model", "create_registered_model"),
    *("create_model_version", "set_tag"),
)


class CutError(Exception):
    pass


@pytest.fixture
def result(on_shop, fluent, store):
    fluent.set_tracking_uri(store.uri)
    own = "tracking.tags.ticket=007", "tracking.description=One, *two*", "tracking.register=shop's"
    return on_shop("kind", *own)


def assert_loads(fluent, result, *uris):
    rows = shop(5, 1).drop(columns=["kind", "price"])
    for uri in uris:
        found = fluent.pyfunc.load_model(uri).predict(rows)
        assert found.equals(toolkit.load(result.path).predict_frame(rows))


def test_everything_arrives_once_though_the_answer_to_each_write_is_lost(
    result, store, client, fluent, monkeypatch
):
    """The sync is cut short after every write that it has not made before, and begun anew."""
    made = set()

    def cutting(name):
        write = getattr(MlflowClient, name)

        def cut(*arguments, **more):
            found = write(*arguments, **more)
            if (call := (name, str(more.get("metrics")))) not in made:
                made.add(call)
                raise CutError
            return found

        return cut

    with monkeypatch.context() as patch:
        for name in WRITES:
            patch.setattr(MlflowClient, name, cutting(name))
        for attempt in itertools.count():
            assert attempt < 30
            with suppress(CutError):
                sync(result.path, store)
                break
    assert {name for name, _ in made} == set(WRITES)

    [run] = all_runs(client)
    run = client.get_run(run.info.run_id)
    [model], [version] = client.search_logged_models(["1"]), client.search_model_versions()
    [output], [data] = run.outputs.model_outputs, [x.dataset for x in run.inputs.dataset_inputs]
    assert (output.model_id, output.step) == (model.model_id, result.best_step)
    assert (model.status, model.params["data.target"]) == ("READY", "kind")
    assert (version.name, version.source) == ("shop's", model.model_uri)
    [point] = [x for x in model.metrics if x.key == "test/accuracy"]
    assert (point.value, point.dataset_name) == (result.metrics["test/accuracy"], "shop.csv")
    assert [x.step for x in client.get_metric_history(run.info.run_id, "test/accuracy")] == [0]

    schema = Schema.from_json(json.dumps(json.loads(data.schema)["mlflow_colspec"]))
    assert {x.name: x.type.name for x in schema} == {
        "size": "double",
        "town": "string",
        "kind": "string",
    }
    assert json.loads(data.profile)["num_rows"] == len(shop())
    assert (run.info.user_id, run.data.tags["ticket"]) == (getpass.getuser(), "007")
    assert run.data.tags["mlflow.note.content"] == "One, &#42;two&#42;"
    assert_loads(
        fluent, result, f"runs:/{run.info.run_id}/model", model.model_uri, "models:/shop's/1"
    )


def test_what_the_user_has_edited_or_deleted_stays_so(result, store, client):
    sync(result.path, store)
    run = run_of(client, result.path)
    edits = {"ticket": "8", "mlflow.note.content": "Mine"}
    for key, value in edits.items():
        client.set_tag(run.info.run_id, key, value)
    client.delete_model_version("shop's", "1")
    client.delete_logged_model(run.outputs.model_outputs[0].model_id)
    client.delete_tag(run.info.run_id, "toolkit.delivered")
    sync(result.path, store)
    assert run_of(client, result.path).data.tags.items() >= edits.items()
    assert [*client.search_logged_models(["1"]), *client.search_model_versions()] == []


def test_a_server_without_logged_models_gets_the_model_as_an_artifact(
    result, store, client, fluent, monkeypatch
):
    def as_mlflow_2(*_, **__):
        raise MlflowException("404", ENDPOINT_NOT_FOUND)

    monkeypatch.setattr(MlflowClient, "search_logged_models", as_mlflow_2)
    sync(result.path, store)
    uri = f"runs:/{run_of(client, result.path).info.run_id}/model"
    assert [each.source for each in client.search_model_versions()] == [uri]
    assert_loads(fluent, result, uri)
