import csv
import io
import re

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from ray_trackers.pages.terminal import print_tables
from ray_trackers.report.building import build_report
from ray_trackers.report.tables import document
from tests.support.pages import Page
from tests.support.processes import run_python
from tests.support.reports import as_json, run
from tests.support.sweep_files import AWKWARD, awkward_sweep, random_sweep


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return awkward_sweep(tmp_path_factory.mktemp("awkward") / "<img src=x>")


def test_text_stays_text_in_the_terminal_and_in_json(awkward):
    shown = run(awkward).stdout
    assert all(shown.count(text) >= 2 for text in AWKWARD)
    assert set(as_json(awkward)["importance"]) == set(AWKWARD)


@pytest.mark.parametrize("format_name", ["markdown", "html"])
def test_text_stays_text_in_a_page(awkward, format_name):
    html = run(awkward, "--format", format_name).stdout
    if format_name == "markdown":
        html = MarkdownIt("commonmark").enable("table").render(html)
    page = Page(html)
    assert set(AWKWARD) <= set(page.texts)
    assert page.all("img") == page.all("b") == page.all("a") == page.all("em") == []


def test_no_csv_cell_is_a_formula(awkward):
    rows = list(csv.reader(io.StringIO(run(awkward, "--format", "csv").stdout)))
    cells = {cell for row in rows for cell in row}
    assert {"config/=1+1", "'=1+1", "'=<b>loss"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_the_csv_has_a_row_for_each_trial_at_full_precision(sweep, tmp_path):
    sweep.add({"lr": 1 / 3, "net": "a"}, [-1 / 3])
    sweep.add({"lr": None, "net": "a"}, [], error="KeyError: 1")
    assert run(sweep.save(), "-o", tmp_path / "new" / "report.csv").output.startswith("Wrote ")
    assert (tmp_path / "new" / "report.csv").read_text().splitlines() == [
        "rank,name,id,value,status,step,iterations,seconds,error,metric,config/lr",
        f"1,train_ab12c_00000,ab12c_00000,{-1 / 3},finished,1,1,2.0,,loss,{1 / 3}",
        ",train_ab12c_00001,ab12c_00001,,failed,,,0.0,KeyError: 1,loss,null",
    ]


@pytest.mark.parametrize("format_name", ["table", "markdown", "csv", "json", "html"])
def test_control_characters_are_spelled_out(sweep, format_name):
    text = "a\x1b[2J\u202e\ud800b"
    sweep.add({text: text}, [1], error="OSError: \x1b[2J\u202e")
    sweep.add({text: "b"}, [2])
    shown = run(sweep.save(), "--format", format_name).stdout.partition("plotly.js v")[0]
    assert "\\u202e\\ud800b" in shown
    assert not re.search("[\x1b\u202e\ud800]", shown)


def test_a_terminal_gets_what_fits_a_screen_and_is_told_of_the_rest(tmp_path):
    console = Console(file=io.StringIO(), width=80)
    print_tables(
        document(build_report(str(random_sweep(tmp_path, 40, 2)), None, None), 80), console
    )
    *board, remark = console.file.getvalue().split("\n\n")[1].splitlines()
    assert len(board) == 3 + 20
    assert max(map(len, board)) <= 80
    assert "lr" in board[1].split()
    assert re.match(r"Not shown: 20 of the trials and \d of the config keys", remark)


def test_a_long_curve_is_thinned_for_the_page_and_keeps_its_spikes(sweep, monkeypatch):
    monkeypatch.setattr("ray_trackers.report.page_data._MOST_POINTS", 30)
    sweep.add({}, [{77: 50, 123: -50}.get(step, 1) for step in range(1, 301)])
    [trial] = Page(run(sweep.save(), "--format", "html").stdout).data["trials"]
    curve = dict(zip(trial["steps"], trial["values"], strict=True))
    assert len(curve) <= 32
    assert [curve[step] for step in (1, 77, 123, 300)] == [1, 50, -50, 1]


def test_it_loads_no_library_that_it_does_not_need(awkward):
    script = f"""
        import sys
        from ray_trackers.cli import main
        assert not {{"optuna", "plotly", "pyarrow"}} & set(sys.modules)
        main(["report", {str(awkward)!r}, "-o", "report.html"], standalone_mode=False)
        assert not {{"ray", "mlflow", "wandb"}} & set(sys.modules)
    """
    assert run_python(script).stderr == "Wrote report.html\n"
