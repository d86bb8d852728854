import numpy as np
import pytest

from toolkit import UserError, data


@pytest.mark.parametrize("stride", [None, 1, 3])
def test_text_is_split_by_position_and_each_held_out_character_is_predicted_once(write, stride):
    content = "".join(chr(0x3B1 + k * k % 23) for k in range(99)) + "\n"
    file = write("t.txt", content.replace("\n", "\r\n").encode("utf-16"))
    text = data.text(str(file), context=7, stride=stride, val_fraction=0.2, test_fraction=0.1)

    def predicted(split):
        return text.task.decode(split.targets[split.targets >= 0])

    assert (predicted(text.val), predicted(text.test)) == (content[70:90], content[90:])
    assert text.task.decode(text.train.inputs[1]) == content[stride or 7 :][:7]
    assert predicted(text.train[:1]) == content[1:8]
    assert content[:70].endswith(predicted(text.train[-1:]))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "too few"), (b"a" * 999, "one character"), (b"ab\xff" * 99, "byte 2 of")],
)
def test_unusable_text_is_refused(write, content, message):
    with pytest.raises(UserError, match=message):
        data.text(str(write("t.txt", content)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    (tmp_path / "marked.txt").write_text("abé😀" * 20, encoding)
    assert data.text(str(tmp_path / "marked.txt"), context=4).task.vocabulary == "abé😀"


@pytest.mark.parametrize("stride", [None, 3])
def test_a_large_text_is_read_in_pieces_and_gives_the_same_windows(write, monkeypatch, stride):
    content = "".join(f"line {k}: {chr(0x4E00 + k)}\r\r\n" for k in range(300))
    file = str(write("t.txt", content))
    whole = data.text(file, context=8, stride=stride)
    assert whole.task.decode(whole.train.targets[0]) == content[1:9]
    monkeypatch.setattr("toolkit.data.texts.characters._PIECE", 5)
    monkeypatch.setattr("toolkit.data.texts.characters.EXPANDED_BYTES", 0)
    large = data.text(file, context=8, stride=stride)
    assert not isinstance(large.train.targets, np.ndarray)
    assert (large.digest, large.class_counts) == (whole.digest, whole.class_counts)
    assert large.task.vocabulary == "".join(sorted(set(content)))


@pytest.mark.slow
def test_a_large_text_trains_to_the_same_weights(write, monkeypatch, train):
    write("t.txt", "".join(f"line {k}\n" for k in range(200)))
    lines = (
        "data=text",
        "data.path=t.txt",
        "data.context=8",
        "trainer.steps=3",
        "backend.fused=false",
    )
    whole = train(*lines)
    monkeypatch.setattr("toolkit.data.texts.characters.EXPANDED_BYTES", 0)
    large = train(*lines)
    assert (large.weights_sha256, large.metrics) == (whole.weights_sha256, whole.metrics)
