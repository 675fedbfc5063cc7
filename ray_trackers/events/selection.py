"""Which keys are logged: `includes` and `excludes`."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable

CONFIG_PREFIX = "config/"


class Selection:
    """Patterns are names, prefixes or globs, and match whole path segments at any depth."""

    def __init__(self, includes: Iterable[str] = (), excludes: Iterable[str] = ()) -> None:
        self.includes, self.excludes = list(includes), list(excludes)
        self.excluded = _matcher(self.excludes)
        self.included = _matcher(self.includes or ["*"])
        #: Tells whether an excluded name is among the words of a text, wherever it belongs.
        self.mentioned_in = _word_matcher(self.excludes)

    def for_config(self) -> Selection:
        """Return the selection for config keys, which may be named with or without `config/`."""
        return Selection(excludes=[each.removeprefix(CONFIG_PREFIX) for each in self.excludes])


def as_patterns(option: str, value: str | Iterable[str] | None) -> list[str]:
    """Check the value of an option that takes patterns."""
    patterns = (
        list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )
    if value is not None and not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"{option} must be a list of strings, not {value!r}")
    return [pattern for pattern in patterns if pattern]


def _word_matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Match the last name in each pattern as a word, so `_password` and `db_password` too."""
    choices = []
    for pattern in patterns:
        name = re.sub(r"(/\*+)+$", "", pattern.strip("/")).rpartition("/")[2]
        first, *rest = re.split(r"[*?]+|\[.*?\]", name)
        start = r"(?<![^\W_])" if first else ""
        end = r"(?![^\W_])" if (rest or [first])[-1] else ""
        choices.append(start + r"\S{0,40}".join(map(re.escape, filter(None, [first, *rest]))) + end)
    words = re.compile("|".join(choices), re.IGNORECASE)
    return lambda text: bool(patterns) and words.search(text) is not None


def _matcher(patterns: list[str]) -> Callable[[str], bool]:
    if not patterns or patterns == ["*"]:
        return lambda key: bool(patterns)
    names = [pattern.strip("/") for pattern in patterns]
    # Tried as text too, because a name such as "loss[0]" is also a valid glob.
    texts = [f"/{name}/" for name in names]
    globs = re.compile("|".join(fnmatch.translate(f"*/{name}/*") for name in names))

    @functools.lru_cache(maxsize=8192)
    def matches(key: str) -> bool:
        path = f"/{key}/"
        return any(text in path for text in texts) or globs.match(path) is not None

    return matches
