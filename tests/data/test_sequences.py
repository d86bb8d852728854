import numpy as np
import pytest

from toolkit import UserError, data
from toolkit.data.sequence_tasks import NextToken, Transcription, collapse, edit_distance


def test_a_reversal_predicts_only_its_answer():
    reverse = data.reverse([0, 1, 0, 3], 2000, 20, 20)
    sizes = []
    for inputs, targets in zip(reverse.train.inputs, reverse.train.targets, strict=True):
        size = inputs.tolist().index(10)
        tokens = [*inputs[:size], 10, *inputs[:size][::-1], 11]
        assert inputs[: 2 * size + 1].tolist() == tokens[:-1]
        assert targets.tolist() == [-100] * size + tokens[size + 1 :] + [-100] * (8 - 2 * size)
        sizes.append(size)
    assert np.bincount(sizes) / 2000 == pytest.approx([0, 0, 0.25, 0, 0.75], abs=0.04)


def test_held_out_prompts_are_unseen_even_when_there_are_few():
    reverse = data.reverse([0, 1], 500, 20, 20)
    train, val, test = (
        {row.tobytes() for row in split.inputs}
        for split in (reverse.train, reverse.val, reverse.test)
    )
    assert len(train | val | test) == len(train) + len(val) + len(test)
    with pytest.raises(UserError, match="too few prompts"):
        data.reverse([1], 5, 0, 500)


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


def test_lines_hold_real_digits_and_the_splits_share_none():
    lines, digits = (
        data.digit_lines(max_gap=0, examples=300, val_examples=0, test_examples=300),
        data.digits(scale_inputs=False),
    )
    assert set((lines.train.targets >= 0).sum(axis=1)) == {2, 3, 4, 5, 6}
    for ours, source in ((lines.train, digits.train), (lines.test, digits.test)):
        known = {
            image.astype("f").tobytes(): label
            for image, label in zip(source.inputs, source.targets, strict=True)
        }
        for line, labels in zip(ours.inputs, ours.targets, strict=True):
            for frames, label in zip(line.reshape(6, 8, 8), labels, strict=True):
                assert (
                    known[(16 * frames.T).tobytes()] == label - 1 if label > 0 else not frames.any()
                )


def test_greedy_decoding_and_the_character_error_rate():
    assert collapse(np.array([1, 1, 0, 1, 2, 2, 0])) == [1, 1, 2]
    assert edit_distance(list(b"kitten"), list(b"sitting")) == 3
    paths, targets = (
        np.array([[1, 0, 2], [0, 0, 0], [3, 3, 3]]),
        np.array([[1, 2], [1, 1], [2, -100]]),
    )
    assert Transcription("abc").score(paths, targets) == {"cer": 3 / 5, "exact_match": 1 / 3}


def test_an_answer_is_exact_only_as_a_whole():
    task, targets = NextToken("ab.", 3, end="."), np.array([[-100, 0, 2], [-100, 1, 2]])
    assert task.score(np.array([[1, 0, 2], [1, 0, 2]]), targets) == {
        "exact_match": 0.5,
        "accuracy": 0.75,
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    (tmp_path / "marked.txt").write_text("abé😀" * 20, encoding)
    assert data.text(str(tmp_path / "marked.txt"), context=4).task.vocabulary == "abé😀"
