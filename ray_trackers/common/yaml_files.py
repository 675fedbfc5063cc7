"""YAML files as people type and paste them, parsed into nodes, which runs no code."""

from __future__ import annotations

import os
import re

import yaml

from ray_trackers.common.text import read_text, without_fence

_LEADING_TABS = re.compile(r"^\t+", re.MULTILINE)
_INDENTED_BY_SPACES = re.compile(r"^\t* +[^\s#]", re.MULTILINE)


def parse_yaml(path: str | os.PathLike[str]) -> tuple[yaml.SafeLoader, yaml.Node | None]:
    """Return the loader and the root, if any. Raise `ValueError` with the file and the line."""
    # Mail and chat programs turn indentation into no-break spaces.
    text = without_fence(read_text(path).rstrip("\x1a").replace("\xa0", " "))
    if not _INDENTED_BY_SPACES.search(text):  # Among spaces, a tab's width would be a guess.
        text = _LEADING_TABS.sub(lambda tabs: tabs[0].expandtabs(2), text)
    try:
        loader = yaml.SafeLoader(text)
        return loader, loader.get_single_node()
    except RecursionError:
        raise ValueError(f"{path}: is nested too deeply") from None
    except yaml.YAMLError as error:
        # Not the error's own text, which quotes the line, and so perhaps a key.
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        if mark and text[mark.index : mark.index + 1] == "\t":
            cause = "it has a tab where YAML takes only spaces"
        line = f", line {mark.line + 1}" if mark else ""
        raise ValueError(f"{path}{line}: is not valid YAML ({cause})") from None
