"""The pages in a real browser. Every test also fails on a console error or a request."""

import json
import shutil

import pytest

from ray_trackers.compare import compare
from tests.support.reports import as_json, column, run
from tests.support.run_files import write
from tests.support.sweep_files import AWKWARD, SweepFiles, awkward_sweep, random_sweep

pytestmark = pytest.mark.slow

QUIET = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync
"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, tmp_path):
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(90_000)
    file = tmp_path / "page.html"
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda sent: sent.url == file.as_uri() or faults.append(sent.url))

    def visit(source, *, has_charts=True):
        html = source if isinstance(source, str) else run(source, "--format", "html").stdout
        page.goto(write(file, html).as_uri())
        return drawn(page) if has_charts else page

    yield visit
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    return random_sweep(tmp_path_factory.mktemp("search"), 60, 12, cut_short=True)


def drawn(page):
    page.wait_for_selector("body[data-charts=drawn]")
    return page


def shown(page, heading="Trial"):
    number = page.locator("#board th").all_text_contents().index(heading) + 1
    return page.locator(f"#board tbody tr:not([hidden]) td:nth-child({number})").all_text_contents()


def scrolled_to(page, chart):
    page.evaluate(
        """(id) => new Promise((resolve) => {
            document.getElementById(id).scrollIntoView({block: "center"});
            requestAnimationFrame(() => requestAnimationFrame(resolve));
        })""",
        chart,
    )
    return drawn(page).locator(f"#{chart}")


def hover(page, chart, mark):
    """Point at the last `mark` of a chart, and return what is then said."""
    box = scrolled_to(page, chart).locator(mark).last.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    return page.locator(f"#{chart} .hovertext").text_content()


def hover_over_the_end_of_the_top_curve(page):
    x, y = scrolled_to(page, "curves").evaluate(
        """(chart) => {
            const path = [...chart.querySelectorAll("path.js-line")].at(-1);
            const end = path.getPointAtLength(path.getTotalLength());
            const { x, y } = end.matrixTransform(path.getScreenCTM());
            return [x, y];
        }"""
    )
    page.mouse.move(x - 2, y, steps=3)
    return page.locator("#curves .hovertext").text_content()


def test_the_leaderboard_sorts_and_filters_and_the_charts_follow(visit, search):
    page, trials = visit(search), as_json(search)["trials"]
    assert shown(page) == [trial["name"] for trial in trials]

    by_lr = [trial["name"] for trial in sorted(trials, key=lambda trial: trial["config"]["lr"])]
    page.click("#board th:text-is('lr')")
    assert shown(page) == by_lr
    page.press("#board th:text-is('lr')", "Enter")
    assert shown(page) == by_lr[::-1]
    for _ in range(2):
        page.click("#board th:text-is('loss')")
        assert shown(page, "loss")[-1] == "NaN"

    for typed, keeps in {
        "lr < 1e-3 adam": lambda t: t["config"]["lr"] < 1e-3 and t["config"]["optimizer"] == "adam",
        "batch_size=16": lambda t: t["config"]["batch_size"] == 16,
        "optimizer!=SGD": lambda t: t["config"]["optimizer"] != "sgd",
        "memoryerror": lambda t: t["status"] == "failed",
        "nothing-like-this": lambda t: False,
    }.items():
        page.fill("#filter", typed)
        expected = {trial["name"] for trial in trials if keeps(trial)}
        assert set(shown(page)) == expected
        assert scrolled_to(page, "curves").locator("path.js-line").count() == len(expected)
    page.fill("#filter", "")
    page.click("#controls [data-status='stopped early']")
    assert set(shown(page, "Status")) == {"stopped early"}
    assert page.text_content("#count") == f"{len(shown(page))} of 60 shown"


def test_hovering_names_a_trial_and_a_click_chooses_it(visit, search):
    page, names = visit(search), column(as_json(search), "name")
    assert page.locator(".chart").count() == page.locator(".chart .plot-container").count() == 10
    assert page.evaluate("document.getElementById('against-0').layout.xaxis.type") == "log"
    assert names[0] in hover_over_the_end_of_the_top_curve(page)
    assert names[0] in hover(page, "against-0", ".point")
    assert "lr: " in hover(page, "importances", ".point >> nth=0")
    said = hover(page, "timeline", ".point >> nth=30")
    page.mouse.down()
    page.mouse.up()
    page.wait_for_selector(f"#board tr[aria-selected]:has-text('{names[30]}')")
    assert names[30] in said
    assert page.text_content("#trial strong") == names[30]
    assert scrolled_to(page, "against-0").evaluate("chart => chart.data.at(-1).customdata") == [30]
    page.press("#board tr[aria-selected]", "ArrowDown")
    assert page.text_content("#trial strong") == names[31]
    page.click("#log")
    assert scrolled_to(page, "curves").evaluate("chart => chart.layout.yaxis.type") == "log"


def test_a_box_on_the_parallel_coordinates_filters(visit, search):
    page = visit(search)
    axis = scrolled_to(page, "parallel").locator(".shapelayer path").first.bounding_box()
    page.mouse.move(axis["x"] - 20, axis["y"] - 4)
    page.mouse.down()
    page.mouse.move(axis["x"] + 20, axis["y"] + axis["height"] / 2, steps=5)
    page.mouse.up()
    assert page.text_content("#ranges button").startswith("lr: ")
    kept = list(map(float, shown(page, "lr")))
    assert 15 < len(kept) < 45
    assert min(kept) > 7e-4
    page.click("#ranges button")
    assert len(shown(page)) == 60


def test_users_text_stays_text_in_the_charts_too(visit, tmp_path):
    page = visit(awkward_sweep(tmp_path / "<img src=x>"))
    assert page.locator("img, b, a").count() == 0
    for text in ("<b>lr</b>", "=1+1"):
        assert text in page.text_content("#parallel .xaxislayer-above")
        assert text in page.text_content("#importances")
    assert page.text_content("#curves .ytitle") == "=<b>loss"
    said = hover(page, "against-0", ".point")
    assert [text for text in AWKWARD if f"{text} = {AWKWARD[0]}" not in said] == []


def test_pbts_lineage_and_trials_of_one_result_are_drawn(visit, tmp_path):
    sweep = SweepFiles(tmp_path / "pbt")
    for lr, loss in ((1, 2), (2, 1)):
        sweep.add({"lr": lr}, [loss], start=lr)
    write(sweep.directory / "pbt_global.txt", json.dumps(["1", "0", 1, 1, {}, {"lr": 2}]))
    page = visit(sweep.save())
    assert "00001 went on from train_ab12c_00000" in hover(page, "lineage", ".point")
    assert "train_ab12c_00001" in hover(page, "search", ".point")


@pytest.mark.parametrize("results", [[], [0, 0], [float("nan"), float("inf")], [1e308, -5e-324]])
def test_a_page_with_little_to_draw_works(visit, sweep, results):
    for lr in (1, 2):
        sweep.add({"lr": lr}, results)
    page = visit(sweep.save())
    page.click("#log")
    assert len(shown(drawn(page))) == 2


def test_without_plotly_the_leaderboard_still_sorts(visit, search, monkeypatch):
    monkeypatch.setattr("ray_trackers.report.page.is_installed", lambda _: False)
    page = visit(search, has_charts=False)
    page.click("#board th:text-is('Trial')")
    assert shown(page) == sorted(shown(page))


def test_a_thousand_trials_sort_filter_and_hover(visit, tmp_path):
    page = visit(random_sweep(tmp_path / "large", 1000, 100))
    assert scrolled_to(page, "curves").locator("path.js-line").count() == 1000
    assert "train_ab12c_" in hover_over_the_end_of_the_top_curve(page)
    page.click("#board th:text-is('Trial')")
    page.fill("#filter", "ab12c_0099")
    assert shown(page) == [f"train_ab12c_0099{digit}" for digit in range(10)]
    assert scrolled_to(page, "curves").locator("path.js-line").count() == 10


def test_compare_draws_both_runs(visit, sweep):
    trials = [sweep.add({}, losses) for losses in ([4, 2, 1], [3, float("nan"), 0.5])]
    page = visit(compare(*trials).render("html"))
    assert page.locator(".chart").count() == 1
    box = page.locator("#metric-0 .point").last.bounding_box()
    page.mouse.move(box["x"], box["y"], steps=3)
    said = page.text_content("#metric-0 .hoverlayer .legend")
    assert "base: 1" in said
    assert "experimental: 0.5" in said
