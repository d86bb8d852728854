"""Checking values against the types and ranges in a signature.

Python callers get the range checks through `checked`. Config values go through `conform`, which
checks the type as well.
"""

import contextlib
import functools
import inspect
import json
import numbers
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_args, get_origin

from toolkit.errors import NotWholeNumberError, UserError, nearest
from toolkit.settings.ranges import Range

P = ParamSpec("P")
R = TypeVar("R")


_UNIONS = (typing.Union, types.UnionType)
_LISTS = (list, tuple, Sequence)
_MAPPINGS = (dict, Mapping)
_NUMBER = re.compile(r"[-+]?(\d{1,99}(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII)
_WORDING = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    type(None): "null",
}


class _MismatchError(Exception):
    """A value that does not fit one alternative of an annotation."""


def annotations(target: Callable[..., Any]) -> dict[str, Any]:
    """The annotation of each argument, or none if they name things that cannot be found."""
    try:
        signature = inspect.signature(target, eval_str=True)
    except (NameError, AttributeError, TypeError):
        return {}
    return {name: parameter.annotation for name, parameter in signature.parameters.items()}


def conform(value: Any, annotation: Any, key: str) -> Any:
    """A config value as the annotated type: 1e5 becomes an int and 1 a float. Others are refused.

    An annotation that YAML cannot express, such as a class of the user's, accepts anything.
    Text is read as a number or a boolean where it would be refused as text, since that is all
    that an environment variable can hold.
    """
    try:
        return _convert(value, annotation)
    except _MismatchError:
        with contextlib.suppress(_MismatchError):
            return _convert(_decoded(value), annotation)
        raise _refusal(value, annotation, key) from None


def range_checker(function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], None]:
    """A check of arguments by name against their annotations. Schedules and arrays pass."""
    annotated = annotations(function)
    ranges, words = {}, {}
    for name, annotation in annotated.items():
        options = list(_alternatives(annotation))
        if found := [each for option in options if (each := _range(option))]:
            ranges[name] = found[0]
        if str not in options and _words(annotation):
            words[name] = _words(annotation)

    def check(arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            if name in words and isinstance(value, str) and value not in words[name]:
                raise _refusal(value, annotated[name], name)
            if name in ranges and isinstance(value, numbers.Real) and not ranges[name].holds(value):
                raise UserError(f"expected {ranges[name].wording}, got {value}.", name)
            if name in ranges and isinstance(value, str | None):
                try:
                    _convert(value, annotated[name])
                except _MismatchError:
                    raise _refusal(value, annotated[name], name) from None

    return check


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check the ranges in a function's annotations at every call."""
    names, check = list(inspect.signature(function).parameters), range_checker(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        check(dict(zip(names, args, strict=False)) | kwargs)
        return function(*args, **kwargs)

    return call


def spread(group: type) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Offer a dataclass's fields as keyword arguments, in place of the argument of that class.

    Components then share settings without each listing them. Ranges are checked as by `checked`.
    In the docstring, the entries of the dataclass's `Args:` replace that argument's one line.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        signature, fields = inspect.signature(function), inspect.signature(group).parameters
        own = list(signature.parameters.values())
        [place] = [k for k, each in enumerate(own) if each.annotation is group]
        name = own[place].name
        own[place : place + 1] = [each.replace(kind=each.KEYWORD_ONLY) for each in fields.values()]

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> R:
            shared = group(**{field: kwargs.pop(field) for field in fields if field in kwargs})
            return function(*args, **kwargs, **{name: shared})

        entries, text = (inspect.getdoc(group) or "").partition("Args:\n")[2], inspect.getdoc(call)
        call.__doc__ = re.sub(rf"(?m)^ +{name}: .*$", lambda _: entries, text or "")
        vars(call)["__signature__"] = signature.replace(parameters=own)
        return checked(call)

    return decorate


def _convert(value: Any, annotation: Any) -> Any:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        value = _convert(value, args[0])
        return _require(value, (found := _range(annotation)) is None or found.holds(value))
    if origin in _UNIONS:
        for option in args:
            try:
                return _convert(value, option)
            except _MismatchError:
                continue
        raise _MismatchError
    if origin is Literal:
        # To Python, 3.0 equals 3 and true equals 1, but neither will do as a size.
        same = [each for each in args if each == value and _is_bool(each) == _is_bool(value)]
        return _require(same, bool(same))[0]
    if origin in _LISTS:
        item = _item_type(annotation)
        return [_convert(each, item) for each in _require(value, isinstance(value, list | tuple))]
    if origin in _MAPPINGS:
        items = _require(value, isinstance(value, dict)).items()
        return {str(name): _convert(each, _item_type(annotation)) for name, each in items}
    if origin is Callable:
        return _require(value, callable(value))
    return _convert_scalar(value, annotation)


def _decoded(value: Any) -> Any:
    """A value with each text that spells a number or a boolean replaced by that."""
    if isinstance(value, dict):
        return {name: _decoded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_decoded, value))
    if not isinstance(value, str):
        return value
    if _NUMBER.fullmatch(text := value.strip().lower()):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return {"true": True, "false": False}.get(text, value)


def _item_type(annotation: Any) -> Any:
    """The type of a list's items or of a mapping's values. `typing.List` alone names none."""
    origin, args = get_origin(annotation), get_args(annotation)
    if not args or (origin is tuple and args[-1] is not ...):
        return Any
    return args[-1] if origin in _MAPPINGS else args[0]


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool)


def _convert_scalar(value: Any, annotation: Any) -> Any:
    is_number = isinstance(value, int | float) and not _is_bool(value)
    if annotation is int:
        return int(_require(value, is_number and value % 1 == 0))
    if annotation is float:
        return float(_require(value, is_number))
    if annotation is str and is_number:
        return str(value)
    if annotation in (bool, str, type(None)):
        return _require(value, isinstance(value, annotation))
    return value


def _require(value: Any, condition: bool) -> Any:
    if not condition:
        raise _MismatchError
    return value


def _refusal(value: Any, annotation: Any, key: str) -> UserError:
    match = nearest(value, _words(annotation)) if isinstance(value, str) else None
    hint = f" Did you mean '{match}'?" if match else ""
    is_item = value is not None and not isinstance(value, list | dict)
    if is_item and any(get_origin(option) in _LISTS for option in _alternatives(annotation)):
        hint = hint or " A list is written in brackets: [a,b]."
    shown = json.dumps(value) if value is None or _is_bool(value) else repr(value)
    kind = NotWholeNumberError if _mentions_int(annotation) else UserError
    return kind(f"expected {_describe(annotation)}, got {shown}.{hint}", key)


def _mentions_int(annotation: Any) -> bool:
    return annotation is int or any(map(_mentions_int, get_args(annotation)))


def _describe(annotation: Any) -> str:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return found.wording if (found := _range(annotation)) else _describe(args[0])
    if origin in _UNIONS:
        return ", or ".join(_describe(each) for each in args if get_origin(each) is not Callable)
    if origin is Literal:
        return f"one of {', '.join(map(str, args))}" if len(args) > 1 else str(args[0])
    if origin in _LISTS:
        return f"a list in which each item is {_describe(args[0] if args else Any)}"
    if origin in _MAPPINGS:
        return f"a mapping from names to {_describe(_item_type(annotation))}"
    return _WORDING.get(annotation, "any value")


def _alternatives(annotation: Any) -> Iterator[Any]:
    yield from get_args(annotation) if get_origin(annotation) in _UNIONS else [annotation]


def _range(annotation: Any) -> Range | None:
    notes = getattr(annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, Range)), None)


def _words(annotation: Any) -> list[str]:
    literals = [each for each in _alternatives(annotation) if get_origin(each) is Literal]
    return [word for literal in literals for word in get_args(literal)]
