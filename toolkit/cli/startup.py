"""Making garbage collection rare during start-up, when imports create many lasting objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL = gc.get_threshold()


@contextmanager
def starting() -> Iterator[None]:
    """Collect garbage rarely until `started` is called or the block ends."""
    gc.set_threshold(100_000, 100)
    try:
        yield
    finally:
        started()


def started() -> None:
    """Restore the default thresholds, since a model's garbage may hold large arrays."""
    gc.set_threshold(*_USUAL)
