"""`watch --serve`: the server, and the page in a real browser."""

import contextlib
import http.client
import math
import subprocess
import sys
import threading
import time

import pytest

from ray_trackers.events import records
from ray_trackers.watch.server import PageServer
from tests.support.browser import chromium_browser, drag, drawn, scrolled_to, shown
from tests.support.pages import Page
from tests.support.processes import environment, wait_until
from tests.support.sweep_files import AWKWARD


def test_the_server_answers_its_own_host_alone_and_only_reads(sweep, watch):
    trial = sweep.start({"lr": 1}).report(1)
    trial.end()

    def ask(path="/update", method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode(), answer.getheader("ETag")

    with PageServer(watch(sweep.directory), 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            assert server.server_address[0] == "127.0.0.1"
            for host in ("evil.example", "127.0.0.1.evil.example", "localhost:1@evil.example", ""):
                status, text, _ = ask("/", Host=host)
                assert (status, trial.name in text) == (403, False)
            assert ask(Host="localhost:8080")[0] == 200  # Through a tunnel.
            assert {ask(method=method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
            assert ask(f"/{trial.journal.path.relative_to(sweep.directory)}")[0] == 404

            _, text, version = ask()
            assert (Page(text).data["trials"][0]["value"], len(text) < 30_000) == (1, True)
            assert ask(**{"If-None-Match": version})[:2] == (304, "")
            sweep.start({"lr": 2})
            wait_until(lambda: ask(**{"If-None-Match": version})[0] == 200)
        finally:
            server.shutdown()


@pytest.fixture
def served(sweep):
    """Yield the command's process and its page. An error, or a request elsewhere, fails."""
    command = [sys.executable, "-m", "ray_trackers", "watch", str(sweep.directory), "--serve"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": environment()}
    with subprocess.Popen(command, **options) as process, chromium_browser() as browser:
        try:
            url, faults = process.stdout.readline().split()[1], []
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.set_default_timeout(90_000)
            page.on("console", lambda said: said.type == "error" and faults.append(said.text))
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
            page.goto(url)
            yield process, page
        finally:
            process.kill()
    assert [
        fault for fault in faults if not fault.startswith("Failed to load resource: net::")
    ] == []


def ranges(page, chart):
    return scrolled_to(page, chart).evaluate(
        "({layout}) => [layout.xaxis.range, layout.yaxis.range]"
    )


@pytest.mark.slow
def test_the_page_follows_the_sweep_and_keeps_what_the_reader_set(sweep, served):
    process, page = served
    assert page.text_content("#state") == "waiting for the first trial"
    trials = [sweep.start({"lr": lr, "kind": "ab"[lr % 2]}) for lr in range(1, 9)]
    page.wait_for_selector("#count:text-is('8 of 8 shown')")
    for lr, trial in enumerate(trials, start=1):
        trial.report(*(lr + 1 / step for step in range(1, 6)))
    page.wait_for_selector("#importances .point")

    axis = scrolled_to(page, "parallel").evaluate("({layout}) => layout.xaxis.ticktext").index("lr")
    line = scrolled_to(page, "parallel").locator(".shapelayer path").nth(axis).bounding_box()
    drag(page, line | {"x": line["x"] - 20, "width": 40}, (0, -0.02), (1, 0.8))
    page.click("#controls [data-status=running]")
    for _ in range(2):
        page.click("#board th:text-is('lr')")
    page.fill("#filter", "kind=a")
    page.click(f"#board tr:has-text('{trials[5].name}')")
    assert shown(page, "lr") == ["8", "6", "4"]
    whole = ranges(page, "curves")
    drag(page, page.locator("#curves .nsewdrag").bounding_box(), (0.2, 0.2), (0.7, 0.7))
    wait_until(lambda: ranges(page, "curves") != whole)
    zoomed = ranges(page, "curves")
    page.focus("#filter")

    trials[3].report(1e9)  # It would move both axes.
    trials[7].add(records.Failure, attempt=1, traceback="KeyError: 'x'")
    trials[7].end("failed")
    for lr, kind in [(5, "a"), (0.5, "a"), (7, "b")]:
        sweep.start({"lr": lr, "kind": kind}).report(2, math.nan)
    sweep.add(records.Alert, kind="user", title=" ".join(AWKWARD))
    page.wait_for_selector("#activity td:has-text('<b>lr</b>')")
    page.wait_for_selector("#count:text-is('3 of 11 shown')")
    assert page.locator("img, b, a").count() == 0
    assert shown(page, "lr") == ["6", "5", "4"]
    assert all(text.endswith(" ago") for text in shown(page, "Last result"))
    assert page.text_content("#trial strong") == trials[5].name
    assert page.evaluate("document.activeElement.id") == "filter"
    assert ranges(page, "curves") == zoomed
    assert page.locator("#curves").evaluate("chart => chart.data.some(({y}) => y.includes(1e9))")

    page.click(".failure summary")
    sweep.die()
    page.wait_for_selector("#state:has-text('died')")
    assert page.text_content("#count") == "0 of 11 shown"
    assert page.locator(".failure details[open]").count() == 1
    page.click("#controls button:text-is('running 0')")
    assert shown(drawn(page), "lr") == ["8", "6", "5", "4"]
    assert page.text_content("#connection") == ""
    process.terminate()
    page.wait_for_selector("#connection:has-text('Not up to date')")
    assert process.wait(60) == 0


@pytest.mark.slow
@pytest.mark.timed
def test_a_new_result_shows_within_five_seconds(sweep, served):
    page, trial = served[1], sweep.start({}).report(9, 8)
    page.wait_for_selector("#curves .js-line", state="attached")
    start = time.monotonic()
    trial.report(0.125)
    page.wait_for_selector(".tiles strong:text-is('0.125')")
    assert time.monotonic() - start < 5
