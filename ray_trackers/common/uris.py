"""Finding the credentials in URIs as people write them, which is often unescaped."""

from __future__ import annotations

import re
from collections.abc import Iterator

HIDDEN = "***"

_QUERY_SECRET = re.compile(
    r"((?:[?&;]|%3B)[\w.-]{0,40}?(?:password|passwd|pwd|token|secret|key|signature|sig)(?:=|%3D))"
    r"([^\s&;'\"]+)",
    re.IGNORECASE,
)
_DATABASE = re.compile(
    r"(?:postgres|mysql|mariadb|mssql|oracle|mongodb|redis|amqp|snowflake|clickhouse)[\w+]*$",
    re.IGNORECASE,
)
#: Here a lone user name is a token. In `ssh://git@host` or `abfs://box@account` it is not.
_TAKES_TOKEN = re.compile(r"(?:https?|wss?|rediss?)$", re.IGNORECASE)
_TOKEN_AS_USER = re.compile(r"([^\s/:?#\"]+)(?::|:x-oauth-basic)?@(?=[^\s/@]*(?:[\s/]|$))")
#: In a destination's address a shorter one is a user's name, which `sync` needs.
_SHORTEST_TOKEN = 16
_USER = re.compile(r"(?:[^\s/:?#\[][^\s/:?]*)?:")
_PORT = re.compile(r"\d{1,5}(?:/|\?[\w.-]+=|['\"][,;\]})]|\s|$)")
# Other URIs may have an "@" in their path, as in `repo.git@main`; a database's only in its query.
_PASSWORD = re.compile(r"[^\s@]*(?:@[^\s/@]*)*(?=@(?!sha256:))")
_DATABASE_PASSWORD = re.compile(r"(?:(?!\?\w+=)\S)+(?=@)|\S+?(?=@)")
_PASSWORD_WITH_SPACES = re.compile(r"(?!\d+[/\s])[^\n@]{1,100}(?<! )(?=@\w)")


def hide_credentials(text: str, shortest_token: int = 1) -> str:
    """Hide the passwords and tokens inside any URIs in `text`."""
    if "://" not in text:
        return text
    kept, position = [], 0
    for start, end in _logins(text):
        if end - start >= shortest_token or not text.endswith("://", 0, start):
            kept.append(text[position:start])
            position = end
    return _hide_query(HIDDEN.join([*kept, text[position:]]))


def credentials_in(text: str) -> list[str]:
    """Return what `hide_credentials` hides."""
    if "://" not in text:
        return []
    logins = [text[start:end] for start, end in _logins(text)]
    return logins + [value for _, value in _QUERY_SECRET.findall(text)]


def as_identity(text: str) -> str:
    """Hide credentials in a destination's name or options.

    Stored cursors are found by this text. So what the first rule hides must stay as it is, and
    unlike `redact` it does not depend on which secrets a process happens to know.
    """
    if "://" not in text:
        return text
    return hide_credentials(
        re.sub(r"(://[^\s/:@]*:)[^\s/]+@", rf"\1{HIDDEN}@", text), _SHORTEST_TOKEN
    )


def _hide_query(text: str) -> str:
    return _QUERY_SECRET.sub(rf"\1{HIDDEN}", text)


def _logins(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of the password or token of each URI that has one."""
    before, *pieces = text.split("://")
    offset = len(before)
    for piece in pieces:
        offset += len("://")
        if "@" in piece and (span := _login(before[-32:], piece)) and span[0] < span[1]:
            yield offset + span[0], offset + span[1]
        before, offset = piece, offset + len(piece)


def _login(scheme: str, rest: str) -> tuple[int, int] | None:
    if _TAKES_TOKEN.search(scheme) and (token := _TOKEN_AS_USER.match(rest)):
        return token.span(1)
    if not (user := _USER.match(rest)):
        return None
    start = user.end()
    has_port = _PORT.match(rest, start)
    if not _DATABASE.search(scheme):
        password = None if has_port else _PASSWORD.match(rest, start)
    elif has_port and re.match(r"[^\s@]*(?:\?\w+=|\s)", rest):
        password = None
    else:
        password = _DATABASE_PASSWORD.match(rest, start) or _PASSWORD_WITH_SPACES.match(rest, start)
    return password.span() if password else None
