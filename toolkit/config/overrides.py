"""Command-line overrides: Hydra's syntax, except that paths and column names need no quotes."""

import functools
import itertools
import re
from dataclasses import dataclass
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.errors import HydraException

from toolkit.errors import SeveralValuesError, UserError
from toolkit.settings import spelled
from toolkit.settings.limits import require_shallow

MAX_TRIALS = 10_000
PARAMS = "hydra.sweeper.params"

# The user's own words. A column may be called `true`, `007` or `Body Mass (g)`.
_NAMES = (
    *("data.target", "data.inputs", "data.val_target", "data.test_target"),
    *("data.split_by", "data.sample_weight", "data.sheet"),
    *("data.delimiter", "data.decimal", "tracking.experiment", "tracking.name"),
    *("tracking.description", "tracking.register"),
)
_PATHS = (
    *("data.path", "data.val_path", "data.test_path", "trainer.init_from"),
    *("tracking.uri", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.job.name"),
)
_NAME_LISTS = (
    *("data.drop", "data.keep", "data.numeric", "data.categorical", "data.dates"),
    *("data.missing", "data.not_missing", "data.text"),
)

_SHAPE = re.compile(r"(~|\+{0,2})([\w./@$-]+)(?:=(.*))?", re.DOTALL)
# A list may hold names with brackets of their own, such as `length [m]`.
_NAME = r"""'(?:\\'|[^'])*'|"(?:\\"|[^"])*\""""
_LIST = rf"\[(?:(?<=[\[,])(?:{_NAME})(?=[,\]])|\[[^\[\]]*\]|[^\[\]])*+\]"
_BRACKETED = rf"\([^()]*\)|{_LIST}|\{{[^{{}}]*\}}"
_ITEM = re.compile(rf"(?:^|,)\s*({_NAME}|(?:{_BRACKETED}|[^,])*)")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# A mapping's key, or else a quoted value, in which nothing is a key.
_KEY = re.compile(rf"""(?<=[{{,])\s*(?P<key>{_QUOTED}|[^][{{}},:'"\\]+?)\s*(?=:)|{_QUOTED}""")
_HYDRA_KEY = re.compile(r"[\w/+.$%*@?| \t-]+", re.ASCII)


@dataclass(frozen=True)
class Override:
    """One `key=value` of a command line. A leading `+` is ignored: every key is checked anyway."""

    key: str
    value: Any
    text: str
    deletes: bool = False
    expected: Any = None
    """For `~key=value`: the value that the key must have."""

    def is_under(self, *keys: str) -> bool:
        """Whether it sets one of the keys, or anything below one."""
        return is_under(self.key, *keys)

    @property
    def is_hydras(self) -> bool:
        return is_hydras(self.key)

    @property
    def path(self) -> list[str]:
        """The parts of its key. A parameter of a sweep is itself a key, and stays whole."""
        is_param = self.key.startswith(f"{PARAMS}.")
        return self.key.split(".", PARAMS.count(".") + 1 if is_param else -1)

    def require_expected(self, found: Any) -> None:
        """Refuse to delete a value that is not the expected one."""
        if self.expected is not None and found != self.expected:
            raise UserError(
                f"is {spelled(found)} and not {spelled(self.expected)}, so it is not deleted. To "
                f"delete any value, write ~{self.key}.",
                self.key,
            )


def key_of(line: str) -> str:
    """The key of an override, without parsing its value."""
    return line.lstrip("+~").partition("=")[0]


def is_under(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of these, or lies below one."""
    return any(key == each or key.startswith(f"{each}.") for each in sections)


def is_hydras(line: str) -> bool:
    """Whether an override, or a key, is for one of Hydra's own keys or groups."""
    return bool(re.match(r"[+~]*hydra([./=]|$)", line))


def is_literal(key: str) -> bool:
    """Whether a key holds names, prose or a path, which are read without Hydra's grammar."""
    return key in _NAMES + _PATHS + _NAME_LISTS or _is_prose(key)


def _is_prose(key: str) -> bool:
    """Whether a key holds the user's own words, whose commas do not make a sweep."""
    return key == "tracking.description" or key.startswith("tracking.tags.")


def parse(line: str) -> Override:
    """One override of a single run."""
    [override] = _parse(line, None)
    return override


def parse_sweep(line: str, composer: ConfigLoader) -> list[Override]:
    """The alternatives that one override of a sweep stands for."""
    return _parse(line, composer)


def parse_interval(text: str) -> IntervalSweep | None:
    """Hydra's reading of `interval(a, b)`, also inside `tag(log, …)` and `int(…)`, or None."""
    if "interval(" not in text:
        return None
    require_shallow("an interval", text)
    try:
        found = _parser(None).parse_override(f"x={text}").value()
    except HydraException:
        return None
    return found if isinstance(found, IntervalSweep) else None


def _parse(line: str, sweeping: ConfigLoader | None) -> list[Override]:
    shape = _SHAPE.fullmatch(line)
    if not shape or (shape[3] is None and shape[1] != "~"):
        raise UserError(
            f"cannot read '{line}'. An override is key=value, such as optimizer.lr=1e-3, "
            "with quotes around it if it holds spaces."
        )
    sign, key, raw = shape.groups()
    if key == "backend.name" and sign != "~" and "${" not in raw:
        key = "backend"  # The option brings the other defaults that go with its name.
    require_shallow(key, "" if is_literal(key) else raw or "")
    if sign == "~":
        expected = None if raw is None else parse(f"{key}={raw}").value
        return [Override(key, None, line, deletes=True, expected=expected)]
    if key.startswith(f"{PARAMS}."):  # Its value is read when the sweep takes it as an override.
        return [
            Override(key, _unquoted(raw) if re.fullmatch(_QUOTED, raw) else raw, f"{key}={raw}")
        ]
    if is_literal(key):
        items = _ITEM.findall(raw) if sweeping and raw != "," and not _is_prose(key) else [raw]
        return [Override(key, _literal(key, item), f"{key}={item}") for item in items]
    masked, names = _masked(raw)
    try:
        [parsed] = _parser(sweeping).parse_overrides([f"{key}={masked}"])
    except HydraException as error:
        if re.match(r"\w+\(", raw):
            raise UserError(f"cannot read '{raw}': {str(error).splitlines()[0]}", key) from error
        # Taken as text, which validation refuses with the type it wants, unless that is text.
        return [Override(key, raw, f"{key}={raw}")]
    if not parsed.is_sweep_override():
        return [Override(key, _unmasked(parsed.value(), names), f"{key}={raw}")]
    if is_under(key, "hydra.job.env_set"):  # As in CUDA_VISIBLE_DEVICES=0,1.
        return [Override(key, raw, f"{key}={raw}")]
    if not sweeping:
        problem = f"'{raw}' is several values, and one is expected. For a list write [{raw}]."
        raise SeveralValuesError(problem, key)
    if not parsed.is_discrete_sweep():
        raise UserError(f"a grid needs separate values, such as 1e-3,1e-2, got '{raw}'.", key)
    # A range is counted by itself, since Hydra lists all of one in order to shuffle it.
    values = found.range() if isinstance(found := parsed._value, RangeSweep) else None
    count = len(list(itertools.islice(values or parsed.sweep_iterator(), MAX_TRIALS + 1)))
    if not 0 < count <= MAX_TRIALS:
        amount = "too many" if count else "no"
        raise UserError(f"'{raw}' has {amount} values. A sweep takes 1 to {MAX_TRIALS:,}.", key)
    return [parse(f"{key}={_unmasked(item, names)}") for item in parsed.sweep_string_iterator()]


def _masked(raw: str) -> tuple[str, dict[str, str]]:
    """Put placeholders for the mapping keys that Hydra cannot parse. Also return those keys."""
    names: dict[str, str] = {}

    def mask(found: re.Match[str]) -> str:
        if not found["key"] or _HYDRA_KEY.fullmatch(found["key"]):
            return found[0]
        names[word := f"__key{len(names)}__"] = found["key"]
        return word

    return _KEY.sub(mask, raw) if "{" in raw else raw, names


def _unmasked(value: Any, names: dict[str, str]) -> Any:
    """A parsed value, or the text of one, with the keys that `_masked` took out."""
    if isinstance(value, dict):
        return {
            _unquoted(names[k]) if k in names else k: _unmasked(x, names) for k, x in value.items()
        }
    if isinstance(value, list):
        return [_unmasked(each, names) for each in value]
    for word, name in names.items() if isinstance(value, str) else ():
        value = value.replace(word, name)
    return value


@functools.cache
def _parser(composer: ConfigLoader | None) -> OverridesParser:
    return OverridesParser.create(composer)


def _literal(key: str, raw: str) -> Any:
    """The value of a key that holds names or a path, read without Hydra's grammar."""
    if raw == "null":
        return None
    if key in _NAME_LISTS:
        inner = raw[1:-1] if raw.startswith("[") and raw.endswith("]") else raw
        return [escaped(_unquoted(item.strip())) for item in _ITEM.findall(inner) if item.strip()]
    if key == "tracking.name":  # It may be made of Hydra's keys, such as a trial's number.
        return re.sub(r"(?<!\\)\\(?=\$\{hydra[:.])", "", escaped(_unquoted(raw)))
    return _unquoted(raw) if key in _PATHS else escaped(_unquoted(raw))


def _unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].replace("\\" + text[0], text[0]) if quoted else text


def escaped(value: Any) -> Any:
    """A value with each `${` in its texts escaped, so that none is an interpolation."""
    if isinstance(value, dict):
        return {key: escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
