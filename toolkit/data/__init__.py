"""Data sets. A loader is a function of its settings that returns a `Dataset`."""

from toolkit.data.bundled import diabetes, digits, noise
from toolkit.data.dataset import Dataset
from toolkit.data.preparation import from_arrays
from toolkit.data.tables import table

__all__ = ["Dataset", "diabetes", "digits", "from_arrays", "noise", "table"]
