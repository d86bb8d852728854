import sys
from types import SimpleNamespace

import pytest
from mlflow.system_metrics.system_metrics_monitor import CPUMonitor, DiskMonitor, NetworkMonitor

from tests.kills import until
from tests.tracking.servers import run_of, sync
from toolkit.storage import journal_lines
from toolkit.tracking.system_metrics import sampling_system


@pytest.fixture
def switched_on(monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "True")
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.01")


def samples(folder):
    return list(journal_lines(folder / "system.jsonl"))


def test_nothing_is_sampled_unasked(train):
    assert not (train().path / "system.jsonl").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("switched_on")
def test_samples_have_mlflows_names_and_arrive_once_after_a_resume(train, store, client):
    folder = train("trainer.steps=2").path
    with (folder / "system.jsonl").open("a") as file:
        file.write('damaged\n{"step": 9')
    before = len(samples(folder))
    with sampling_system(folder):
        until(lambda: len(samples(folder)) > before + 1)
    sync(folder, store)
    client.delete_tag((run := run_of(client, folder)).info.run_id, "toolkit.delivered")
    sync(folder, store)

    names = set()
    for monitor in (CPUMonitor(), DiskMonitor(), NetworkMonitor()):
        monitor.collect_metrics()
        names |= {f"system/{name}" for name in monitor.metrics}
    assert {name for name in run.data.metrics if name.startswith("system/")} >= names
    name, lines = "system/system_memory_usage_megabytes", samples(folder)
    points = sorted((x.step, x.value) for x in client.get_metric_history(run.info.run_id, name))
    assert points == list(enumerate(line[name] for line in lines))


@pytest.mark.usefixtures("switched_on")
def test_a_bad_interval_costs_a_warning_and_a_short_run_has_one_sample(here, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "often")
    with sampling_system(here):
        pass
    assert "SAMPLING_INTERVAL: expected a number above 0, got 'often'. Using 10." in caplog.text
    until(lambda: samples(here))
    assert len(samples(here)) == 1


@pytest.mark.usefixtures("switched_on")
def test_a_link_is_not_written_through(here, write):
    (here / "system.jsonl").symlink_to(notes := write("notes.txt", "mine"))
    with sampling_system(here):
        pass
    assert notes.read_text() == "mine"


@pytest.mark.usefixtures("switched_on")
def test_a_gpu_gives_the_counters_that_it_has(here, monkeypatch):
    def unsupported(device):
        raise LookupError

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=str,
        nvmlDeviceGetMemoryInfo=lambda device: SimpleNamespace(used=2e6, total=8e6),
        nvmlDeviceGetUtilizationRates=lambda device: SimpleNamespace(gpu=70),
        nvmlDeviceGetPowerUsage=unsupported,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    with sampling_system(here):
        until(lambda: samples(here))
    assert {name: x for name, x in samples(here)[0].items() if "gpu" in name} == {
        "system/gpu_0_memory_usage_megabytes": 2,
        "system/gpu_0_memory_usage_percentage": 25,
        "system/gpu_0_utilization_percentage": 70,
    }
