"""Finding installed fonts for labels in scripts that Matplotlib's own font lacks."""

from collections.abc import Iterable
from contextlib import suppress

from matplotlib import font_manager

_OWN = "DejaVu Sans"


def fonts_for(labels: Iterable[str]) -> tuple[list[str], set[str]]:
    """The font families to draw the labels with, and the characters that none of them has."""
    families = [_OWN]
    lacking = set("".join(labels)) - _characters(font_manager.findfont(_OWN)) - {"\n"}
    # The system is asked, since Matplotlib's list lacks what was installed after its first use.
    for file in sorted(font_manager.findSystemFonts(), key=_plain_first) if lacking else ():
        with suppress(OSError, RuntimeError, ValueError):  # Such as a font of colour pictures.
            family = font_manager.get_font(file).family_name
            is_boxes = "lastresort" in family.lower().replace(" ", "")
            if not is_boxes and (found := lacking & _characters(file)):
                font_manager.fontManager.addfont(file)
                families.append(family)
                lacking -= found
        if not lacking:
            break
    return families, lacking


def _characters(file: str) -> set[str]:
    return set(map(chr, font_manager.get_font(file).get_charmap()))


def _plain_first(file: str) -> tuple[bool, bool, str]:
    return "Sans" not in file, "Regular" not in file, file
