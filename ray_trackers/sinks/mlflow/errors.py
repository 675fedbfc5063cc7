"""Sorting MLflow's errors: retry it, drop the refused value, or stop until a person steps in.

Codes alone do not tell: MLflow's SQL store calls every error of SQLAlchemy's BAD_REQUEST or
TEMPORARILY_UNAVAILABLE, and its file store calls every error INTERNAL_ERROR.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from mlflow.exceptions import MlflowException, RestException
from requests import Response

from ray_trackers.sinks.api import (
    BadValueError,
    FatalError,
    ThrottledError,
    TransientError,
    explain,
    seconds_to_wait,
)
from ray_trackers.sinks.mlflow.replies import watched

_REFUSED_LOGIN = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")
_REFUSED_VALUE = (
    "INVALID_PARAMETER_VALUE",
    "BAD_REQUEST",
    "MALFORMED_REQUEST",
    "MAX_BLOCK_SIZE_EXCEEDED",
)
_OVER_QUOTA = ("QUOTA_EXCEEDED", "RESOURCE_LIMIT_EXCEEDED")
_SWITCHED_OFF = ("NOT_IMPLEMENTED", "FEATURE_DISABLED")
#: HTTP statuses that the same request would get again: the server or a proxy is set up so.
_MISCONFIGURED = (406, 410, 411, 415, 431, 451, 505)

#: Databricks' registries refuse these in the client, as INTERNAL_ERROR.
_UNSUPPORTED = re.compile(
    r"is unsupported for models in|Unable to load model metadata|signature metadata"
    r"|signature that includes only inputs"
)
#: EEXIST, ENOTDIR, EISDIR, and ENAMETOOLONG on Linux and on macOS.
_NO_SUCH_PATH = re.compile(r"\[Errno (17|20|21|36|63)\]")
_REFUSED_BY_STORE = re.compile(
    r"cannot contain NUL|Incorrect string value|Illegal mix of collations|Data too long"
    r"|Changing param values is not allowed|\((EntityTooLarge|KeyTooLongError)\)"
)
_DATABASE_TROUBLE = re.compile(
    r"\(\w+(\.\w+)*\.(Interface|Internal|Database|ReadOnly\w*|InFailedSql\w*)(Error)?\)"
    r"|QueuePool limit|invalid transaction"
)
_FOR_A_PERSON = re.compile(
    r"CERTIFICATE_VERIFY_FAILED|out-of-date database schema|password authentication failed"
    r"|Access denied for user|Could not find a registered|Unable to locate credentials"
    r"|\((AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket)\)|\[Errno (13|30)\]"
    r"|disabled due to the mlflow server running with|Cannot disable workspaces"
    r"|Reading Databricks credential configuration failed|[Ii]nvalid (url|URL)"
    r"|Exceeded \d+ redirects"
    r"|readonly database|file is not a database|Unknown database|database \S+ does not exist"
)
#: What to install for a module that MLflow imports only once a store needs it.
_PACKAGES = {
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "azure": "azure-storage-blob azure-identity",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
}

_T = TypeVar("_T")


class PathRefusedError(BadValueError):
    """The file store cannot keep a key as a path. It has kept what came before in the batch."""


class QuotaError(BadValueError):
    """A limit of the service is reached."""


class UnsupportedError(FatalError):
    """The service says that it lacks this feature."""


class NotFoundError(TransientError):
    """A bare 404: from a server without this endpoint, or from a gateway whose server is down."""


@contextlib.contextmanager
def classified_errors(extra_seconds: float = 0.0) -> Iterator[None]:
    """Raise MLflow's errors as the three kinds that the pipeline knows."""
    with watched(extra_seconds) as exchange:
        try:
            yield
        except (BadValueError, FatalError, TransientError):
            raise
        except Exception as error:
            raise _classify(error, exchange.reply) from error


@contextlib.contextmanager
def refusal_is_fatal() -> Iterator[None]:
    """For calls that carry no value which could be left out."""
    try:
        with classified_errors():
            yield
    except BadValueError as error:
        raise FatalError(f"the store refuses the run: {error}") from error


def unless_refused(call: Callable[[], _T], probe: Callable[[], object] | None) -> _T:
    """Return what `call` does, or raise `BadValueError` if the server refuses it for good.

    A gateway in front of a server that restarts may refuse every request for a while. So a refusal
    counts only if it comes twice, and `probe`, a request to the same server, succeeds in between.
    """
    for is_last in (False, True):
        try:
            with classified_errors():
                return call()
        except QuotaError as error:  # A person can raise it, so the model is kept for `sync`.
            raise FatalError(f"the registry is full: {error}") from error
        except (BadValueError, UnsupportedError, NotFoundError) as error:
            if probe is None and isinstance(error, NotFoundError):
                raise
            if is_last:
                raise BadValueError(str(error)) from error
        if probe is not None:
            try:
                with classified_errors():
                    probe()
            except (BadValueError, UnsupportedError) as error:
                raise NotFoundError(str(error)) from error
    raise AssertionError("the second try returns or raises")


def _classify(error: Exception, reply: Response | None) -> Exception:
    code, text = getattr(error, "error_code", ""), explain(error)
    # SQLAlchemy goes on to quote the statement, whose values could be taken for a cause.
    cause = str(error).partition("[SQL:")[0]
    text = text.partition(" [SQL:")[0]
    status = reply.status_code if reply is not None and not reply.ok else None
    if status and not isinstance(error, OSError) and f" {status} " not in text:
        text = f"HTTP {status}: {text}"
    if isinstance(error, ModuleNotFoundError):
        module = (error.name or "").partition(".")[0]
        return FatalError(f"MLflow lacks a package: pip install {_PACKAGES.get(module, module)}")
    if code in _REFUSED_LOGIN or status in (401, 403, 407):
        return FatalError(f"the server refuses the credentials: {text}")
    if code == "RESOURCE_DOES_NOT_EXIST" or "must be in the 'active' state" in cause.lower():
        return FatalError(f"a run or its experiment was deleted, or never existed: {text}")
    if code in _SWITCHED_OFF or status in (405, 501) or _UNSUPPORTED.search(cause):
        return UnsupportedError(text)
    # MLflow gives any 404 this code, but only the service itself names it in a JSON reply.
    if code == "ENDPOINT_NOT_FOUND" and isinstance(error, RestException):
        return UnsupportedError(text)
    if status in _MISCONFIGURED or _FOR_A_PERSON.search(cause):
        return FatalError(text)
    if status == 404:
        return NotFoundError(text)
    if code in _OVER_QUOTA:
        return QuotaError(text)
    if _NO_SUCH_PATH.search(cause):  # Without the path, which differs from run to run.
        return PathRefusedError("the store cannot keep this name as a path")
    if _REFUSED_BY_STORE.search(cause) or status in (413, 414, 422):
        return BadValueError(text)
    if (code in _REFUSED_VALUE or status == 400) and not _DATABASE_TROUBLE.search(cause):
        return BadValueError(text)
    if reply is not None and (seconds := seconds_to_wait(reply)):
        return ThrottledError(text, seconds)
    is_plain = isinstance(error, MlflowException | OSError)
    return TransientError(text if is_plain else f"{type(error).__name__}: {text}")
