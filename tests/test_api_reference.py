"""The API reference is current, and explains every public name and argument."""

import inspect
import re
from importlib import import_module

import pytest

from docs.api import generate
from tests.released.interface import GIVEN, MODULES

PACKAGES = [import_module(f"toolkit{each}") for each in MODULES]


def test_the_pages_are_what_the_docstrings_give():
    stored = {file: file.read_text(encoding="utf-8") for file in generate.FOLDER.glob("*.md")}
    assert stored == generate.pages(), "run: make api"


def test_the_index_links_every_page():
    index = generate.FOLDER.with_suffix(".md").read_text()
    assert set(re.findall(r"\]\(api/(.*?)\)", index)) == {file.name for file in generate.pages()}


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_every_docstring_names_every_argument(package):
    missing = []
    for name in sorted(set(package.__all__) - set(GIVEN)):
        value = getattr(package, name)
        if inspect.isfunction(value) or inspect.isclass(value):
            text = generate.markdown(value.__doc__)
            assert text, f"{name} has no docstring"
            explained = re.findall(r"\w+", text)
            missing += [
                f"{name}({x})" for x in inspect.signature(value).parameters if x not in explained
            ]
    assert missing == []


def test_sections_become_lists():
    docstring = """Add.

    Args:
        a, b: The terms,
            in any order.

    Returns:
        The sum.

    Raises:
        UserError: If one is text.
    """
    assert generate.markdown(docstring).split("\n\n") == [
        "Add.",
        "- `a, b`: The terms, in any order.",
        "**Returns:** The sum.",
        "**Raises:**",
        "- `UserError`: If one is text.",
    ]
