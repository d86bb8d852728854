import numpy as np
import pytest

from tests.export.runtime import Function, exported
from tests.ops.table import ROWS
from toolkit import UserError, ops

REFUSED = {
    **dict.fromkeys(
        ["dropout", "huber", "bce", "cross_entropy", "cross_entropy-sum", "nll-probs", "ctc"],
        r"the op '\w+' has no ONNX form",
    ),
    "bce-probs": "Python branches on a tensor's values",
}


def as_model(function, inputs, fed):
    """The op's first `fed` inputs come from the first example, and the others are constants."""
    ends = np.cumsum([each.size for each in inputs[:fed]]).tolist()

    def call(x, _):
        parts = zip(ops.split(x[0], ends[:-1]), inputs, strict=False)
        return function(*(part.reshape(like.shape) for part, like in parts), *inputs[fed:])

    return Function(call), np.concatenate([each.ravel() for each in inputs[:fed]])[None]


@pytest.mark.parametrize("row", [r for r in ROWS if r.name not in REFUSED], ids=lambda r: r.name)
def test_an_op_agrees_with_fed_and_with_fixed_operands(row, tmp_path):
    inputs = row.inputs(1, np.float32)
    expected = np.asarray(row.call(*inputs))
    for fed in {1, len(inputs)}:
        model, flat = as_model(row.call, inputs, fed)
        found = exported(tmp_path, model, flat)(flat)["logits"]
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("row", [r for r in ROWS if r.name in REFUSED], ids=lambda r: r.name)
def test_an_op_without_a_form_is_refused_by_name(row, tmp_path):
    # Probabilities are checked for their range, which random inputs would leave.
    model, flat = as_model(lambda *xs: row.call(*map(ops.sigmoid, xs)), row.inputs(), 1)
    with pytest.raises(UserError, match=REFUSED[row.name]):
        exported(tmp_path, model, flat)
    assert not list(tmp_path.iterdir())
