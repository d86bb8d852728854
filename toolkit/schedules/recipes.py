"""Remembering how a schedule was made, so that it can be written out as a formula."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
S = TypeVar("S")


class Recipe(NamedTuple):
    """The name of the function that made a schedule, and all its arguments."""

    name: str
    arguments: dict[str, Any]


def described(make: Callable[P, S]) -> Callable[P, S]:
    """Let the schedules of a function have a `Recipe`."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def call(*args: P.args, **kwargs: P.kwargs) -> S:
        schedule, bound = make(*args, **kwargs), signature.bind(*args, **kwargs)
        bound.apply_defaults()
        vars(schedule)["recipe"] = Recipe(make.__name__, bound.arguments)
        return schedule

    return call


def recipe_of(schedule: object) -> Recipe | None:
    """How a schedule was made. One that follows a metric, or is the user's own, has none."""
    found = getattr(schedule, "recipe", None)
    return found if isinstance(found, Recipe) else None
