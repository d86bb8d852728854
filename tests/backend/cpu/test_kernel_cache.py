import pytest

from toolkit.backend import random
from toolkit.backend.cpu import kernel_cache


def zero_a_block(content):
    return content[:64] + bytes(512) + content[576:]


def flip_a_bit(content):
    return content[:100] + bytes([content[100] ^ 1]) + content[101:]


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [lambda _: b"", flip_a_bit, zero_a_block, lambda x: x[: len(x) // 2]]
)
def test_a_damaged_entry_is_compiled_again_and_mended(run_kernel, cache, damage):
    run_kernel()
    files = list(cache.rglob("*.o"))
    assert files
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
    assert run_kernel().stdout.split() == ["42", "2.5", "compiled"]
    assert run_kernel().stdout.split() == ["42", "2.5", "loaded"]


@pytest.mark.slow
def test_the_code_of_another_kernel_is_not_loaded(run_kernel, cache):
    run_kernel()
    first, *others = sorted(cache.rglob("*.o"))
    for other in others:
        other.write_bytes(first.read_bytes())
    assert run_kernel().stdout.split() == ["42", "2.5", "compiled"]


@pytest.mark.slow
def test_kernels_run_though_the_cache_cannot_be_made(run_kernel, cache):
    cache.touch()
    assert run_kernel().stdout.split() == ["42", "2.5", "compiled"]


@pytest.mark.slow
def test_a_full_cache_disk_is_named_once_and_the_kernel_runs(run_kernel, cache):
    done = run_kernel(most_bytes=500)
    assert done.stdout.split() == ["42", "2.5", "compiled"]
    assert done.stderr.count(f"cannot write to the cache {cache}: File too large") == 1
    assert "TOOLKIT_CACHE_DIR" in done.stderr


def test_the_kernel_folder_follows_the_mixer_that_dropout_compiles_in(tmp_path, monkeypatch):
    before = kernel_cache.kernel_folder.__wrapped__()
    (tmp_path / "random.py").write_text("another mixer")
    monkeypatch.setattr(random, "__file__", str(tmp_path / "random.py"))
    assert kernel_cache.kernel_folder.__wrapped__() != before
