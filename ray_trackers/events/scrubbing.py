"""Finding the values that `excludes` hides in a config, and taking them out of a record's text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.secrets import Scrubber, redact
from ray_trackers.events import records
from ray_trackers.events.cleaning import Drop
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.options import clean_config
from ray_trackers.events.selection import Selection

#: A whole number with fewer digits, such as a batch size, turns up everywhere by chance.
_SHORTEST_NUMBER = 6


def excluded_texts(config: object, selection: Selection, drop: Drop) -> set[str]:
    """Return the texts that `config` has under excluded keys alone."""
    if not selection.excludes:
        return set()
    shown, whole = (
        dict.fromkeys(_texts(clean_config(config, each, lambda key, cause: None)))
        for each in (selection, Selection())
    )
    hidden = [text for text in whole if text not in shown]
    if len(hidden) > limits.MAX_EXCLUDED_TEXTS:
        drop("excludes", f"only {limits.MAX_EXCLUDED_TEXTS:,} values are scrubbed from other text")
    return set(hidden[: limits.MAX_EXCLUDED_TEXTS])


def scrubbed_config(config: object, selection: Selection, drop: Drop) -> dict[str, Any]:
    """Like `clean_config`. A value that is kept may quote an excluded one, as a DSN does."""
    (scrubber := Scrubber()).add(excluded_texts(config, selection, lambda key, cause: None))
    cleaned: dict[str, Any] = scrubber(clean_config(config, selection, drop))
    return cleaned


def scrub(record: records.Record, scrubber: Scrubber) -> None:
    """Hide secrets and excluded values in a record's free text. Every record passes here."""
    match record:
        case records.Result() | records.Tags() | records.Summary():
            record.values = scrubber(record.values)
        case records.Artifact():
            record.metadata = scrubber(record.metadata)
        case records.Failure():
            record.traceback = redact(record.traceback)
        case records.Output():
            record.text = redact(record.text)
        case records.Alert():
            record.title, record.text = redact(record.title), redact(record.text)
        case records.Loss():
            record.reason = redact(record.reason)


def scrubbed_media(captured: Captured, scrubber: Scrubber) -> Captured:
    """Return a media value whose caption, text or cells show no excluded value."""
    if not scrubber.texts:
        return captured
    payload = captured.payload

    def scrubbed_payload() -> bytes:
        data = payload() if callable(payload) else payload or b""
        if captured.format == "json":
            return json.dumps(scrubber(json.loads(data))).encode()
        return str(scrubber(data.decode(errors="replace"))).encode()

    is_text = payload is not None and captured.kind in ("text", "html", "table", "plotly")
    meta = scrubber(captured.meta)
    return replace(captured, meta=meta, payload=scrubbed_payload if is_text else payload)


def _texts(tree: object) -> Iterator[str]:
    """Yield what is nearest the top first: a long list of words must not crowd out a password."""
    level = [tree]
    while level:
        values, level = level, []
        for value in values:
            if isinstance(value, dict | list):
                level += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str):
                is_bytes = value.startswith(("b'", 'b"')) and value.endswith(value[1])
                yield value[2:-1] if is_bytes else value
            elif type(value) is int and len(str(value)) >= _SHORTEST_NUMBER:
                yield str(value)
