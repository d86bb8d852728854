"""Recording an op that does not do all its work through jobs: a replay calls it in Python."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from toolkit.autodiff.tape import Backward, Wanted, selective
from toolkit.backend import Array
from toolkit.backend.recording import computed


def called_in_python(forward: Callable[[], tuple[Array, Backward]]) -> tuple[Array, Backward]:
    """Call an op, such that each replay calls it again, and its new backward function too."""
    latest = SimpleNamespace()

    def value() -> list[Array]:
        y, latest.backward = forward()
        return [y]

    @selective
    def backward(dy: Array, wanted: Wanted) -> Any:
        def gradients() -> list[Array | None]:
            own = latest.backward
            found = own(dy, wanted) if hasattr(own, "is_selective") else own(dy)
            chosen = (
                each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=False)
            )
            return [each(None) if callable(each) else each for each in chosen]

        return computed(gradients)

    return computed(value)[0], backward
