import base64
import json
import pickle
import time
from urllib.parse import quote, quote_plus

import pytest

from ray_trackers.common import secrets
from ray_trackers.common.secrets import Secret, explain, pickle_with_secrets, redact, redact_value
from ray_trackers.sinks import MLflowSink
from ray_trackers.sinks.destinations import destination_of


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://admin@srv:hunter2@h/db", "postgresql://admin@srv:***@h/db"),
        ("postgresql://u:hunter2/x@h/db", "postgresql://u:***@h/db"),
        ("postgresql://u:12/x@h/db", "postgresql://u:***@h/db"),
        ("postgresql://u:hunter 2@h/db", "postgresql://u:***@h/db"),
        ("mysql+pymysql://u:p@ss/w#r?d@h:3306/db", "mysql+pymysql://u:***@h:3306/db"),
        ("postgresql://u:pw@h/db?user=me@x.org", "postgresql://u:***@h/db?user=me@x.org"),
        ("redis://:hunter2@h:6379/0", "redis://:***@h:6379/0"),
        ("https://TOKEN@example.com/repo.git", "https://***@example.com/repo.git"),
        ("https://TOKEN:x-oauth-basic@h/r", "https://***:x-oauth-basic@h/r"),
        ("https://me@x.org:hunter2@h/r", "https://me@x.org:***@h/r"),
        ("git+https://u:p@ss@h/r.git@main", "git+https://u:***@h/r.git@main"),
        ("s3://AKIA:a/b+c@bucket/key", "s3://AKIA:***@bucket/key"),
        ("https://h/x?a=1&sig=abc", "https://h/x?a=1&sig=***"),
        ('["http://a:80","ftp://u:pw@b"]', '["http://a:80","ftp://u:***@b"]'),
    ],
)
def test_credentials_in_uris_are_hidden(uri, shown):
    assert redact_value(uri) == shown
    assert redact(f"cannot reach {uri} just now") == f"cannot reach {shown} just now"


@pytest.mark.parametrize(
    "text",
    [
        "https://medium.com/@someone/post",
        "http://localhost:8080/users/@me",
        "http://[::1]:8080/a@b",
        "https://example.com:8443?mail=me@x.org",
        "https://example.com?mail=me@x.org",
        "git+https://github.com/org/repo.git@v1",
        "ssh://git@github.com:22/org/repo.git",
        "ssh://git@github.com:org/repo.git",
        "abfss://container@account.dfs.core.windows.net/data",
        "docker://ubuntu:24.04@sha256:abc",
        "postgresql://reader@h:5432/db",
        "postgresql://h:5432/db?user=me@x.org",
        "postgresql://h:5432/db is down, so write to me@x.org",
        '{"url":"http://h:80","mail":"me@x.org"}',
    ],
)
def test_ordinary_uris_stay(text):
    assert redact(text) == redact_value(text) == text


def test_a_secret_is_hidden_however_an_error_spells_it():
    token = "t0k/en+\\é 'x"
    assert Secret(f"\ufeff{token}\r\n").value == token
    login = base64.b64encode(f"me:{token}".encode()).decode()
    spellings = [token, quote(token), quote_plus(token), login, json.dumps(token)[1:-1]]
    for spelling in [*spellings, repr(token)[1:-1], repr(token.encode())[2:-1]]:
        assert explain(ValueError(f"bad header: Basic {spelling}.")) == "bad header: Basic ***."


def test_secrets_are_known_from_uris_variables_and_the_pipe(monkeypatch):
    piped = pickle_with_secrets(Secret("from-the-pipe"))
    secrets._known.clear()
    pickle.loads(piped)
    Secret("postgresql://u:p%40ssword@h/db")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from-a-variable\n")
    assert redact("from-the-pipe, p@ssword, from-a-variable, h/db") == "***, ***, ***, h/db"


def test_a_short_secret_garbles_neither_data_nor_other_words():
    Secret("test"), Secret("1"), Secret("mysql://mlflow:mlflow@h/db"), Secret("k" * 40)
    assert redact("mlflow: the latest 1 of test") == "mlflow: the latest 1 of ***"
    assert redact_value(f"the test split, key={'k' * 40}") == "the test split, key=***"


def test_a_destination_keeps_its_name_whatever_secrets_are_known():
    sink = MLflowSink("https://me@tracking.example.org", experiment_name="hunter2")
    Secret("hunter2"), Secret("tracking.example.org")
    destination = destination_of(sink)
    assert destination.description == "mlflow https://me@tracking.example.org (hunter2)"
    assert destination.options["experiment_name"] == "hunter2"


@pytest.mark.parametrize("piece", ["a@", "a:", "://", "@/", "?key", "http://a:", "A", "1"])
@pytest.mark.parametrize("scheme", ["https://", "mysql://u:", "s3://u:"])
def test_redacting_takes_linear_time(scheme, piece):
    started = time.process_time()
    redact(scheme + piece * (100_000 // len(piece)) + " @")
    assert time.process_time() - started < 1
