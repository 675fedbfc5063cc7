import csv
import io
import json
import math
import re
import sys

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from ray_trackers.compare import CompareError, compare
from ray_trackers.compare.render.tables import document
from ray_trackers.pages.terminal import print_tables
from tests.support.pages import Page
from tests.support.run_files import pair, tune_trial, usage, write_json, write_lines

AWKWARD = [
    "<img src=x>",
    "[bold]a:smile:",
    "[link](page) *a* _b_ &amp;",
    "a|b\\|c",
    "`tick``",
    '"quoted"',
    "=1+1",
    "@all",
    "损失",
]


@pytest.fixture
def awkward(tmp_path):
    """Users' text in metric names, config, run names, tags, the dataset and the notes."""
    trials = []
    for side, name in enumerate(["<img src=x>", "=1+1"]):
        results = [{**dict.fromkeys(AWKWARD, side + n), "<img>": "text"} for n in range(2)]
        trial = tune_trial(tmp_path / name, results, {key: key * side for key in AWKWARD})
        trials.append(usage(trial, "=<img>", [{"@<img>": side}]))
    return compare(*trials, dataset="+<img>", fail_if_worse=["<img src=x>:min"])


def table_lines(comparison):
    return [" ".join(line.split()) for line in comparison.render().splitlines()]


def csv_rows(comparison):
    return list(csv.DictReader(io.StringIO(comparison.render("csv").removeprefix("\ufeff"))))


@pytest.mark.parametrize(
    ("name", "base", "experimental", "line"),
    [
        ("reward", -5.399, -5.391, "reward -5.399 -5.391 +0.008 +0.148% better"),
        ("misses", 0, 0, "misses 0 0 0 0%"),
        ("misses", 0, 1, "misses 0 1 +1 n/a"),
        ("lr", 1e-5, 2e-5, "lr 1e-05 2e-05 +1e-05 +100%"),
        ("sentiment", 1500, 3000, "sentiment 1,500 3,000 +1,500 +100%"),
        ("time_total_s", 66.5, 133, "time_total_s 66.5 s 133 s +66.5 s +100%"),
        ("loss", 1.000001, 1.000002, "loss 1.000001 1.000002 +1e-06 +0.0001% worse"),
        ("loss", 1.0, math.nan, "loss 1 NaN n/a n/a worse"),
    ],
)
def test_a_row_of_the_table(tmp_path, name, base, experimental, line):
    assert line in table_lines(compare(*pair(tmp_path, {name: base}, {name: experimental})))


def test_the_table_lists_what_one_side_has(tmp_path):
    lines = table_lines(compare(*pair(tmp_path, {"old": 1.5}, {"new": 2.5})))
    assert lines[lines.index("Only in the base run") + 3] == "old 1.5"
    assert lines[lines.index("Only in the experimental run") + 3] == "new 2.5"
    assert lines[-1] == "Note: the runs have no metric in common"


@pytest.mark.parametrize("width", [30, 80])
def test_a_narrow_terminal_folds_names_and_never_numbers(tmp_path, width):
    name = "z" * 100
    console = Console(file=io.StringIO(), width=width)
    print_tables(document(compare(*pair(tmp_path, {name: 1234567}, {name: 2469134}))), console)
    table = console.file.getvalue().partition("Verdict")[2]
    assert {"1,234,567", "2,469,134", "+1,234,567", "+100%"} <= set(table.split())
    assert table.count("z") == 100
    assert max(map(len, table.splitlines())) <= 80


def test_names_stay_text_in_the_terminal(awkward):
    for name in AWKWARD:
        assert f"{name} 1 2 +1 +100%" in [
            line.removesuffix(" worse") for line in table_lines(awkward)
        ]


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "json", "html"])
def test_control_characters_are_spelled_out(tmp_path, format):
    values = {"a\x1b[2J\r\u202e\ud800b": 1}
    report = compare(*pair(tmp_path, values, values)).render(format)
    assert "\\u202e\\ud800b" in report
    assert not re.search("[\x1b\r\u202e\ud800]", report)


def test_names_stay_text_in_markdown(awkward):
    page = Page(MarkdownIt("commonmark").enable("table").render(awkward.render("markdown")))
    assert set(AWKWARD) <= set(page.texts)
    assert page.all("img") == page.all("a") == page.all("em") == []


def test_names_stay_text_in_a_page_that_loads_nothing(awkward):
    html = awkward.render("html")
    page = Page(html)
    assert set(AWKWARD) <= set(page.texts)
    assert set(AWKWARD) <= {chart.get("aria-label") for chart in page.all("div")}
    assert page.all("img") == page.all("link") == []
    assert not [script for script in page.all("script") if "src" in script]
    assert page.all("meta")[2]["content"].startswith("default-src 'none';")


def test_no_csv_cell_is_a_formula(awkward):
    cells = {cell for row in csv_rows(awkward) for cell in row.values()}
    assert {"'=1+1", "'@all", "'+<img>", "'=<img>", "损失"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert awkward.render("csv").startswith("\ufeffdataset,")


def test_a_formula_cannot_hide_behind_a_space_or_a_semicolon(tmp_path):
    values = {" =1": -math.inf, "a;=1": 1}
    first, second = csv_rows(compare(*pair(tmp_path, values, values)))
    assert (first["metric"], first["base"], second["metric"]) == ("' =1", "'-Infinity", "a;'=1")


def test_the_csv_has_full_precision_and_a_column_for_each_part(tmp_path):
    for name, loss in (("a", -1 / 3), ("b", 2 / 3)):
        write_json(tmp_path / name / "test_statistics.json", {"price": {"loss": loss}})
        usage(tmp_path / name, "train", [{"total_execution_time": 1234567.125}])
    comparison = compare(tmp_path / "a", tmp_path / "b", dataset="houses")
    assert [line.split(",")[:7] for line in comparison.render("csv").splitlines()] == [
        ["dataset", "feature_or_tag", "metric", "base", "experimental", "diff", "diff_percent"],
        ["houses", "price", "loss", "-0.3333333333333333", "0.6666666666666666", "1.0", "300.0"],
        ["houses", "train", "num_runs", "1", "1", "0", "0.0"],
        ["houses", "train", "total_execution_time", "1234567.125", "1234567.125", "0.0", "0.0"],
    ]


def test_the_json_is_strict_and_null_where_undefined(tmp_path):
    runs = pair(tmp_path, {"a": 2, "b": 0, "c": math.inf, "d": 1}, {"a": 3, "b": 1, "c": 1})
    found = json.loads(compare(*runs).render("json"), parse_constant=pytest.fail)
    keys = ("name", "base", "experimental", "diff", "diff_percent")
    assert [[row[key] for key in keys] for row in found["metrics"]] == [
        ["a", 2, 3, 1, 50],
        ["b", 0, 1, 1, None],
        ["c", "Infinity", 1, None, None],
        ["d", 1, None, None, None],
    ]


def curves(tmp_path, base, experimental):
    paths = [
        write_lines(tmp_path / f"{side}.jsonl", [{"step": s, "loss": v} for s, v in enumerate(run)])
        for side, run in enumerate([base, experimental])
    ]
    return Page(compare(*paths).render("html"))


def test_both_curves_share_one_chart_and_break_where_they_cannot_be_drawn(tmp_path):
    [chart] = curves(tmp_path, [4, 1e308, 0], [2, math.nan, 4]).data
    assert chart["base"] == {"steps": [0, 1, 2], "values": [4, None, 0], "taken": [2, 0]}
    assert chart["experimental"] == {"steps": [0, 1, 2], "values": [2, None, 4], "taken": [2, 4]}


def test_without_plotly_the_page_has_its_tables_and_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    page = curves(tmp_path, [4, 2], [2, 1])
    assert {"loss", "-50%", "better"} <= set(page.texts)
    assert "ray_trackers[report]" in "".join(page.texts)
    assert page.all("script") == []


def test_an_unknown_format_is_refused(awkward):
    with pytest.raises(CompareError, match="format must be one of table, markdown"):
        awkward.render("pdf")
