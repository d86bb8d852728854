"""Components that are named inside others, such as the parts of a joined schedule."""

from collections.abc import Callable
from typing import Any, TypeAlias

from toolkit.runner.components import require_mapping
from toolkit.runner.layers import Config, merged

Presets: TypeAlias = Callable[[str, str], Config]
"""From a group and the name of one of its options to that option's settings."""


def expand(spec: Any, group: str, presets: Presets) -> Config:
    """`cosine`, `{name: cosine, final: 0.1}` or `{_target_: ...}`, as full settings."""
    values = {"name": spec} if isinstance(spec, str) else dict(require_mapping(spec))
    if "_target_" in values or "name" not in values:
        return values
    return merged(presets(group, str(values.pop("name"))), values)
