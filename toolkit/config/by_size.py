"""Settings that follow from the size of the data, as in `{by_rows: {500: 32, 20000: 256}}`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from toolkit.errors import UserError, under
from toolkit.settings import Finite, conform

ANY_SIZE = {"by_rows": 1000, "by_inputs": 10}
"""The sizes to assume until the data is read: its training rows, and the features of a row."""


def follows_size(config: Any) -> bool:
    """Whether any setting depends on the data's size."""
    if isinstance(config, list):
        return any(map(follows_size, config))
    return isinstance(config, dict) and any(
        k in ANY_SIZE or follows_size(x) for k, x in config.items()
    )


def sized(config: Any, sizes: Mapping[str, int]) -> Any:
    """The config with a value in place of each table of values by size."""
    if isinstance(config, list):
        return [sized(each, sizes) for each in config]
    if not isinstance(config, dict):
        return config
    if len(config) == 1 and (kind := next(iter(config))) in sizes:
        with under(kind):
            return _looked_up(sized(config[kind], sizes), sizes[kind])
    found = {}
    for key, value in config.items():
        with under(str(key)):
            found[key] = sized(value, sizes)
    return found


def _looked_up(table: Any, size: int) -> Any:
    """The value for a size. It is interpolated in the size's logarithm, and held at the ends."""
    values = conform(table, dict[str, Finite], "")
    if not values or not all(key.isdecimal() and int(key) for key in values):
        raise UserError("expected numbers by size, as in {500: 32, 20000: 256}.")
    places, numbers = zip(*sorted((math.log(int(k)), x) for k, x in values.items()), strict=True)
    value = float(np.interp(math.log(size), places, numbers))
    return round(value) if all(type(x) is int for x in table.values()) else float(f"{value:.3g}")
