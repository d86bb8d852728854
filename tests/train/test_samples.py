import pytest

from toolkit import UserError, nn
from toolkit.data.sequence_tasks import NextToken
from toolkit.train.samples import continuation


def test_a_question_is_never_cut_to_fit_the_context():
    model = nn.Transformer(4, 8, 1, 2).init()
    questions, text = NextToken("01>.", 5, ">", "."), NextToken("01>.", 5)
    with pytest.raises(UserError, match="at most 3"):
        continuation(model, questions, "010>", 3)
    assert list(continuation(model, questions, "01>", 3))
    assert len(list(continuation(model, text, "01010>", 3))) == 3
