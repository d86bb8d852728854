"""A data set from image files: a folder for each class, or a table of paths and targets."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from toolkit.backend import Array, Shape
from toolkit.data.dataset import Dataset, Examples
from toolkit.data.files.cache import cached
from toolkit.data.outliers import Screening, first_few, is_far
from toolkit.data.preparation import Preparation, Reading, Scaling
from toolkit.data.rules import is_first_version
from toolkit.data.splits import Splitting
from toolkit.data.statistics import moments
from toolkit.data.targets import Labels, TaskName, fit_target, merge_spellings
from toolkit.data.tasks import Regression
from toolkit.data.vision.decoding import ImageHeader, Resize, as_items, decode_all, read_header
from toolkit.data.vision.image_lists import ImageList, is_image_path, list_images
from toolkit.errors import UserError
from toolkit.settings import Count, spread

MAX_SIDE = 2048
_USUAL_SIDE = 64
_INSPECTED = 256
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")


@dataclass(frozen=True)
class ImagePreparation(Scaling):
    """The resizing and standardisation of images.

    They are `deep` if they keep more than 8 bits, and `named` if their targets are text.
    """

    kind = "images"
    options = ("inputs", "target")

    resize: Resize = "crop"
    path_column: str | None = None
    target_column: str | None = None
    deep: bool | None = None
    named: bool | None = None

    def read(self, source: Any, targets: bool = False, **options: Any) -> Reading:
        """Read a folder, a table, a file, or a list of paths, Pillow images or arrays of pixels."""
        if isinstance(source, str | os.PathLike) and not is_image_path(Path(source)):
            columns = options.get("inputs"), options.get("target", self.target_column)
            found = list_images(source, "path", *columns, targets, self.path_column)
            labels = found.targets("classification" if self.named else None)[0] if targets else None
            return self._reading(found.files, labels, found.columns, found.warnings)
        if targets and not (isinstance(source, tuple) and len(source) == 2):
            raise UserError("expected a folder of classes, a table, or the pair (images, targets).")
        source, values = (source[0], np.asarray(source[1])) if targets else (source, None)
        items = as_items(source)
        paths = [str(each) for each in items if isinstance(each, str | os.PathLike)]
        shown = {"path": paths} if len(paths) == len(items) else {}
        return self._reading(items, values, shown, ())

    def _reading(self, items: Any, targets: Any, shown: Any, warnings: Sequence[str]) -> Reading:
        pixels = decode_all(items, self.shape, self.resize, bool(self.deep))
        if self.deep and (far := is_far(pixels, self.low, self.high).any(axis=(1, 2, 3))).any():
            warnings = [
                *warnings,
                f"{far.sum():,} image(s), first number {far.argmax() + 1:,}, have levels far "
                f"outside the training data ({self.low:g} to {self.high:g}). Check their depth.",
            ]
        return Reading(pixels, targets, (lambda: [shown]) if shown else None, warnings=warnings)


@spread(Splitting)
def images(
    path: str,
    target: str | None = None,
    inputs: str | None = None,
    *,
    size: Count | Sequence[Count] | None = None,
    channels: Literal[1, 3] | None = None,
    resize: Resize = "crop",
    val_path: str | None = None,
    test_path: str | None = None,
    splitting: Splitting,
    split_by: str | None = None,
    sample_weight: str | None = None,
    task: TaskName | None = None,
    case_sensitive: bool = False,
    scale_inputs: bool = True,
    scale_target: bool = True,
    cache: bool = True,
    fitted: Preparation | None = None,
) -> Dataset:
    """Load image files, which are decoded and resized once, to `[height, width, channels]`.

    Args:
        path: A folder with a subfolder for each class, or a folder of such folders called `train`,
            `val` and `test`, or a table with a column of image paths relative to that table.
        target: The table's column of labels or numbers. `None` takes its only other column.
        inputs: The table's column of image paths. `None` detects it.
        size: The side in pixels, or `[height, width]`. `None` keeps the images' size if they all
            have the same and it is at most 64, and is otherwise 64.
        channels: 1 for greyscale, or 3 for RGB. `None` is 1 if the images are greyscale.
        resize: How to fit another aspect ratio: `"crop"` keeps the centre, `"pad"` adds black, and
            `"stretch"` distorts.
        val_path: A folder or a table with the validation split, in place of `val_fraction`.
        test_path: A folder or a table with the test split, in place of `test_fraction`.
        splitting: The fields of `Splitting`.
        split_by: The table's column of groups for `split="group"`, or of times for `split="time"`.
        sample_weight: The table's column of weights. Training images are sampled in proportion to
            them.
        task: `"classification"` or `"regression"`. `None` chooses classification for folders, for
            text, and for integers with at most 20 distinct values that repeat.
        case_sensitive: Whether a table's labels that differ only in case are distinct.
        scale_inputs: Whether to standardise each channel.
        scale_target: Whether to standardise a regression target.
        cache: Whether to keep the decoded images in the disk cache, and to load them from there.
        fitted: The preprocessing of an earlier run, whose image size is then used. The toolkit
            passes it when it resumes or fine-tunes a run.
    """
    settings = dict(locals())
    places = {"train": path} | _own_splits(Path(os.path.expanduser(path)))
    places |= {name: x for name, x in (("val", val_path), ("test", test_path)) if x}
    parts = {
        name: list_images(place, "path" if name == "train" else f"{name}_path", inputs, target)
        for name, place in places.items()
    }
    whole = ImageList.joined([parts[name] for name in ("train", "val", "test") if name in parts])
    settings["listing"] = whole.columns

    def prepare() -> Examples:
        val, test = (len(parts[name].files) if name in parts else 0 for name in ("val", "test"))
        by = None if split_by is None else parts["train"].order_by(split_by, splitting.split)
        weights = None
        if sample_weight is not None:
            weights = parts["train"].numbers(sample_weight, "sample_weight")
        names, (values, kind) = [whole.target_name], whole.targets(task)
        respelled: tuple[str, ...] = ()
        if whole.target_column and isinstance(values, Labels) and not case_sensitive:
            values, respelled = merge_spellings(values)
        encoded = fit_target(values, names, task, scale_target, splitting, by, val, test, kind)
        headers = [read_header(file) for file in whole.files[:: -(-len(whole.files) // _INSPECTED)]]
        if isinstance(fitted, ImagePreparation):
            shape, method, deep = fitted.shape, fitted.resize, bool(fitted.deep)
        else:
            shape, method = _shape(headers, size, channels), resize
            deep = (
                2 * sum(x.mode.startswith("I") for x in headers) > len(headers)
                and not is_first_version()
            )
        pixels = decode_all(whole.files, shape, method, deep)
        named = bool(whole.target_column) and isinstance(values, Labels) and not is_first_version()
        own = {"path_column": whole.path_column, "target_column": whole.target_column}
        preparation = replace(
            ImagePreparation.of(shape, moments(pixels, encoded.rows.train), scale_inputs, **own),
            resize=method,
            deep=deep or None,
            named=named or None,
        )
        preparation = preparation if deep else replace(preparation, low=0.0, high=255.0)
        colours = ("grey" if shape[2] == 1 else "RGB") + ", with all their levels" * deep
        note = f"images as {shape[0]}×{shape[1]} {colours}; see data.size and data.resize"
        warnings = [*whole.warnings, *_lost_depth(headers, pixels)]
        if isinstance(encoded.task, Regression):
            column = Screening(f"'{names[0]}'", values, path, lambda row: whole.files[row].name)
            warnings += first_few([column.for_training()])
        examples = Examples(pixels, preparation, encoded, weights, (note, *respelled))
        return replace(examples, warnings=(*warnings, *examples.overlap()))

    return cached(whole.files, settings, prepare) if cache else prepare().dataset()


def _own_splits(folder: Path) -> dict[str, Any]:
    """The subfolder of each split, if all subfolders are named after splits and one is `train`."""
    spellings = {"train": "train", "training": "train", "test": "test", "testing": "test"}
    spellings |= dict.fromkeys(["val", "valid", "validation"], "val")
    children = [x for x in folder.glob("[!._]*") if x.is_dir()] if os.path.isdir(folder) else []
    found = {spellings.get(child.name.lower(), ""): child for child in children}
    return found if "train" in found and "" not in found else {}


def _shape(
    headers: Sequence[ImageHeader], size: int | Sequence[int] | None, channels: int | None
) -> Shape:
    """Choose the height, width and channels, from the settings or else a sample of the files."""
    if size is None:
        sizes = {header.size for header in headers}
        size = min(sizes) if len(sizes) == 1 and max(min(sizes)) <= _USUAL_SIDE else _USUAL_SIDE
    sides = (size, size) if isinstance(size, int) else tuple(size)
    if len(sides) != 2 or max(sides) > MAX_SIDE:
        raise UserError(
            f"expected a side or [height,width], of up to {MAX_SIDE}, got {size}.", "size"
        )
    return *sides, channels or (1 if all(header.mode in _GREY_MODES for header in headers) else 3)


def _lost_depth(headers: Sequence[ImageHeader], pixels: Array) -> list[str]:
    """A warning if images of 16 bits have been read at 8, and that leaves them little contrast."""
    if pixels.itemsize > 1 or not any(header.is_deep for header in headers) or np.ptp(pixels) >= 64:
        return []
    return [
        f"these images have 16 bits, but colour images are read at 8, which leaves them only "
        f"{int(np.ptp(pixels)) + 1} level(s). Save them as grey images, or use data=arrays."
    ]
