"""`${calc:…}`: arithmetic in config values. The text is parsed, and never run as code."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from omegaconf import OmegaConf

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Any] = {
    **{x.__name__: x for x in (min, max, math.floor, math.ceil, math.sqrt, math.log, math.exp)},
    "round": lambda number, digits=0: round(number, int(digits)),
}
_EXACT = 2**53


def register() -> None:
    """Offer `calc` to OmegaConf, unless the user's program has a resolver of that name."""
    if not OmegaConf.has_resolver("calc"):
        OmegaConf.register_new_resolver("calc", calculate)


def calculate(*parts: object) -> float | int:
    """The value of an expression of numbers. A whole one is an int, so that it can be a size."""
    text = ",".join(map(str, parts)).strip()
    try:
        value = _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, TypeError, KeyError, RecursionError, MemoryError) as error:
        raise ValueError(
            f"cannot calculate '{text:.80}'. Use numbers, ${{keys}} that hold numbers, "
            f"+ - * / // % ** and {', '.join(_FUNCTIONS)}"
        ) from error
    except (ArithmeticError, ValueError) as error:
        raise ValueError(f"'{text:.80}' has no value ({error}). Change its numbers") from error
    return int(value) if value.is_integer() and abs(value) < _EXACT else value


def _value(node: ast.AST) -> float:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return float(number)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand))
        case ast.Call(ast.Name(name), arguments, []):
            return float(_FUNCTIONS[name](*map(_value, arguments)))
    raise TypeError(node)
