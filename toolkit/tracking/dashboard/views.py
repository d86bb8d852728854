"""Saved views: a run list's columns, order and charts, which MLflow keeps as an experiment tag."""

import base64
import json
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from toolkit.storage import checksum
from toolkit.tracking.client import is_refusal
from toolkit.tracking.naming import best_key, mlflow_key, ms

_TAG = "mlflow.sharedViewState."
_SIGNATURE = "toolkit"
_NAME, _DATA = "attributes.`Run Name`", "attributes.`Dataset`"
_WIDTHS = {_NAME: 240, "runDateAndNestInfo": 135, "duration": 80, _DATA: 200}
_SECTION = "curves"


@dataclass(frozen=True)
class SavedView:
    """A list of the runs that match `query`, with the best by `metric` first.

    `metric` is named as in a result, such as `val/accuracy`. `others` are further such columns.
    """

    name: str
    query: str
    metric: str
    ascending: bool
    settings: Sequence[str]
    others: Sequence[str] = ()
    shows_data: bool = False

    def state(self) -> dict[str, Any]:
        """The view as the dashboard holds it. Older dashboards need every field."""
        names = list(dict.fromkeys(x.partition("/")[2] for x in (self.metric, *self.others)))
        scores = [self.metric, *(f"{split}/{x}" for x in names for split in ("val", "test"))]
        columns = [f"metrics.`{mlflow_key(best_key(each))}`" for each in dict.fromkeys(scores)]
        columns += [f"params.`{key}`" for key in self.settings]
        # A heading takes under 7 pixels a letter, and the first also has the arrow of the order.
        widths = {x: min(220, max(85, 7 * len(x.split("`")[1]) + 20)) for x in columns}
        widths[columns[0]] += 25
        first, rest = list(_WIDTHS)[:2], list(_WIDTHS)[2:]
        curves = dict.fromkeys([*(f"val/{name}" for name in names), "val/loss", "train/loss"])
        return {
            "searchFilter": self.query,
            "orderByKey": columns[0],
            "orderByAsc": self.ascending,
            "startTime": "ALL",
            "lifecycleFilter": "Active",
            "datasetsFilter": [],
            "modelVersionFilter": "All Runs",
            "selectedColumns": [*columns, *[_DATA] * self.shows_data],
            "columnOrder": [*first, *columns, *reversed(rest)],
            "columnWidths": _WIDTHS | widths,
            "runsExpanded": {},
            "runsPinned": [],
            "runsHidden": [],
            "runsVisibilityMap": {},
            "runsHiddenMode": "FIRST_10_RUNS",
            "compareRunCharts": [_line_chart(mlflow_key(name)) for name in curves],
            "compareRunSections": [{"uuid": _SECTION, "name": "Learning curves", "display": True}],
            # The dashboard adds a section for all other metrics, and this keeps those below.
            "isAccordionReordered": True,
            "hideEmptyCharts": True,
            "autoRefreshEnabled": True,
            "groupBy": None,
            "groupsExpanded": {},
        }


def save_view(client: MlflowClient, experiment_id: str, key: str, view: SavedView) -> bool:
    """Store a view, unless the user has edited the one with this key. False if it is refused."""
    stored = client.get_experiment(experiment_id).tags.get(_TAG + key)
    state = view.state()
    packed = base64.b64encode(zlib.compress(_json(state).encode())).decode()
    saved = {"name": view.name, "createdAt": ms(time.time()), "state": f"deflate;{packed}"}
    if stored is not None and _signature_of(stored) in (None, _signed(saved)):
        return True
    # A dashboard that lists views by name reads `state`, and an older one the fields themselves.
    value = _json(state | saved | {_SIGNATURE: _signed(saved)})
    try:
        client.set_experiment_tag(experiment_id, _TAG + key, value)
    except MlflowException as error:
        if not is_refusal(error):
            raise
        return stored is not None
    return True


def _signed(saved: dict[str, Any]) -> str:
    return checksum([saved["name"], saved["state"]])[:16]


def _signature_of(stored: str) -> str | None:
    """The signature of a stored view, or None if it is not as the toolkit wrote it."""
    with suppress(ValueError, KeyError, TypeError):
        if (saved := json.loads(stored))[_SIGNATURE] == _signed(saved):
            return _signed(saved)
    return None


def _line_chart(metric: str) -> dict[str, Any]:
    return {
        "uuid": checksum(metric)[:8],
        "type": "LINE",
        "metricKey": metric,
        "metricSectionId": _SECTION,
        "xAxisKey": "step",
        "scaleType": "linear",
        "lineSmoothness": 0,
        "runsCountToCompare": 10,
        "useGlobalXaxisKey": True,
        "useGlobalLineSmoothing": True,
    }


def _json(content: dict[str, Any]) -> str:
    return json.dumps(content, separators=(",", ":"))
