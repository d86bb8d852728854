"""The names that runs get by default."""

from collections.abc import Sequence
from pathlib import Path

from toolkit.build.spec import RunSpec
from toolkit.config.overrides import Override
from toolkit.errors import shortened

_NAME_LENGTH = 200


def run_name(spec: RunSpec, overrides: Sequence[Override]) -> str:
    """The name of a run: what was overridden, unless `tracking.name` says otherwise."""
    words = [
        f"data.path={Path(str(each.value)).name}" if each.key == "data.path" else each.text
        for each in overrides
        if not each.is_under("hydra", "tracking")
    ]
    return shortened(spec.tracking.name or " ".join(words) or "defaults", _NAME_LENGTH)
