"""Decoding and resizing images with Pillow, which is imported only when one is read."""

import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from toolkit.backend import Array, Shape
from toolkit.backend.threads import usable_cores
from toolkit.errors import UserError
from toolkit.system.memory import require_room

Resize: TypeAlias = Literal["crop", "pad", "stretch"]

MAX_PIXELS = 80_000_000
# Pillow knows more, among them PostScript, which it would hand to another program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# This many levels of 16 bits make one of 8.
_FINER = 257


class ImageHeader(NamedTuple):
    """An image's height and width, its Pillow mode, and whether its file has 16 bits a channel."""

    size: tuple[int, int]
    mode: str
    is_deep: bool


def read_header(file: Path) -> ImageHeader:
    """What an image file's header says."""
    with _opened(file) as image:
        return ImageHeader((image.height, image.width), image.mode, ";16" in str(image.tile))


def _opened(file: Any) -> Any:
    """Open an image without decoding it. Unknown formats and too many pixels are refused."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            image.close()
            raise Image.DecompressionBombError
    except Image.DecompressionBombError as error:
        raise UserError(f"{file} has more than {MAX_PIXELS:,} pixels. Make it smaller.") from error
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or f"it is none of {', '.join(_FORMATS)}"
        raise UserError(
            f"{file} cannot be read as an image: {reason}. Replace or remove it."
        ) from error
    return image


def decode_all(items: Sequence[Any], shape: Shape, resize: Resize, deep: bool) -> Array:
    """Decode images on several threads, to [N, height, width, channels].

    The pixels are bytes, or for `deep` images their levels of 16 bits or more, as float32.
    """
    what = f"{len(items):,} images of {shape[0]}×{shape[1]}"
    dtype = np.dtype(np.float32 if deep else np.uint8)
    size = len(items) * float(np.prod(shape)) * dtype.itemsize
    require_room(size, what, "Lower data.size, or use fewer.")
    pixels = np.empty((len(items), *shape), dtype)

    def decode(place: int) -> None:
        pixels[place] = _decoded(items[place], shape, resize, deep)

    pool = ThreadPoolExecutor(usable_cores())
    try:
        list(pool.map(decode, range(len(items))))
    finally:
        pool.shutdown(cancel_futures=True)
    return pixels


def _decoded(item: Any, shape: Shape, resize: Resize, deep: bool) -> Array:
    """Decode one path, Pillow image or array of pixels to pixels of `shape`."""
    from PIL import Image

    if isinstance(item, Image.Image):
        return _converted(item, shape, resize, deep)
    if not isinstance(item, str | os.PathLike):
        return _converted(Image.fromarray(_as_levels(item, deep)), shape, resize, deep)
    with _opened(item) as image:
        try:
            # A JPEG decodes several times as fast to a fraction of its size.
            image.draft(None, (4 * max(shape[:2]),) * 2)
            return _converted(image, shape, resize, deep)
        except (OSError, ValueError, SyntaxError) as error:
            raise UserError(
                f"{item} is damaged or cut short: {error}. Replace or remove it."
            ) from error


def _converted(image: Any, shape: Shape, resize: Resize, deep: bool) -> Array:
    """Convert a Pillow image to pixels of `shape`.

    It is turned upright by its EXIF tag, brought to the model's depth, and put on white where it
    is transparent.
    """
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("its pixels are floats, which have no fixed range; use data=arrays")
    has_levels = image.mode.startswith("I")
    if has_levels and deep:
        image = Image.fromarray(np.asarray(image, np.float32))
    else:
        if has_levels:
            levels = np.clip(np.asarray(image), 0, 65535) / _FINER
            image = Image.fromarray(levels.round().astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if shape[2] == 1 else "RGB")
    if image.size != (size := (shape[1], shape[0])):
        ways: Any = {"crop": ImageOps.fit, "pad": ImageOps.pad, "stretch": Image.Image.resize}
        image = ways[resize](image, size, Image.Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(*shape[:2], -1)
    return pixels * np.float32(_FINER) if deep and not has_levels else pixels


def as_items(source: Any) -> list[Any]:
    """A list of images, from one image or from several."""
    shape = list(source.shape) if isinstance(source, np.ndarray) else []
    is_one = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if is_one or isinstance(source, str) or not isinstance(source, Iterable):
        return [source]
    if not (items := list(source)):
        raise UserError("there are no images to predict for.")
    return items


def _as_levels(pixels: Any, deep: bool) -> Array:
    """Check that an array is an image of whole numbers, and give it in a type that Pillow takes.

    They are bytes, except that a grey array for a `deep` model has its levels, if it is not bytes.
    """
    array = np.asarray(pixels)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    is_shaped = array.size and array.ndim > 1 and array.shape[2:] in ((), (3,), (4,))
    is_image = is_shaped and array.dtype.kind in "fiu"
    has_levels = deep and is_image and array.ndim == 2 and array.dtype != np.uint8
    if has_levels and (array == array.round()).all():
        return array.astype(np.int32)
    if not is_image or not ((array >= 0) & (array <= 255) & (array == array.round())).all():
        raise UserError(
            "expected an image as whole numbers from 0 to 255, [height, width] or [height, width, "
            f"channels], got {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.uint8)
