"""The lines that say how a run went, and where to see it."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from toolkit.build.spec import RunSpec
from toolkit.cli.printing import Rows, number
from toolkit.storage import Folder, Result, UploadRecord
from toolkit.system.files import quoted
from toolkit.tracking.dashboard.links import link_of
from toolkit.tracking.store import Store
from toolkit.train.monitor import reaches


def result_rows(spec: RunSpec, result: Result) -> Rows:
    """The status, the best step and the metrics of each split, the last step's and baselines'."""
    if result.status == "diverged":
        fix = "Try a lower optimizer.lr, or optimizer.clip_norm=1"
        status = f"diverged at step {result.steps:,}. {fix}"
    else:
        status = f"finished after {result.steps:,} steps"
        limits = {key: getattr(spec.trainer, key) for key in ("patience", "target", "max_time")}
        given = ", ".join(f"{key} {value}" for key, value in limits.items() if value is not None)
        status += f" ({given})" if given else ""
    rows = [("result", status)]
    if result.best_step is not None:
        rows.append(("best", f"step {result.best_step:,}, by {spec.trainer.monitor}"))
    if (target := spec.trainer.target) is not None:
        monitor = str(spec.trainer.monitor)
        way = spec.directions.get(monitor.partition("/")[2], "min")
        is_reached = reaches(result.metrics.get(monitor), target, way)
        rows.append(("target", "reached" if is_reached else "not reached"))
    for split in ("train", "val", "test"):
        if text := metrics_of(result.metrics, split):
            rows.append((split, text))
    split = "test" if metrics_of(result.metrics, "test") else "val"
    others = {"last step": result.last} if result.best_step != result.steps else {}
    for name, metrics in (others | result.baselines).items():
        if text := metrics_of(metrics, split):
            rows.append((name, f"{split} {text}"))
    return rows


def metrics_of(metrics: Mapping[str, float], split: str) -> str:
    """The metrics of one split, on one line."""
    own = {k.partition("/")[2]: x for k, x in metrics.items() if k.startswith(f"{split}/")}
    return "  ".join(f"{name} {number(x)}" for name, x in own.items() if name != "batch_loss")


def dashboard(path: Path) -> Rows:
    """The rows that lead to a folder's page: its link, and the command that serves a database."""
    if (sent := Folder(path).read_if_any(UploadRecord)) is None:
        return []
    store, link = Store(sent.uri), link_of(path)
    if store.is_server:
        return [("dashboard", link or str(store))]
    return [("dashboard", f"toolkit ui {quoted(path)}"), ("", link or "")]


def serving(path: Path) -> Rows:
    """The row with the command that serves a run's MLflow model, if it has been uploaded."""
    if (sent := Folder(path).read_if_any(UploadRecord)) is None:
        return []
    store, model = shlex.quote(str(Store(sent.uri))), f"runs:/{sent.run_id}/model"
    return [
        ("serve", f"MLFLOW_TRACKING_URI={store} mlflow models serve -m {model} --env-manager local")
    ]


def overview(store: Store) -> str:
    """The `toolkit ui` command that lists the best runs in a store."""
    return shlex.join(["toolkit", "ui", *store.as_overrides()])
