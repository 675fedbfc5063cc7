"""Keeping keys, tokens and passwords out of pickles, journals and messages."""

from __future__ import annotations

import base64
import binascii
import functools
import io
import json
import os
import re
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import cloudpickle

from ray_trackers.common.uris import HIDDEN as HIDDEN
from ray_trackers.common.uris import as_identity, credentials_in, hide_credentials

VARIABLES = (
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_TRACKING_PASSWORD",
    "WANDB_API_KEY",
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
_BASE64 = re.compile(r"[A-Za-z0-9+/]{6,}={0,2}")

_known: set[str] = set()


class Secret:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (), {"lost": self.lost or self.value is not None}

    def __deepcopy__(self, memo: object) -> Secret:
        return self

    def __repr__(self) -> str:
        return HIDDEN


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
    """Hide, in a message, the credentials of any URI and every secret this process knows."""
    remember_variables()
    secrets = frozenset(_known)
    text = hide_credentials(_hide(text, secrets, _SHORTEST))
    return _BASE64.sub(lambda word: HIDDEN if _is_login(word[0], secrets) else word[0], text)


def redact_value(text: str) -> str:
    """Like `redact` for a user's data, in which a short secret is more likely a mere word.

    It runs for each result, so it leaves reading the environment to `remember_variables`.
    """
    if _known and len(text) >= _UNMISTAKABLE:
        text = _hide(text, frozenset(_known), _UNMISTAKABLE)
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


def _remember(secret: str) -> None:
    if not (passwords := credentials_in(secret)) and "://" not in secret:
        _known.add(secret)
    # As in `mysql://mlflow:mlflow@host`: stars for the public word would spell out the password.
    public = re.split(r"\W+", hide_credentials(secret))
    _known.update(each for p in passwords if p not in public for each in (p, unquote(p)))


def _hide(text: str, secrets: frozenset[str], shortest: int) -> str:
    pattern = _pattern(secrets, shortest)
    return pattern.sub(HIDDEN, text) if pattern else text


@functools.lru_cache(maxsize=4)
def _pattern(secrets: frozenset[str], shortest: int) -> re.Pattern[str] | None:
    forms = {form for secret in secrets if len(secret) >= shortest for form in _spellings(secret)}
    # A short one counts as a word of its own, which may follow an escape such as %3A or \n.
    word = r"(?:(?<![^\W_])|(?<=%\w\w)|(?<=\\[nrt])){}(?![^\W_])"
    choices = [
        re.escape(form) if len(form) >= _UNMISTAKABLE else word.format(re.escape(form))
        for form in sorted(forms, key=len, reverse=True)
    ]
    return re.compile("|".join(choices)) if choices else None


def _spellings(secret: str) -> set[str]:
    """Return the ways in which an error may quote `secret`."""
    data = os.fsencode(secret)
    escaped = {repr(secret)[1:-1], repr(data)[2:-1], json.dumps(secret)[1:-1]}
    escaped_twice = {repr(form)[1:-1] for form in escaped}
    return {secret, quote(data), quote(data, safe=""), quote_plus(data), *escaped, *escaped_twice}


def _is_login(word: str, secrets: frozenset[str]) -> bool:
    """Tell whether `word` is a secret in base64, alone or in a basic-auth `user:password`."""
    try:
        login = os.fsdecode(base64.b64decode(word)).strip()
    except binascii.Error:
        return False
    user, _, password = login.partition(":")
    return not secrets.isdisjoint((login, user, password))
