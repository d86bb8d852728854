"""Data sets: built-in ones, and loaders for your own tables, arrays, images and text.

Each function returns a `Dataset` that is split into training, validation and test examples. All
preprocessing is fitted on the training split alone. The arguments are also the config keys under
`data`, as in `toolkit data=table data.path=houses.csv data.target=price`.
"""

from toolkit.data.builtin.bundled import diabetes, digits
from toolkit.data.builtin.mnist import fashion_mnist, mnist
from toolkit.data.builtin.synthetic import digit_lines, friedman, noise, random_text, reverse
from toolkit.data.dataset import Dataset
from toolkit.data.numeric.dataset import arrays, from_arrays
from toolkit.data.tables import table
from toolkit.data.texts.characters import text
from toolkit.data.vision.images import images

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
