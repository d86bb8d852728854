"""MNIST and Fashion-MNIST, which are published as IDX files."""

import os
from pathlib import Path

import numpy as np

from toolkit.backend import Array
from toolkit.data.dataset import Dataset, Examples
from toolkit.data.files.downloads import fetch
from toolkit.data.files.paths import read_file
from toolkit.data.numeric.files import parse_idx
from toolkit.data.numeric.preparation import ArrayPreparation
from toolkit.data.splits import Splitting
from toolkit.data.targets import Target
from toolkit.data.tasks import Classification
from toolkit.errors import UserError, under
from toolkit.settings import Fraction

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
MNIST_SHA256 = (
    "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
FASHION_SHA256 = (
    "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
_GARMENTS = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def mnist(
    path: str | None = None,
    url: str = "https://storage.googleapis.com/cvdf-datasets/mnist",
    val_fraction: Fraction = 0.05,
    split_seed: int = 0,
    scale_inputs: bool = True,
) -> Dataset:
    """Load MNIST (LeCun, Cortes and Burges): 70,000 handwritten digits of shape `[28, 28, 1]`.

    The test split is the published test set.

    Args:
        path: A folder with the four IDX files, gzipped or not. `None` downloads and caches them.
        url: The address to download the files from.
        val_fraction: The fraction of the training images to hold out for validation.
        split_seed: The random seed of the validation split.
        scale_inputs: Whether to standardise the pixels, which otherwise run from 0 to 255.
    """
    arrays = [_read(*file, path, url) for file in zip(FILES, MNIST_SHA256, strict=True)]
    return _dataset(arrays, tuple("0123456789"), val_fraction, split_seed, scale_inputs)


def fashion_mnist(
    path: str | None = None,
    url: str = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    val_fraction: Fraction = 0.05,
    split_seed: int = 0,
    scale_inputs: bool = True,
) -> Dataset:
    """Load Fashion-MNIST (Xiao, Rasul and Vollgraf 2017): 70,000 images of clothes, in 10 classes.

    The images have the shape `[28, 28, 1]`. The test split is the published test set.

    Args:
        path: A folder with the four IDX files, gzipped or not. `None` downloads and caches them.
        url: The address to download the files from.
        val_fraction: The fraction of the training images to hold out for validation.
        split_seed: The random seed of the validation split.
        scale_inputs: Whether to standardise the pixels, which otherwise run from 0 to 255.
    """
    arrays = [_read(*file, path, url) for file in zip(FILES, FASHION_SHA256, strict=True)]
    return _dataset(arrays, _GARMENTS, val_fraction, split_seed, scale_inputs)


def _read(name: str, sha256: str, path: str | None, url: str) -> Array:
    """The array of one of the `FILES`, from the folder `path` or else from under `url`."""
    if path is None:
        content = fetch(f"{url.rstrip('/')}/{name}.gz", sha256)
    else:
        content = read_file(_find(Path(os.path.expanduser(path)), name))
    with under("path"):
        array, rank = parse_idx(content, name), 3 if "images" in name else 1
        if array.dtype != np.uint8 or array.ndim != rank:
            raise UserError(f"{name} is not an IDX file of bytes with {rank} axes. Fetch it again.")
    return array


def _find(folder: Path, name: str) -> Path:
    """The file in a folder, under any of the names that it is published with."""
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (folder / spelling).is_file():
            return folder / spelling
    raise UserError(
        f"'{folder}' is not a folder with {name} or {name}.gz in it. Leave data.path null to "
        "download the files.",
        "path",
    )


def _dataset(
    arrays: list[Array], classes: tuple[str, ...], val_fraction: float, split_seed: int, scale: bool
) -> Dataset:
    """Make a data set of the arrays of the four `FILES`.

    The published test set is the test split, and validation comes from the training set.
    """
    images, labels, test_images, test_labels = arrays
    if (
        len(images) != len(labels)
        or len(test_images) != len(test_labels)
        or images.shape[1:] != test_images.shape[1:]
        or max(labels.max(), test_labels.max()) >= len(classes)
    ):
        raise UserError(
            "the image and label files do not belong together. Fetch them again.", "path"
        )
    inputs = np.concatenate([images, test_images])[..., None]
    labels = np.concatenate([labels, test_labels], dtype=np.int64)
    splitting = Splitting(val_fraction=val_fraction, test_fraction=0, split_seed=split_seed)
    target = Target(Classification(classes), labels, splitting.rows(labels, test=len(test_labels)))
    preparation = ArrayPreparation.fit(inputs, target.rows.train, scale)
    return Examples(inputs, preparation, target).dataset()
