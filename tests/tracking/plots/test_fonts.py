import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from toolkit.storage import RunFolder
from toolkit.tracking.plots.drawing import draw_plots


def font_of(characters, path):
    """Write a font in which each of the characters is a triangle."""
    pen, names = TTGlyphPen(None), [".notdef", "triangle"]
    pen.moveTo((0, 0)), pen.lineTo((500, 900)), pen.lineTo((900, 0)), pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder(names)
    font.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    font.setupGlyf(dict.fromkeys(names, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": f"Triangles {len(characters)}", "styleName": "Regular"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.mark.parametrize(
    ("installed", "drawn"), [("猫犬", ["é", "猫", "犬"]), ("猫", ["é", "猫", "#2"])]
)
def test_no_label_is_drawn_as_boxes(tmp_path, monkeypatch, installed, drawn):
    (tmp_path / "broken.ttf").write_text("no font")
    fonts = [str(tmp_path / "broken.ttf"), font_of(installed, tmp_path / "own.ttf")]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    figures, save = [], Figure.savefig

    def saving(figure, *args, **kwargs):
        figures.append(figure)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Glyph")
            save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", saving)
    confusion = {"classes": ["é", "猫", "犬"], "counts": [[1, 0, 0], [0, 1, 0], [0, 0, 1]]}
    (folder := RunFolder(tmp_path)).write_evaluation({"split": "test", "confusion": confusion})
    assert list(draw_plots(folder)) == ["confusion.png"]
    assert [each.get_text() for each in figures[0].axes[0].get_yticklabels()] == drawn
    assert bool(figures[0].get_supxlabel()) == ("#2" in drawn)
