import json

import pytest

from tests.runner.stopped import run_until
from toolkit import UserError
from toolkit.storage.formats import read_json, write_json

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "data.json",
        "result.json",
        "config.yaml",
        "metrics.jsonl",
        "losses.bin",
        "checkpoints/best.safetensors",
    ],
)
def test_a_newer_format_is_refused(says, name):
    file = run_until(None).path / name
    content = file.read_bytes()
    for old in (b'format": 1', b"format: 1", b'format\\": 1', b"toolkit \1"):
        if old in content[:4000] and (old != b"format: 1" or name.endswith("yaml")):
            file.write_bytes(content.replace(old, old[:-1] + bytes([old[-1] + 1]), 1))
    output = says(2, "eval" if "best" in name else "replay", "run")
    assert f"{name} has format 2, and this version reads up to 1. Upgrade" in output


def test_a_record_that_was_changed_fails_its_checksum(here):
    write_json(file := here / "a.json", {"steps": 40})
    file.write_text(json.dumps(json.loads(file.read_text())))
    assert read_json(file) == {"steps": 40}
    file.write_text(file.read_text().replace('"steps": 40', '"steps": 41'))
    with pytest.raises(UserError, match="checksum does not match"):
        read_json(file)
