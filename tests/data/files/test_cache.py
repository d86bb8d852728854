import pytest
from PIL import Image

from tests.data.vision.pets import NAMES, PIXELS
from toolkit import data
from toolkit.data.files import cache
from toolkit.data.vision import images

pytestmark = pytest.mark.usefixtures("pets")


def test_the_cache_goes_by_content_and_survives_damage(here, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: here / "cache")
    decoded, decode = [], images.decode_all
    monkeypatch.setattr(images, "decode_all", lambda *args: decoded.append(1) or decode(*args))
    first, second = data.images("pets"), data.images("pets")
    assert len(decoded) == 1
    assert (second.digest, second.preparation, second.notes) == (
        first.digest,
        first.preparation,
        first.notes,
    )
    [file] = here.glob("cache/data/*/inputs.npy")
    file.write_bytes(file.read_bytes()[:-1] + b"\0")
    assert (data.images("pets").digest, len(decoded)) == (first.digest, 2)
    monkeypatch.setattr(cache, "MAX_BYTES", 7000)
    Image.fromarray(PIXELS[1]).save(NAMES[0])
    assert data.images("pets").digest != first.digest
    assert [each.parent != file.parent for each in here.glob("cache/data/*/inputs.npy")] == [True]


def test_every_piece_of_a_large_file_counts_and_an_entry_is_private(write, here, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: here / "cache")
    monkeypatch.setattr(cache, "_PIECE_BYTES", 16)
    rows = "x,y\n" + "".join(f"{k % 7},{k}.5\n" for k in range(40))
    digests = {data.table(str(write("t.csv", f"{rows}1,{k}")), "y").digest for k in (1, 2, 1)}
    assert len(digests) == 2
    assert [each.stat().st_mode & 0o777 for each in here.glob("cache/data/*")] == [0o700] * 2
