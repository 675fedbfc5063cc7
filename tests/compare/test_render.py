import csv
import io
import json
import math
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from ray_trackers.compare import CompareError, compare
from ray_trackers.compare.render.terminal import print_tables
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


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]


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
    print_tables(compare(*pair(tmp_path, {name: 1234567}, {name: 2469134})), console)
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
    assert set(AWKWARD) <= {svg["aria-label"] for svg in page.all("svg")}
    assert page.all("img") == page.all("script") == page.all("link") == []
    assert "url(" not in html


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
    document = json.loads(compare(*runs).render("json"), parse_constant=pytest.fail)
    keys = ("name", "base", "experimental", "diff", "diff_percent")
    assert [[row[key] for key in keys] for row in document["metrics"]] == [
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
    page = Page(compare(*paths).render("html"))
    assert len(page.all("svg")) == 1
    return {path["class"]: path["d"] for path in page.all("path")}


def test_both_curves_share_one_pair_of_axes_and_break_at_nan(tmp_path):
    assert curves(tmp_path, [4, 2, 0], [2, math.nan, 4]) == {
        "base": "M66.0 10.0L203.0 90.0L340.0 170.0h0",
        "experimental": "M66.0 90.0h0M340.0 10.0h0",
    }


@pytest.mark.parametrize(
    "values", [[0, 0], [7, 7], [0, 5e-324], [1, 1 + 2e-16], [1e308, -1e308, 1]]
)
def test_extreme_values_stay_inside_the_chart(tmp_path, values):
    heights = re.findall(r" ([^LhM]+)", curves(tmp_path, values, values)["base"])
    assert heights
    assert all(10 <= float(height) <= 170 for height in heights)


def test_an_unknown_format_is_refused(awkward):
    with pytest.raises(CompareError, match="format must be one of table, markdown"):
        awkward.render("pdf")
