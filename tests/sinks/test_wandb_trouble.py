"""The real W&B client, and a server that throttles, trails its writes, or loses its storage."""

import itertools
import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
import trustme

from ray_trackers.sinks import FatalError
from ray_trackers.sinks.shared.throttling import seconds_to_wait
from ray_trackers.sinks.wandb.core import kill_core
from ray_trackers.sinks.wandb.server import Server
from tests.support.delivering import Bench
from tests.support.processes import wait_until
from tests.support.trackers import WANDB_KEY
from tests.support.troubled_proxy import Reply


def is_our_poll(body):
    return b"{ summaryMetrics historyTail " in body


def inits(directory):
    return len(list(directory.glob("wandb/run-*")))


def test_refused_polls_restart_nothing_and_are_heeded(tmp_path, wandb_online, wandb_behind):
    polls = []

    def trouble(path, body):
        if is_our_poll(body):
            polls.append(time.monotonic())
            return Reply(429, headers=(("RateLimit-Reset", "2"),)) if len(polls) in (3, 4) else None

    bench = Bench(tmp_path, wandb_behind(trouble))
    bench.start(live=True)

    def log_until_polled():
        bench.log({"loss": bench.results})
        bench.tell(live=True)
        return len(polls) >= 3

    wait_until(log_until_polled, interval=0.2)
    bench.end()
    bench.tell(live=False)

    assert not bench.finish().pending
    run = wandb_online.only_run()
    assert (run.status, run.values("loss")) == ("finished", list(range(bench.results)))
    assert (inits(tmp_path), wandb_online.server.rows_received) == (1, bench.results)
    pauses = [later - earlier for earlier, later in itertools.pairwise(polls)]
    assert min(pauses) > 0.9
    assert min(pauses[2:4]) >= 2
    assert ["is failing: the server answers HTTP 429" in t for t in bench.warnings()] == [True]


def test_stale_reads_repeat_no_row_even_after_the_core_dies(tmp_path, wandb_online):
    server = wandb_online.server
    server.lag = 5
    bench = Bench(tmp_path, wandb_online.sink())
    bench.log({"loss": 0})
    bench.start(live=True)
    wait_until(lambda: bench.standing().cursor.state.get("sent", {}).get("lag"))
    kill_core()
    bench.log({"loss": 1})
    bench.end()
    bench.tell(live=False)

    assert not bench.finish().pending
    run = wandb_online.only_run()
    assert (run.status, run.values("loss"), server.rows_received) == ("finished", [0, 1], 2)


def test_broken_storage_costs_no_row_and_no_status(tmp_path, wandb_online, wandb_behind):
    answers = [403]
    bench = Bench(tmp_path, wandb_behind(lambda p, _: answers[-1] if "/upload/" in p else None))
    bench.log_image({"loss": 0})
    bench.log_artifact({"weights": b"1"})
    bench.log({"loss": 1})
    bench.end("failed")
    bench.start()
    wait_until(lambda: bench.standing().cursor.closed)
    bench.make_way()

    run, standing = wandb_online.only_run(), bench.standing()
    assert (run.status, run.values("loss"), wandb_online.files(run)) == ("failed", [0, 1], {})
    assert (standing.pending_artifacts, standing.pending_results) == (2, 0)
    assert "did not take a media file" in standing.cursor.error

    answers.append(None)
    bench.sync(WANDB_API_KEY=WANDB_KEY)
    run = wandb_online.only_run()
    assert (run.status, wandb_online.server.rows_received) == ("failed", 2)
    files = wandb_online.files(run)
    assert files[run.values("picture")[0]["path"]].startswith(b"\x89PNG")
    assert (files["model/weights"], len(run.raw.artifacts), bench.snapshots()) == (b"1", 1, [])


def test_media_that_the_core_gave_up_on_land_before_the_run_ends(
    tmp_path, wandb_online, wandb_behind
):
    refused = set()

    def refuse_each_once(path, body):
        if path.endswith(".png") and (name := path.rpartition("/")[2]) not in refused:
            refused.add(name)
            return 403

    bench = Bench(tmp_path, wandb_behind(refuse_each_once))
    for shade in range(2):
        bench.log_image({"loss": shade}, shade)
    bench.end()
    assert (bench.deliver().pending, inits(tmp_path), bench.warnings()) == (False, 1, [])
    run = wandb_online.only_run()
    assert [picture["path"] in run.raw.files for picture in run.values("picture")] == [True] * 2


def test_an_upload_in_flight_holds_back_no_row(tmp_path, wandb_online, wandb_behind):
    release = threading.Event()

    def trouble(path, body):
        if path.endswith("/big"):
            release.wait(60)

    bench = Bench(tmp_path, wandb_behind(trouble))
    bench.log_artifact({"big": b"1"})
    bench.log({"loss": 1})
    bench.end()
    bench.start()
    wait_until(lambda: wandb_online.server.rows_received, timeout=30)
    release.set()
    assert not bench.finish().pending
    assert wandb_online.files(wandb_online.only_run())["model/big"] == b"1"


def test_a_run_that_is_deleted_at_its_first_row_stops(tmp_path, wandb_online):
    bench = Bench(tmp_path, wandb_online.sink())
    bench.log({"loss": 0})
    bench.start(live=True)
    wait_until(lambda: wandb_online.server.rows_received, interval=0.01)
    wandb_online.server.runs.clear()
    bench.log({"loss": 1})
    bench.tell(live=True)
    assert "was deleted" in bench.finish().cursor.error


def test_a_run_that_the_server_refuses_stops_with_its_words(tmp_path, wandb_behind):
    refusal = Reply(403, json.dumps({"errors": [{"message": "permission denied"}]}))
    bench = Bench(tmp_path, wandb_behind(lambda _, body: refusal if b"Upsert" in body else None))
    cursor = bench.deliver().cursor
    assert cursor.stopped
    assert re.match("the server refuses the run: .*permission denied", cursor.error)


def test_a_launchers_variables_change_neither_id_nor_config(tmp_path, wandb_online, monkeypatch):
    (sweep := tmp_path / "sweep.yaml").write_text("lr:\n  value: 8\n")
    variables = {"LAUNCH": "True", "CONFIG": '{"lr": 9}', "RUN_ID": "theirs", "SWEEP_ID": "s"}
    for name, value in (variables | {"SWEEP_PARAM_PATH": sweep, "RESUME": "must"}).items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    bench = Bench(tmp_path, wandb_online.sink(), config={"lr": 1})
    bench.deliver()
    run = wandb_online.only_run()
    assert (run.raw.id, run.config) == (bench.info.id, {"lr": 1})


def test_queries_use_the_sdks_certificates_headers_and_proxy(tmp_path, monkeypatch):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["X-Team"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    headers = {"x_extra_http_headers": {"X-Team": "vision"}}
    with (
        HTTPServer(("127.0.0.1", 0), Handler) as tls,
        HTTPServer(("127.0.0.1", 0), Handler) as proxy,
    ):
        tls.socket = context.wrap_socket(tls.socket, server_side=True)
        for server in (tls, tls, proxy):
            threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{tls.server_port}"
        with pytest.raises(FatalError, match="CERTIFICATE_VERIFY_FAILED"):
            Server(url, WANDB_KEY, headers, pytest.fail).check_key()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        Server(url, WANDB_KEY, headers, pytest.fail).check_key()
        monkeypatch.setenv("WANDB_HTTP_PROXY", f"http://127.0.0.1:{proxy.server_port}")
        Server("http://127.0.0.1:9", WANDB_KEY, headers, pytest.fail).check_key()
    assert seen == [("/graphql", "vision"), ("http://127.0.0.1:9/graphql", "vision")]


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        (429, {"Retry-After": "soon", "RateLimit-Reset": "3"}, 3),
        (200, {"RateLimit-Remaining": "0", "RateLimit-Reset": "4.5"}, 4.5),
        (200, {"RateLimit-Remaining": "50", "RateLimit-Reset": "4"}, 0),
        (429, {"RateLimit-Reset": "1800000000"}, 300),
    ],
)
def test_the_wait_that_a_reply_asks_for(status, headers, seconds):
    reply = requests.Response()
    reply.status_code = status
    reply.headers.update(headers)
    assert seconds_to_wait(reply) == seconds
