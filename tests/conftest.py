import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID", "ENABLE_SYSTEM_METRICS_LOGGING"):
    os.environ.pop(f"MLFLOW_{name}", None)
os.environ.pop("HYDRA_FULL_ERROR", None)


def pytest_configure():
    """Hear the signals that tests send, also under `nohup` or as a script's background job.

    Those start us with a signal ignored. Our children inherit that, and the toolkit respects it.
    """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, usual)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off all that the tests import, which it would scan for ever."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_ignore_collect(collection_path, config):
    """A machine that is there to run `pytest -m gpu` may lack what other tests import."""
    if config.option.markexpr == "gpu" and collection_path.name.startswith("test_"):
        return collection_path.name != "test_on_device.py"
    return None


def came_from(folder, name):
    """Whether a loaded module or package was imported from the folder, even if its file is gone."""
    spec = getattr(sys.modules[name], "__spec__", None)
    places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
    return any(Path(place).is_relative_to(folder) for place in places)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield tmp_path
    for name in [name for name in set(sys.modules) - before if came_from(tmp_path, name)]:
        del sys.modules[name]


@pytest.fixture
def write(here):
    def write(name, content):
        file = here / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write


@pytest.fixture
def resolve(here):
    """The spec and the inputs for some overrides, from a resolver that has seen no others."""
    from tests.runner.small import Resolved
    from toolkit.config.overrides import parse
    from toolkit.runner.resolve import Resolver

    return lambda *lines: Resolved(Resolver(), [parse(line) for line in lines])


@pytest.fixture
def refusal(resolve, here):
    """The message with which resolving refuses some overrides."""
    from toolkit import UserError

    def refusal(*lines):
        with pytest.raises(UserError) as caught:
            resolve(*lines)
        assert not (here / "outputs").exists()
        return str(caught.value)

    return refusal


@pytest.fixture
def train(here):
    """A short run without MLflow."""
    import toolkit

    def train(*lines):
        has_length = any(line.startswith(("trainer.steps", "debug=")) for line in lines)
        length = [] if has_length else ["trainer.epochs=2"]
        return toolkit.run([*length, "tracking.enabled=false", *lines])

    return train


@pytest.fixture
def on_shop(train):
    """A short run on the shop's table, or on another one with its columns."""
    from tests.inference.shops import LINEAR, shop

    def on_shop(target, *lines, table=None):
        (shop() if table is None else table).to_csv("shop.csv", index=False)
        rest = "price" if target == "kind" else "kind"
        data = "data=table", "data.path=shop.csv", f"data.target={target}", f"data.drop=[{rest}]"
        return train(*data, *LINEAR, *lines)

    return on_shop


@pytest.fixture
def journal():
    from toolkit.storage.journal import read_journal

    def journal(result, name):
        lines = read_journal(result.path / "metrics.jsonl")[0]
        return {line["step"]: line[name] for line in lines if name in line}

    return journal


@pytest.fixture
def command(here):
    """The real command, in a process of its own."""

    def command(*arguments, **environment):
        return subprocess.run(
            [sys.executable, "-m", "toolkit", *arguments],
            capture_output=True,
            text=True,
            env=os.environ | environment,
            timeout=240,
        )

    return command


@pytest.fixture
def says(capsys):
    """What the command prints, in this process, when it ends with the given status."""
    from toolkit.cli.main import main

    def says(status, *arguments):
        capsys.readouterr()
        assert main(arguments) == status
        return "".join(capsys.readouterr())

    return says


@pytest.fixture
def fluent(monkeypatch):
    """MLflow's own module, whose global state is put back afterwards."""
    import mlflow

    before = dict(os.environ)
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    yield mlflow
    mlflow.set_tracking_uri(None)
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
