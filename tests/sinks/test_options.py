import codecs
import pickle

import pytest

from ray_trackers.sinks import MLflowSink, WandbSink


@pytest.fixture
def found_key(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://localhost")

    def found_key(**options):
        sink = WandbSink("p", mode="online", **options)
        sink.prepare(None)
        return sink.key.value

    return found_key


def from_hook():
    return "hook"


def test_the_order_in_which_a_wandb_key_is_found(found_key, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_SETUP_API_KEY_HOOK", f"{__name__}.from_hook")
    assert found_key() == "hook"
    (tmp_path / "netrc").write_text("machine localhost login user password " + "1" * 40)
    assert found_key() == "1" * 40
    monkeypatch.setenv("WANDB_API_KEY", "variable")
    assert found_key() == "variable"
    (tmp_path / "key").write_text("file")
    assert (found_key(api_key_file=tmp_path / "key"), found_key(api_key="given")) == (
        "file",
        "given",
    )
    with pytest.raises(ValueError, match="only one"):
        found_key(api_key_file=tmp_path / "key", api_key="given")


@pytest.mark.parametrize(
    "saved", [codecs.BOM_UTF8 + b"abc123\r\n", "abc123\r\n".encode("utf-16"), b"\n 'abc123' \n\n"]
)
def test_a_key_file_as_people_save_it(found_key, tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    assert found_key(api_key_file=tmp_path / "key") == "abc123"


def test_a_bad_key_file_is_named_and_not_quoted(found_key, tmp_path):
    (tmp_path / "key").write_text("\nexport KEY=abc123")
    with pytest.raises(ValueError, match="key, line 2") as raised:
        found_key(api_key_file=tmp_path / "key")
    assert "abc123" not in str(raised.value)


@pytest.mark.parametrize(
    "build",
    [
        lambda: WandbSink("p", api_key="s3cret"),
        lambda: WandbSink("p", settings={"api_key": "s3cret"}),
        lambda: MLflowSink("http://host", tracking_token="s3cret"),
        lambda: MLflowSink("postgresql://me:s3cret@host/db", registry_uri="https://me:s3cret@host"),
        lambda: MLflowSink("mysql://me:a/s3cret@b@host/db"),
        lambda: MLflowSink("postgresql://host/db?password=s3cret"),
    ],
)
def test_secrets_are_in_no_pickle_repr_or_option(build):
    sink = build()
    assert "s3cret" not in f"{pickle.dumps(sink)} {sink!r} {sink.options()} {vars(sink)}"
