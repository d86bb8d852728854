import pytest

from tests.build.sections.chains import (
    NAMES,
    SGD,
    assert_close,
    first_step,
)
from tests.runner.small import (
    refused,
)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("output", NAMES[4:]),
        ("*.bias", NAMES[1::2]),
        ("kind:vector", NAMES[1::2]),
        ("kind:output", ["output.weight"]),
        ("not:hidden", NAMES[4:]),
        ("[hidden.1,output,not:kind:vector]", ["hidden.1.weight", "output.weight"]),
        ("[kind:embedding,hidden.0.bias]", ["hidden.0.bias"]),
        ("null", NAMES),
    ],
)
def test_a_mask_chooses_what_a_stage_touches(pattern, expected):
    line = f"{SGD} optimizer.chain=[scale,lr] optimizer.scale=3 optimizer.masks.scale={pattern}"
    _, grads, change = first_step(line)
    assert_close(change, {name: -grads[name] * (3 if name in expected else 1) for name in NAMES})


@pytest.mark.parametrize(
    "key", ["masks.weight_decay", "masks.clip_norm", "freeze", "groups.head.match"]
)
def test_a_pattern_that_matches_nothing_lists_the_names(key):
    expected = f"optimizer.{key}: 'head' matches no parameter. They are: {', '.join(NAMES)}."
    assert refused(f"optimizer.{key}=[output,head]") == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["embedding", "output"])
def test_the_transformers_tied_table_is_of_both_kinds(resolve, kind):
    found = resolve("data=reverse", "model.layers=1", f"optimizer.freeze=kind:{kind}")
    assert found.chain.frozen == ["embedding"]
