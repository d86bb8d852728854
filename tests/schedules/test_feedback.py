import json
import math

import numpy as np
import pytest

from toolkit import schedules


def rates_after(schedule, metrics):
    return [schedule.observe(metric) or schedule(0) for metric in metrics]


@pytest.mark.parametrize(
    ("options", "metrics", "expected"),
    [
        ({"patience": 1}, [3, 3, 3, 2, 2, 2], [8, 8, 4, 4, 4, 2]),
        ({"mode": "max"}, [1, 2, 2, 3], [8, 8, 4, 4]),
        ({"cooldown": 2}, [1, 1, 1, 1, 1], [8, 4, 4, 4, 2]),
        ({"min_value": 3}, [1, 1, 1, 1], [8, 4, 3, 3]),
        ({"min_value": 9}, [1, 1], [8, 8]),
        ({"threshold": 0.1}, [10, 9.5, 8.9], [8, 4, 4]),
        ({"threshold": 0.1}, [-10, -9.5, -10.5, -11.5], [8, 4, 2, 2]),
        ({}, [math.nan, 1, math.nan, 0.5], [4, 4, 2, 2]),
    ],
)
def test_plateau_cuts_the_rate_when_the_metric_stalls(options, metrics, expected):
    schedule = schedules.plateau(8, **{"factor": 0.5, "patience": 0} | options)
    assert rates_after(schedule, metrics) == expected


@pytest.mark.parametrize("stop", range(8))
def test_plateau_resumes_from_json_at_any_point(stop):
    metrics = np.float32([3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1])
    first, second = (schedules.plateau(8, patience=1, cooldown=1) for _ in range(2))
    rates_after(first, metrics[:stop])
    second.load_state_dict(json.loads(json.dumps(first.state_dict(), allow_nan=False)))
    assert rates_after(second, metrics[stop:]) == rates_after(first, metrics[stop:])


def test_an_infinite_metric_never_becomes_the_best():
    schedule = schedules.plateau(8, "max", 0.5, 0)
    assert rates_after(schedule, [1, math.inf, 2]) == [8, 4, 4]
    assert schedule.state_dict()["best"] == 2
