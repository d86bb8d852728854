"""A program written against a release keeps working: the interface may only grow."""

import pytest

from tests.released import interface


def test_every_promise_is_kept():
    assert sorted(interface.promised() - interface.current()) == []


def test_every_addition_is_on_record():
    assert sorted(interface.current() - interface.promised()) == [], "run: make interface"


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda x, rate=1, more=0, *, flag=False, other=0: 0, False),
        (lambda x, more=0, rate=1, *, flag=False: 0, True),
        (lambda x, rate=2, *, flag=False: 0, True),
        (lambda x, lr=1, *, flag=False: 0, True),
        (lambda x, *, rate=1, flag=False: 0, True),
        (lambda x, rate=1, *, flag=False, needed: 0, True),
        (lambda x, rate=1: 0, True),
    ],
)
def test_only_an_optional_argument_at_the_end_counts_as_an_addition(later, breaks):
    first, second = (
        set(interface.signature_lines("f", each))
        for each in (lambda x, rate=1, *, flag=False: 0, later)
    )
    assert bool(first - second) == breaks
