import inspect
import re
import typing

import pytest

from toolkit import UserError, data
from toolkit.settings.checks import conform


@pytest.mark.parametrize(
    ("name", "value"), [("List", [1]), ("Tuple", [1]), ("Sequence", [1]), ("Dict", {"a": 1})]
)
def test_a_container_that_names_no_item_type_takes_any_items(name, value):
    annotation = getattr(typing, name)
    assert conform(value, annotation, "sizes") == value
    with pytest.raises(UserError, match=r"sizes: expected a .* any value, got 3"):
        conform(3, annotation, "sizes")


@pytest.mark.parametrize("loader", [data.digits, data.table])
def test_the_docstring_lists_the_arguments_that_were_spread(loader):
    documented = re.findall(r"^    (\w+): ", inspect.getdoc(loader), re.MULTILINE)
    assert documented == list(inspect.signature(loader).parameters)


def test_a_choice_of_numbers_gives_the_listed_one_and_refuses_a_truth():
    assert type(conform(3.0, typing.Literal[1, 3], "channels")) is int
    with pytest.raises(UserError, match="expected one of 1, 3, got true"):
        conform(True, typing.Literal[1, 3], "channels")
