"""Telling a directory on this machine from a URI, and a URI from its credentials."""

from __future__ import annotations

import os
import re
from urllib.parse import quote, unquote, urlsplit

from ray_trackers.common.uris import credentials_in

_URI = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]*)://"
    # A secret key may hold slashes, which people leave unescaped. Digits alone are a port.
    r"(?:(?P<user>[^/:@]*):(?!\d+/)(?P<password>[^@]*(?:@[^/@]*)*)@)?"
    r"(?P<host>[^/?]*)(?P<path>[^?]*)(?P<query>.*)",
    re.DOTALL,
)
#: What `pathlib` makes of a URI.
_COLLAPSED = re.compile(r"^(s3|gs|gcs|abfss?|hdfs):/(?!/)")


def normalized(location: str | os.PathLike[str]) -> str:
    """Return a URI of remote storage, or else a path on this machine."""
    text = _COLLAPSED.sub(r"\1://", os.fspath(location))
    if not (uri := _URI.fullmatch(text)):
        return text
    if uri["scheme"].lower() == "file" and uri["host"] in ("", "localhost"):
        return unquote(urlsplit(text).path)
    middle = text[uri.end("scheme") : uri.start("path")]
    return f"{uri['scheme'].lower()}{middle}{uri['path'].rstrip('/')}{uri['query']}"


def is_uri(location: str) -> bool:
    return _URI.fullmatch(location) is not None


def without_credentials(location: str) -> str:
    """Return what is safe to store and to show, and stays the same when keys are changed."""
    if not (uri := _URI.fullmatch(location)):
        return location
    query = "" if credentials_in(f"://{uri['query']}") else uri["query"]
    return f"{uri['scheme']}://{uri['host']}{uri['path']}{query}"


def escaped(location: str) -> str:
    """Escape what people leave as it is, and a parser of URIs refuses."""
    if not (uri := _URI.fullmatch(location)):
        return location
    login = f"{uri['user']}:{quote(uri['password'], safe='%')}@" if uri["password"] else ""
    path = quote(unquote(uri["path"]))
    return f"{uri['scheme']}://{login}{uri['host']}{path}{uri['query']}"
