"""The URLs of `alerts=`. They hold tokens, so no message and no pickle shows them."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ray_trackers.common.secrets import ALERTS_VARIABLE, Secret, always_hide

_LIKE_A_TOKEN = re.compile(r"\d[A-Za-z]|[a-z][A-Z]|[A-Z]{2}\d|[^\W_]{16}")


def check_urls(name: str, given: Any) -> list[Secret] | None:
    """Raise on a URL that Apprise cannot use. Nothing is sent."""
    urls = [given] if isinstance(given, str) else given or []
    if not isinstance(urls, list | tuple):
        raise TypeError(f"{name} must be a list of URLs, not {type(given).__name__}")
    for url in urls:  # All of them first, as a job may go on after an error in one.
        if isinstance(url, str):
            text = Secret(url).value or ""
            for part in (text, *_tokens_in(text)):
                always_hide(part)
    return [_checked(f"{name}[{index}]", url) for index, url in enumerate(urls)] or None


def restored(urls: Sequence[Secret], warn: Callable[[str], None]) -> Iterable[Secret]:
    """Return the URLs, or if they have been through a pickle, those in the environment."""
    if not any(url.lost for url in urls):
        return urls
    if not (found := os.environ.get(ALERTS_VARIABLE, "").split()):
        warn(
            f"no alerts are sent: their URLs are secrets, and were not stored with the callback. "
            f"Put them into {ALERTS_VARIABLE}, with spaces between them."
        )
    return check_urls(ALERTS_VARIABLE, found) or ()


def service_for(url: str) -> Any:
    """Return Apprise's sender for a URL, or None if it has none."""
    try:
        import apprise
    except ImportError:
        raise ImportError("alerts needs Apprise: pip install 'ray_trackers[alerts]'") from None
    logger = logging.getLogger("apprise")
    was_disabled, logger.disabled = logger.disabled, True  # It would quote parts of a bad URL.
    try:
        return apprise.Apprise.instantiate(url)
    finally:
        logger.disabled = was_disabled


def scheme_of(url: str) -> str:
    return found[1] if (found := re.match(r"([a-z0-9]{1,20})://", url, re.IGNORECASE)) else ""


def _tokens_in(url: str) -> list[str]:
    """The user's own code may name the same hook in other ways, such as by `https://`."""
    rest = re.sub(r"^(https?|jsons?|forms?|xmls?)://[^/?]*|^\w+://", "", url)
    # A word of letters alone is more likely a channel's or a project's name.
    return [word for word in re.findall(r"[\w-]{8,}", rest) if _LIKE_A_TOKEN.search(word)]


def _checked(name: str, url: object) -> Secret:
    if isinstance(url, Secret):
        return url
    if not isinstance(url, str):
        raise TypeError(f"{name} must be a URL, not {type(url).__name__}")
    text = (secret := Secret(url)).value or ""
    if service_for(text) is not None:
        return secret
    scheme = scheme_of(text)
    if scheme in ("http", "https"):
        hint = "For a plain webhook, write json:// in place of http://, and jsons:// of https://."
    else:
        hint = "Its forms are listed at https://github.com/caronc/apprise#supported-notifications"
    raise ValueError(f"{name} is not a {scheme and scheme + ':// '}URL that Apprise takes. {hint}")
