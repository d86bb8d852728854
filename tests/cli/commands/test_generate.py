import json

import pytest
from mlflow import MlflowClient

from tests.runner.stopped import forge
from toolkit.cli.main import main
from toolkit.storage.folders import RunFolder

pytestmark = pytest.mark.slow

TINY = ("model.width=32", "model.layers=2")


def generated(capsys, *arguments):
    capsys.readouterr()
    assert main(["generate", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def test_a_trained_model_reverses_and_its_samples_reach_mlflow(train, resolve, here, capsys):
    lines = (
        "data=reverse",
        "data.lengths=[0,0,1]",
        "data.test_examples=40",
        "data.val_examples=40",
        *TINY,
    )
    result = train(*lines, "trainer.steps=300", "optimizer.lr=0.01", "tracking.enabled=true")
    run_id = json.loads((result.path / "mlflow.json").read_text())["run_id"]
    assert result.metrics["test/exact_match"] == 1
    prompt = "".join(map(str, resolve(*lines).data.test.inputs[0, :3]))
    answer = f"{prompt}>{prompt[::-1]}.\n"
    assert (result.path / "samples.txt").read_text().startswith(answer)
    assert generated(capsys, run_id[:8], "--prompt", prompt) == answer
    client = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db")
    assert "samples.txt" in [each.path for each in client.list_artifacts(run_id)]
    [sample] = client.list_artifacts(run_id, "samples")
    assert (result.path / sample.path).read_text().endswith(answer)


@pytest.fixture
def text_run(train, write):
    write("t.txt", "the quick brown fox. " * 60)
    return lambda *lines: (
        train("data=text", "data.path=t.txt", "data.context=12", "trainer.steps=80", *lines).path
    )


@pytest.mark.parametrize(
    "model", [TINY, ("model=sequential", "model.layers=[{embedding:16},{gru:32},linear]")]
)
def test_text_is_continued_beyond_the_context_from_a_moved_folder(text_run, here, capsys, model):
    run = text_run(*model, "optimizer.lr=0.02").rename(here / "moved")
    (here / "t.txt").unlink()
    assert (
        generated(capsys, run, "--prompt", "the q", "--tokens=37", "--greedy")
        == "the quick brown fox. " * 2 + "\n"
    )
    hot = [
        generated(capsys, run, "--prompt", "t", "--temperature=9", f"--seed={seed}")
        for seed in (0, 0, 1)
    ]
    assert hot[0] == hot[1] != hot[2]
    assert (
        generated(capsys, run, "--prompt", "the q", "--tokens=4", "--temperature=9", "--top-k=1")
        == "the quick\n"
    )


def test_mistakes_are_refused_and_foreign_code_is_not_run(text_run, train, write, here, capsys):
    run = text_run(*TINY, "trainer.steps=1")

    def refusal(*arguments):
        assert main(["generate", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    assert "--prompt: the model has no token for 'Z'" in refusal(run, "--prompt", "Z")
    assert "--top-k: expected a whole number of at least 1" in refusal(
        run, "--prompt", "t", "--top-k=0"
    )
    assert "neither a run folder" in refusal("nowhere", "--prompt", "t")
    assert "only a sequence model" in refusal(train("debug=one_batch").path, "--prompt", "t")
    write("theirs.py", "from toolkit.nn import Transformer\nopen('ran', 'w').close()")
    config = (folder := RunFolder(run)).read_config()
    config["model"]["_target_"] = "theirs.Transformer"
    forge(folder, lambda stored: stored.update(config))
    assert "--trust-code" in refusal(run, "--prompt", "t")
    assert not (here / "ran").exists()
    assert generated(capsys, run, "--prompt", "t", "--trust-code").startswith("t")
