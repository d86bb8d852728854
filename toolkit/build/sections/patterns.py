"""Choosing parameters by name, as in `output.*`, or by kind, as in `kind:matrix`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from toolkit.errors import UserError, listing, suggest
from toolkit.nn import Parameter
from toolkit.settings import conform


def _listed(patterns: Any) -> list[str]:
    checked: str | list[str] = conform(patterns, str | list[str], "")
    return [checked] if isinstance(checked, str) else checked


class Selector:
    """Selects parameters of a model by patterns."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = parameters
        matrices = [name for name, each in parameters.items() if each.ndim >= 2]
        embeddings, outputs = (
            [name for name, each in parameters.items() if each.role in (role, "tied")]
            for role in ("embedding", "output")
        )
        self._kinds = {
            "matrix": matrices,
            "vector": [name for name in parameters if name not in matrices],
            "embedding": embeddings,
            "output": outputs or matrices[-1:],
        }

    def select(self, patterns: Any) -> list[str]:
        """The names that the patterns match, of which there must be some."""
        if not (chosen := self.matches(patterns)):
            raise self._nothing(f"[{listing(_listed(patterns))}]")
        return chosen

    def matches(self, patterns: Any) -> list[str]:
        """What any pattern matches, less what any `not:` pattern does, in the model's order.

        A kind may be empty, but a name must match something.
        """
        patterns = _listed(patterns)
        wanted = [each for each in patterns if not each.startswith("not:")]
        barred = [each.removeprefix("not:") for each in patterns if each not in wanted]
        chosen = self._union(wanted) if wanted or not barred else set(self.parameters)
        chosen -= self._union(barred)
        return [name for name in self.parameters if name in chosen]

    def mask(self, patterns: Any) -> dict[str, bool]:
        chosen = set(self.select(patterns))
        return {name: name in chosen for name in self.parameters}

    def _union(self, patterns: list[str]) -> set[str]:
        return {name for pattern in patterns for name in self._match(pattern)}

    def _match(self, pattern: str) -> list[str]:
        if pattern.startswith("kind:"):
            if (kind := pattern.removeprefix("kind:")) not in self._kinds:
                raise UserError(f"there is no kind '{kind}'. {suggest(kind, self._kinds)}")
            return self._kinds[kind]
        # A module's name stands for all that is in it.
        globs = (pattern, f"{pattern}.*")
        names = [name for name in self.parameters if any(fnmatchcase(name, each) for each in globs)]
        if not names:
            raise self._nothing(f"'{pattern}'")
        return names

    def _nothing(self, what: str) -> UserError:
        return UserError(f"{what} matches no parameter. They are: {listing(self.parameters, 200)}.")
