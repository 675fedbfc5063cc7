"""Keeping keys, tokens and passwords out of pickles, journals and messages."""

from __future__ import annotations

import base64
import binascii
import functools
import html
import io
import json
import os
import re
import weakref
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import cloudpickle

from ray_trackers.common.pickling import Stored
from ray_trackers.common.uris import HIDDEN as HIDDEN
from ray_trackers.common.uris import as_identity, credentials_in, hide_credentials

#: Gives a restored callback its `alerts` again.
ALERTS_VARIABLE = "RAY_TRACKERS_ALERTS"
VARIABLES = (
    ALERTS_VARIABLE,
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_TRACKING_PASSWORD",
    "WANDB_API_KEY",
    "COMET_API_KEY",
    "TRACKIO_WRITE_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_CONNECTION_STRING",
    "AZURE_CLIENT_SECRET",
    "DATABRICKS_TOKEN",
    "DATABRICKS_PASSWORD",
    "DATABRICKS_CLIENT_SECRET",
    "HF_TOKEN",
)
#: A secret this long occurs nowhere by chance. A shorter one may be a word, or part of one.
_UNMISTAKABLE = 16
#: To hide a shorter one would garble messages, and so give it away.
_SHORTEST = 4
#: An excluded value this long is hidden inside a word too, as in `mysql -pPASSWORD`.
_DISTINCTIVE = 8
_LONGEST_PHRASE, _BREAK = 1_000, r"""[\s'"\\]+"""
_BASE64 = re.compile(r"[A-Za-z0-9+/]{6,}={0,2}")

_known: set[str] = set()
_scrubbers: weakref.WeakValueDictionary[int, Scrubber] = weakref.WeakValueDictionary()


class Secret(Stored):
    """A string that pickles as nothing and prints as stars.

    Tune pickles callbacks into storage, so a restored callback holds empty secrets.
    Whitespace around the value is dropped, and from then on no message of this process shows it.
    """

    def __init__(self, value: str | None = None, *, lost: bool = False) -> None:
        if not isinstance(value, str | None):
            raise TypeError(f"a key or token must be a string, not {type(value).__name__}")
        # One that was read from a file ends in a line break, and may start with a byte order mark.
        self.value = (value or "").removeprefix("\ufeff").strip() or None
        if self.value:
            _remember(self.value)
        #: There was a value before this object was pickled.
        self.lost = lost

    def __getstate__(self) -> dict[str, Any]:
        return {"value": None, "lost": self.lost or self.value is not None}

    def __deepcopy__(self, memo: object) -> Secret:
        return self

    def __repr__(self) -> str:
        return HIDDEN


class Scrubber:
    """The texts that `excludes` hides in one run's config. While it lives, `redact` hides them."""

    def __init__(self) -> None:
        self.texts: frozenset[str] = frozenset()
        #: Their spellings, longest first: those for a message, and those for the user's data.
        self._in_messages: tuple[str, ...] = ()
        self._in_data: tuple[str, ...] = ()
        #: For those with spaces, at which `pprint` and YAML break a long line.
        self._wrapped: list[re.Pattern[str]] = []

    def add(self, texts: Iterable[str]) -> None:
        if (texts := self.texts.union(texts)) == self.texts:
            return
        # Line by line too, since a key in PEM is printed indented, or read in parts.
        lines = {line.strip() for text in texts if "\n" in text for line in text.splitlines()}
        pieces = texts.union(line for line in lines if len(line) >= _DISTINCTIVE)
        self.texts, self._in_messages = texts, _forms(pieces, _SHORTEST)
        # In data, a short word such as "train" is more likely just that.
        self._in_data = tuple(
            form for form in self._in_messages if len(form) >= _DISTINCTIVE or not form.isalpha()
        )
        phrases = (text.split() for text in texts if _DISTINCTIVE <= len(text) <= _LONGEST_PHRASE)
        self._wrapped = [re.compile(_BREAK.join(map(re.escape, p))) for p in phrases if p[1:]]
        _scrubbers[id(self)] = self

    def _hide_in_message(self, text: str) -> str:
        text = _hide(text, self._in_messages, _DISTINCTIVE)
        for phrase in self._wrapped:
            text = phrase.sub(HIDDEN, text)
        return text

    def __call__(self, value: Any) -> Any:
        """Return JSON data with the texts hidden in each of its strings."""
        if not self.texts:
            return value
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        return _hide(value, self._in_data, _DISTINCTIVE) if isinstance(value, str) else value


class _RevealingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, Secret):
            return Secret, (obj.value,)
        return super().reducer_override(obj)


def pickle_with_secrets(obj: object) -> bytes:
    """Pickle for a pipe to one of our own processes. The bytes must never be stored."""
    buffer = io.BytesIO()
    _RevealingPickler(buffer).dump(obj)
    return buffer.getvalue()


def redact(text: str) -> str:
    """Hide, in a message, the credentials of any URI, each known secret and each excluded value."""
    remember_variables()
    secrets = frozenset(_known)
    text = _hide(text, _forms(secrets, _SHORTEST), _UNMISTAKABLE)
    live = filter(None, (reference() for reference in _scrubbers.valuerefs()))
    for texts, scrubber in {each.texts: each for each in live}.items():
        text, secrets = scrubber._hide_in_message(text), secrets | texts
    text = hide_credentials(text)
    return _BASE64.sub(lambda word: HIDDEN if _is_login(word[0], secrets) else word[0], text)


def redact_value(text: str) -> str:
    """Like `redact` for a user's data, in which a short secret is more likely a mere word.

    It runs for each result, so it leaves reading the environment to `remember_variables`.
    """
    if _known and len(text) >= _UNMISTAKABLE:
        text = _hide(text, _forms(frozenset(_known), _UNMISTAKABLE), _UNMISTAKABLE)
    return hide_credentials(text)


def redact_uri(uri: str) -> str:
    """Like `as_identity` for a whole URI, whose password may then hold slashes and spaces too."""
    if not uri.startswith(("http:", "https:")):
        uri = re.sub(r"^([\w+.-]+://[^/:@]*:).+@", rf"\1{HIDDEN}@", uri)
    return as_identity(uri)


def explain(error: BaseException) -> str:
    """Describe an error in one line that is safe to show."""
    text = " ".join(re.sub(r" at 0x[0-9a-f]+", "", redact(str(error))).split())
    return text[:400] or type(error).__name__


def remember_variables() -> None:
    """Take note of the credentials that the environment holds now."""
    for variable in VARIABLES:
        if value := os.environ.get(variable, "").strip():
            _known.add(value)


def always_hide(text: str) -> None:
    """For a URL that is a secret as a whole. Of any other, `Secret` hides only the login."""
    _known.add(text)


def _remember(secret: str) -> None:
    if not (passwords := credentials_in(secret)) and "://" not in secret:
        _known.add(secret)
    # As in `mysql://mlflow:mlflow@host`: stars for the public word would spell out the password.
    public = re.split(r"\W+", hide_credentials(secret))
    _known.update(each for p in passwords if p not in public for each in (p, unquote(p)))


def _hide(text: str, forms: tuple[str, ...], anywhere_from: int) -> str:
    """A form with fewer than `anywhere_from` characters is hidden only as a word of its own."""
    for form in forms:
        if form not in text:
            continue
        if len(form) >= anywhere_from:
            text = text.replace(form, HIDDEN)
        else:  # A word may also follow an escape such as %3A or \n.
            word = rf"(?:(?<![^\W_])|(?<=%\w\w)|(?<=\\[nrt])){re.escape(form)}(?![^\W_])"
            text = re.sub(word, HIDDEN, text)
    return text


@functools.lru_cache(maxsize=8)
def _forms(secrets: frozenset[str], shortest: int) -> tuple[str, ...]:
    forms = {form for secret in secrets if len(secret) >= shortest for form in _spellings(secret)}
    return tuple(sorted(forms, key=len, reverse=True))


def _spellings(secret: str) -> set[str]:
    """Return the ways in which Python, JSON, a shell, YAML, HTML or a URL may quote `secret`."""
    data = os.fsencode(secret)
    escaped = {
        repr(secret)[1:-1],
        repr(f'"{secret}')[2:-1],  # Beside a double quote, single ones are escaped.
        ascii(secret)[1:-1],
        repr(data)[2:-1],
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        secret.replace("'", "'\"'\"'"),
        secret.replace("'", "''"),
    }
    twice = {quoted(form)[1:-1] for form in escaped for quoted in (repr, json.dumps)}
    in_urls = {quote(data), quote(data, safe=""), quote_plus(data)}
    return {secret, html.escape(secret), *in_urls, *escaped, *twice}


def _is_login(word: str, secrets: frozenset[str]) -> bool:
    """Tell whether `word` is a secret in base64, alone or in a basic-auth `user:password`."""
    try:
        login = os.fsdecode(base64.b64decode(word)).strip()
    except binascii.Error:
        return False
    user, _, password = login.partition(":")
    return not secrets.isdisjoint((login, user, password))
