"""The pages in a real browser. Every test also fails on a console error or a request."""

import json

import pytest

from ray_trackers.compare import compare
from tests.support.browser import chromium_browser, double_click, drag, drawn, scrolled_to, shown
from tests.support.processes import wait_until
from tests.support.reports import as_json, column, run
from tests.support.run_files import write
from tests.support.sweep_files import AWKWARD, SweepFiles, awkward_sweep, random_sweep, rough_sweep

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium_browser() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(90_000)
    file = tmp_path / "page.html"
    ours = {file.as_uri(), (tmp_path / "other.html").as_uri()}
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda sent: sent.url in ours or faults.append(sent.url))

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


def ticks(page, chart, axis):
    """Return the place of each label on an axis, from 0 to 1."""
    found = scrolled_to(page, chart).evaluate(f"chart => chart.layout.{axis}")
    return dict(zip(found["ticktext"], found["tickvals"], strict=True))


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
    page.mouse.move(x - 2, round(y), steps=3)  # The next curve is only a pixel away.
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
    assert names[0] in hover_over_the_end_of_the_top_curve(page)
    assert names[0] in hover(page, "against-0", ".point")
    decades = ticks(page, "against-0", "xaxis")
    assert decades["0.01"] - decades["0.001"] == pytest.approx(decades["0.001"] - decades["1e-4"])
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


def test_a_zoom_outlasts_a_click_but_not_a_double_click_or_a_filter(visit, sweep):
    for lr in (1, 2, 3):
        sweep.add({"lr": lr}, [lr])
    page = visit(sweep.save())

    def span():
        return scrolled_to(page, "against-0").evaluate("({layout}) => layout.xaxis.range")

    whole, area = span(), page.locator("#against-0 .nsewdrag")
    for undo in (lambda: double_click(area), lambda: page.fill("#filter", "lr<3")):
        drag(page, area.bounding_box(), (0.2, 0.2), (0.7, 0.7))
        wait_until(lambda: span() != whole)
        zoomed = span()
        page.locator("#board tbody tr").nth(1).click()
        assert span() == zoomed
        undo()
        wait_until(lambda zoomed=zoomed: span() != zoomed)
        page.locator("#board tbody tr").nth(0).click()
        assert span() == whole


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


def test_every_trial_is_drawn_and_none_flattens_the_rest(visit, tmp_path):
    page = visit(rough_sweep(tmp_path / "rough"))
    assert page.text_content(".tiles .card:has-text('Ended in NaN') strong") == "5"
    charts = {
        key.removeprefix("train_loop_config/"): f"against-{number}"
        for number, key in enumerate(page.locator("figcaption").all_text_contents())
    }
    assert [scrolled_to(page, id).locator(".point").count() for id in charts.values()] == [24] * 6

    losses = ticks(page, charts["learning_rate"], "yaxis")
    assert list(losses) == ["0.2", "0.5", "1e12", "NaN", "no value"]
    assert losses["0.5"] - losses["0.2"] > 0.3
    decays = ticks(page, charts["weight_decay"], "xaxis")
    assert decays == pytest.approx({"0": 0, "1e-5": 0.13, "0.01": 1})
    assert "null" in ticks(page, charts["max_grad_norm"], "xaxis")
    assert "00017" in hover(page, charts["max_grad_norm"], ".point")
    models = page.locator(f"#{charts['model_name_or_path']} .xtick").all_text_contents()
    assert models == ["bert…", "distilbert…", "roberta…"]
    assert set(ticks(page, "parallel", "xaxis")) == {*charts, "loss"}

    page.uncheck("#log")
    curves = scrolled_to(page, "curves")
    assert curves.evaluate("chart => chart.layout.yaxis.range[1]") < 3
    assert "1 off the scale" in curves.text_content()
    double_click(curves.locator(".nsewdrag"))
    page.wait_for_function(
        "() => document.getElementById('curves').layout.yaxis.range[1] > 1e12", timeout=20_000
    )


def test_the_filter_the_keyboard_and_the_failures(visit, tmp_path, monkeypatch):
    monkeypatch.setattr("ray_trackers.report.page.is_installed", lambda _: False)
    page = visit(rough_sweep(tmp_path / "rough"), has_charts=False)
    page.press("#board th:text-is('Trial')", "Tab")
    assert page.text_content(":focus") == "loss"

    for typed, said in {
        "lrr<1": "no column is named “lrr”",
        "learning_rate<small": "“small” is not a number",
        "status>a": "status holds no numbers, so use = or !=",
    }.items():
        page.fill("#filter", typed)
        assert (page.text_content("#problem"), len(shown(page))) == (f"Not applied: {said}.", 24)
    page.fill("#filter", "nothing-like-this")
    assert page.text_content("#trial") == "No trial matches the filters."
    page.fill("#filter", "train_loop_config/weight_decay==0 max_grad_norm>0 learning_rate<1e-4")
    assert shown(page) == ["train_ab12c_00003", "train_ab12c_00000"]
    assert page.text_content("#trial strong") == "train_ab12c_00003"

    page.goto(write(tmp_path / "other.html", "").as_uri())
    page.go_back()
    page.wait_for_selector("#count:text-is('2 of 24 shown')")
    page.fill("#filter", "")
    page.click("#nan")
    assert shown(page, "loss") == ["NaN"] * 5

    messages = page.locator(".failure summary")
    assert messages.all_text_contents() == ["OSError: HTTP 503", "OSError: HTTP 401"]
    messages.first.click()
    page.click(".failure button:text-is('train_ab12c_00002')")
    assert (page.text_content("#trial strong"), len(shown(page))) == ("train_ab12c_00002", 24)
    assert page.text_content("#trial pre").endswith("OSError: HTTP 503")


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


def test_compare_has_what_got_worse_on_its_first_screen(visit, sweep):
    base = sweep.add({"lr": 1}, [{f"task{n:02}/loss": 10 for n in range(15)}])
    experimental = sweep.add({"lr": 2}, [{f"task{n:02}/loss": n for n in range(15)}])
    checked = compare(base, experimental, fail_if_worse=["task01/loss:min", "task12/loss:min"])
    page = visit(checked.render("html"), has_charts=False)
    for title, first in {
        "Checks": "task12/loss:min",
        "Config": "lr",
        "Metrics": "task14/loss",
    }.items():
        card = page.locator(f".card:has(h2:has-text('{title}'))")
        assert card.locator("td").first.text_content() == first
        assert card.evaluate("card => card.getBoundingClientRect().bottom < innerHeight")


def test_compare_draws_both_runs(visit, sweep):
    trials = [sweep.add({}, losses) for losses in ([4, 2, 1], [3, float("nan"), 0.5])]
    page = visit(compare(*trials).render("html"))
    assert page.locator(".chart").count() == 1
    box = page.locator("#metric-0 .point").last.bounding_box()
    page.mouse.move(box["x"], box["y"], steps=3)
    said = page.text_content("#metric-0 .hoverlayer .legend")
    assert "base: 1" in said
    assert "experimental: 0.5" in said
