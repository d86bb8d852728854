import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.allocations import peak_bytes
from toolkit import UserError, data
from toolkit.data.files import archives

CONTENT = b"a,price\n" + b"".join(b"%d.5,%d.25\n" % (k, k * k) for k in range(50))


def zipped(content, **others):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in {"folder/": b"", "folder/data.csv": content, **others}.items():
            archive.writestr(name, own)
    return file.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
    "a Mac's zip": lambda content: zipped(content, **{"__MACOSX/._data.csv": b"x", "README": b"x"}),
}


@pytest.mark.parametrize("kind", PACKERS)
def test_a_packed_table_or_text_is_the_plain_one(write, kind):
    plain, packed = str(write("plain", CONTENT)), str(write("packed", PACKERS[kind](CONTENT)))
    for load in (lambda x: data.table(x, "price", cache=False), lambda x: data.text(x, context=8)):
        assert load(packed).digest == load(plain).digest


@pytest.mark.parametrize("kind", ["bz2", "xz", "zstd"])
def test_a_packed_array_is_the_plain_one(write, kind):
    np.save("x.npy", np.arange(40.0).reshape(20, 2))
    np.save("y.npy", np.arange(20) % 2)
    write("packed", PACKERS[kind](Path("x.npy").read_bytes()))
    assert data.arrays("packed", "y.npy").digest == data.arrays("x.npy", "y.npy").digest


@pytest.mark.parametrize("kind", PACKERS)
def test_a_file_that_is_cut_short_is_refused(kind):
    with pytest.raises(UserError, match="t is damaged or cut short"):
        archives.unpacked(PACKERS[kind](CONTENT)[:-12], "t")


def test_an_archive_of_several_files_names_them():
    with pytest.raises(UserError, match=r"2 data files \(folder/data.csv, test.csv\)"):
        archives.unpacked(zipped(CONTENT, **{"test.csv": CONTENT}), "t")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gzip", "zstd", "zip"])
def test_a_file_of_many_blocks_is_whole_and_too_large_a_one_takes_no_memory(monkeypatch, kind):
    monkeypatch.setattr(archives, "_BLOCK", 1 << 16)
    packed = PACKERS[kind](content := CONTENT * 20_000)
    assert archives.unpacked(packed, "t") == content

    def refuse():
        with pytest.raises(UserError, match="unpacks to more than"):
            archives.unpacked(packed, "t")

    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", len(content) - 1)
    refuse()  # This imports.
    assert peak_bytes(refuse) < len(content) / 5
