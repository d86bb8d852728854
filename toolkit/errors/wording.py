"""The wording of error messages: suggestions, lists, and text that is safe to print."""

import difflib
import re
from collections.abc import Iterable

_SECRETS = "password|passwd|pwd|token|secret|key|auth|sig|signature"


def nearest(word: object, options: Iterable[object]) -> str | None:
    """The option that `word` is most likely a misspelling of."""
    by_folded = {str(option).casefold(): str(option) for option in options}
    folded = str(word).casefold()
    close = difflib.get_close_matches(folded, by_folded, n=1)
    containing = [option for option in by_folded if len(folded) > 2 and folded in option]
    swapped = [option for option in by_folded if sorted(option) == sorted(folded)]
    return next((by_folded[option] for option in close + containing + swapped), None)


def listing(items: Iterable[object], limit: int = 30) -> str:
    """Items joined by commas, cut short when they would flood a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def shortened(text: str, limit: int) -> str:
    """`text`, cut to `limit` characters with an ellipsis."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def inert(text: str) -> str:
    """`text` without the control characters that a terminal obeys. Line ends and tabs stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def redacted(text: str) -> str:
    """`text` without the credentials of any URI in it. A password may hold `/` and `@`."""
    text = re.sub(r"(?<=://)(?:[^/\s]*|[^/\s:]+:\S*)@(?=[^@\s]*(?:\s|$))", "", text)
    return re.sub(rf"(?i)([?&;][\w-]*(?:{_SECRETS})=)[^&;\s]*", r"\1***", text)


def suggest(word: object, options: Iterable[object]) -> str:
    """A sentence with the nearest option, or with all of them when none is near."""
    options = list(options)
    if match := nearest(word, options):
        return f"Did you mean '{match}'?"
    return f"Choose from: {listing(options)}." if options else "There are none to choose from."
