import pytest
from markdown_it import MarkdownIt

from toolkit.tracking.naming import as_markdown


@pytest.mark.parametrize(
    "text",
    ["# a", "- a", "1. a", "*a* _b_ `c` a_b", "[a](b) ![c](d) <b>e</b> &amp;", "---", "\\# > a"],
)
def test_a_description_is_rendered_as_the_text_that_it_is(text):
    [_, inline, _] = MarkdownIt().parse(as_markdown(text))
    assert [(each.type, each.content) for each in inline.children] == [("text", text)]


def test_plain_sentences_are_stored_as_they_are():
    text = "Ann's second try (weight_decay=0.1): a wide-and-deep net, 5% better?"
    assert as_markdown(f"{text}\n  Yes.") == f"{text}\n\nYes."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tracking.tags.mlflow.user=ann", "tracking.tags.mlflow.user: this prefix is reserved"),
        ("tracking.tags.a@b=1", "tracking.tags.a@b: expected a name of letters"),
        (f"tracking.tags.a={'x' * 5001}", "tracking.tags.a: expected at most 5,000"),
        ("tracking.tags=[a]", "tracking.tags: expected"),
        (f"tracking.description={'x' * 2001}", "tracking.description: expected at most 2,000"),
        ("tracking.register=team/churn", "tracking.register: expected a model's name"),
    ],
    ids=lambda text: text[:24],
)
def test_what_mlflow_would_refuse_is_refused_before_training(refusal, line, message):
    assert refusal(line).startswith(message)


def test_tags_of_any_type_become_text(resolve):
    spec = resolve("tracking.tags={a: 1, b: {c: true}, d: null}", "tracking.tags.e=1.10").spec
    assert spec.tracking.flat_tags == {"a": "1", "b.c": "true", "e": "1.10"}
