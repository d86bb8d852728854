"""Settings, provenance, names and times in the forms that MLflow takes."""

import json
import re
from collections.abc import Mapping
from typing import Any

from toolkit.settings import dotted
from toolkit.storage import Invocation

ID_TAG, FOLDER_TAG, PARENT_TAG = "toolkit.id", "toolkit.folder", "mlflow.parentRunId"
DIRECTION_TAG, TUNING_TAG = "toolkit.direction", "toolkit.tuning"


def run_params(config: Mapping[str, Any]) -> dict[str, str]:
    """The params of a run: each group's choice, and every setting but those of `tracking`."""
    settings = {key: x for key, x in config.items() if key not in ("tracking", "choices")}
    return params_of(config["choices"]) | params_of(settings)


def params_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """Nested settings as MLflow params: text under dotted keys."""
    return {
        mlflow_key(key): (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False))[:6000]
        for key, x in dotted(settings).items()
    }


def provenance_tags(record: Invocation) -> dict[str, str]:
    tags = {
        "mlflow.source.name": record.command[:5000],
        "mlflow.source.type": "LOCAL",
        **{f"version.{package}": version for package, version in record.versions.items()},
    }
    if git := record.git:
        tags["mlflow.source.git.commit"] = git.commit
        tags["toolkit.git_dirty"] = json.dumps(git.dirty)
    return tags


def own_tags(record: Invocation) -> dict[str, str]:
    """The user and their own tags. The dashboard can edit these, so they are sent only once."""
    tags = {mlflow_key(key): value for key, value in (record.tags or {}).items()}
    return tags | ({"mlflow.user": record.user} if record.user else {})


def best_key(metric: str) -> str:
    """The name of a metric of the best checkpoint. MLflow's tables show a curve's last value."""
    return re.sub(r"^(train|val)/", r"\1/best/", metric)


def as_markdown(text: str) -> str:
    """Text escaped for Markdown, as which MLflow renders a run's description."""
    lines = filter(None, map(str.strip, text.splitlines()))
    marks = r"""^[-=]|--|^\d+[.)]|(?<=www)\.|:(?! )|[^\w .,:;=/%?'"()-]|(?<![^\W_])_|_(?![^\W_])"""

    def escaped(found: re.Match[str]) -> str:
        return f"{found[0][:-1]}&#{ord(found[0][-1])};"

    whole = "\n\n".join(re.sub(marks, escaped, line) for line in lines)
    return whole if len(whole) <= 5000 else re.sub(r"&#?\d*$", "", whole[:4999]) + "…"


def mlflow_key(name: str) -> str:
    """A name as an MLflow key, which may hold few signs and must be a normalised path."""
    return re.sub(r"[^\w\-. /]|(?<![^/])[./]|/$", "_", name[:250])


def ms(seconds: float) -> int:
    return int(seconds * 1000)
