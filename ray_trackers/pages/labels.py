"""Shorten labels to fit a chart or a column, and keep different ones different."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

#: A key no longer than this, such as `model/depth`, reads best whole.
_SHORT_KEY = 14
_WORD_OR_MARK = re.compile(r"[^\W_]+|.", re.DOTALL)


def short_labels(texts: Iterable[str], length: int) -> dict[str, str]:
    """Return a label of about `length` characters for each text. No two are the same."""
    labels = _shortened(list(dict.fromkeys(texts)), length)
    alike: dict[str, list[str]] = defaultdict(list)
    for text, label in labels.items():
        alike[label].append(text)
    for group in alike.values():
        if len(group) > 1:
            labels |= _shortened(group, length)
    counts = Counter(labels.values())
    return {
        text: label if counts[label] == 1 else f"{label} ({number})"
        for number, (text, label) in enumerate(labels.items(), start=1)
    }


def short_keys(keys: Iterable[str], length: int) -> dict[str, str]:
    """Like `short_labels`, but first cut each long key to the ending that only it has."""
    endings = {key: _endings(key) for key in keys}
    counts = Counter(ending for each in endings.values() for ending in each)
    unique = {
        key: key if len(key) <= _SHORT_KEY else next((e for e in each if counts[e] == 1), key)
        for key, each in endings.items()
    }
    labels = short_labels(unique.values(), length)
    return {key: labels[ending] for key, ending in unique.items()}


def _endings(key: str) -> list[str]:
    """Return `c`, `b/c` and `a/b/c` for `a/b/c`. A bare position in a list says too little."""
    parts = key.split("/")
    endings = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
    return [ending for ending in endings if ending and not ending.isdigit()]


def _elided(text: str, length: int) -> str:
    """Keep both ends, since names, paths and lists differ at either."""
    head = length // 2
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def _shortened(texts: list[str], length: int) -> dict[str, str]:
    """If any is too long, first drop the words with which they all begin or end."""
    if len(texts) < 2 or max(map(len, texts)) <= length:
        return {text: _elided(text, length) for text in texts}
    words = [_WORD_OR_MARK.findall(text) for text in texts]
    start = _shared_length([each[:-1] for each in words])
    end = _shared_length([each[:start:-1] for each in words])
    before, after = "…" * bool(start), "…" * bool(end)
    return {
        text: _elided(before + "".join(each[start : len(each) - end]) + after, length)
        for text, each in zip(texts, words, strict=True)
    }


def _shared_length(sequences: Sequence[Sequence[str]]) -> int:
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
