"""Tracking and registry URIs: made absolute, and with passwords that are never stored."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from ray_trackers.common.pickling import Stored
from ray_trackers.common.secrets import HIDDEN, redact_uri
from ray_trackers.sinks.api import Secret

#: SageMaker's plugin signs requests for the process's tracking URI, not for the client's.
#: MLflow's own code for Databricks looks there too, for the workspace of a run's artifacts.
READ_GLOBALLY = ("arn:", "databricks")
SQL_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")

_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)([^?]+)(.*)", re.DOTALL)
_VARIABLE = "MLFLOW_TRACKING_URI"
#: The value that `share_with_driver` set. A later sink must not take it for the user's choice.
_shared: dict[str, bytes | None] = {}
#: The user's MLflow variables, while `setup_mlflow` has the module lead to a journal instead.
set_aside: dict[str, str | None] = {}


class Address(Stored):
    """A URI whose password lives in memory alone: a pickle or a journal has `***` for it."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        whole = _absolute(os.fspath(uri))
        #: Safe to store and to show.
        self.public = redact_uri(whole)
        self._whole = Secret(whole if whole != self.public else None)

    @property
    def whole(self) -> str:
        return self._whole.value or self.public

    def restored(self, variable: str) -> Address:
        """Return this address with its password, from the environment if it was lost."""
        if HIDDEN not in self.whole:
            return self
        if (given := os.environ.get(variable)) and Address(given).public == self.public:
            return Address(given)
        bare = re.sub(rf"^(https?://)[^/]*:{re.escape(HIDDEN)}@", r"\1", self.public)
        if HIDDEN not in bare and os.environ.get("MLFLOW_TRACKING_PASSWORD"):
            restored = Address(self.public)
            restored._whole = Secret(bare)
            return restored
        raise ValueError(
            f"the password in {self.public} is never stored. Set {variable} to the whole URI."
        )

    def __repr__(self) -> str:
        return self.public


def configured_uri() -> str | None:
    """Return the tracking URI that the user set outside our arguments, if any."""
    if set_aside:
        return set_aside[_VARIABLE]
    mlflow = sys.modules.get("mlflow")
    if mlflow is not None and mlflow.is_tracking_uri_set():
        uri: str | None = str(mlflow.get_tracking_uri())
    else:
        uri = os.environ.get(_VARIABLE) or None
    # By identity, as the user may since have set the very same URI.
    ours = _shared.get("value")
    is_ours = ours is os.environb.get(_VARIABLE.encode()) and uri == os.fsdecode(ours or b"")
    return None if is_ours else uri


def share_with_driver(address: Address) -> None:
    """Point the user's own MLflow calls at `address`, as Ray's callback does, unless they chose."""
    is_needed = "mlflow" in sys.modules or address.whole == address.public
    if is_needed and not set_aside and configured_uri() is None:
        os.environ[_VARIABLE] = address.whole
        _shared["value"] = os.environb.get(_VARIABLE.encode())


def default_uri(directory: Path | None) -> str:
    if directory is not None:
        _check_sqlite_directory(str(directory))
        return f"sqlite:///{directory / 'mlflow.db'}"
    # As MLflow does: a file store that is already in use stays in use.
    return "mlruns" if os.path.exists("mlruns/0/meta.yaml") else "sqlite:///mlflow.db"


def sqlite_path(uri: str) -> Path | None:
    match = _SQLITE.fullmatch(uri)
    return Path(match[2]) if match and not match[2].startswith((":memory:", "file:")) else None


def _check_sqlite_directory(directory: str) -> None:
    """Raise if a URI would lead elsewhere. SQLAlchemy's releases agree on no way to escape it."""
    if not re.search(r"[?%\ud800-\udfff]", directory):
        return
    from sqlalchemy.engine import make_url

    is_utf8 = not re.search(r"[\ud800-\udfff]", directory)
    if not is_utf8 or make_url(f"sqlite:///{directory}").database != directory:
        raise ValueError(
            f"MLflow cannot keep a SQLite store in {directory!r}, since a URI cannot hold its "
            f"'?', '%' or bytes that are not UTF-8. Pass a tracking_uri that lies elsewhere."
        )


def _absolute(uri: str) -> str:
    """Pin a relative path now: `sync` and a restore may run in another directory."""
    if (path := sqlite_path(uri)) is not None:
        if not path.is_absolute():
            _check_sqlite_directory(os.getcwd())
        return _SQLITE.sub(lambda match: match[1] + os.path.abspath(path) + match[3], uri)
    if re.match(r"file:(?!/)", uri):
        return Path(os.path.abspath(uri.removeprefix("file:"))).as_uri()
    if ":" not in uri and not uri.startswith("databricks"):
        return os.path.abspath(os.path.expanduser(uri))
    return uri
