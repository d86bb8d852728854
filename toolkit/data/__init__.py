"""Data sets. A loader is a function of its settings that returns a `Dataset`."""

from toolkit.data.bundled import diabetes, digits, noise
from toolkit.data.dataset import Dataset
from toolkit.data.friedman import friedman
from toolkit.data.idx import fashion_mnist, mnist
from toolkit.data.numeric import arrays, from_arrays
from toolkit.data.pictures import images
from toolkit.data.random_text import random_text
from toolkit.data.synthetic import digit_lines, reverse
from toolkit.data.tables import table
from toolkit.data.texts import text

__all__ = [
    "Dataset",
    "arrays",
    "diabetes",
    "digit_lines",
    "digits",
    "fashion_mnist",
    "friedman",
    "from_arrays",
    "images",
    "mnist",
    "noise",
    "random_text",
    "reverse",
    "table",
    "text",
]
