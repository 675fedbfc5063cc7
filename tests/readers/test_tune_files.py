import math

import pytest

from ray_trackers.readers.errors import ReadError
from ray_trackers.readers.tune_files import (
    read_trial_config,
    read_trial_results,
)
from tests.support.run_files import write, write_lines

HEADER = "loss,info/samples,done,training_iteration,trial_id,node_ip\n"
FIRST = "-5.399,19200,False,1,12e45,192.168.100.200\n"
SECOND = "1.25e-05,38400,True,2,12e45,192.168.100.200\n"
CSV = HEADER + FIRST + SECOND
SEMICOLONS = CSV.replace(",", ";").replace("5.399", "5,399").replace("1.25e", "1,25E")
IDS = {"trial_id": "12e45", "node_ip": "192.168.100.200"}
RESULTS = [
    {"loss": -5.399, "info/samples": 19200, "done": False, "training_iteration": 1, **IDS},
    {"loss": 1.25e-05, "info/samples": 38400, "done": True, "training_iteration": 2, **IDS},
]
LINES = '{"loss": 2.5, "name": "é"}\n{"loss": 1.5, "late": {"acc": 1}}\n'


def read(tmp_path, name, text, encoding="utf-8"):
    write(tmp_path / name, text, encoding)
    warnings = []
    return list(read_trial_results(tmp_path, warnings.append)), warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CSV, id="clean"),
        pytest.param(CSV.replace("\n", "\r\n"), id="crlf"),
        pytest.param("\n" + CSV.replace("\n", "\n\n") + ",,,,,\n", id="blank lines"),
        pytest.param("PPO, second try\nDate,2025-04-17,,,,\n\n" + CSV, id="title"),
        pytest.param(CSV.replace(",", "\t"), id="tabs"),
        pytest.param(CSV.replace(",", ", "), id="spaces"),
        pytest.param(CSV.replace("\n", ",\n"), id="trailing separators"),
        pytest.param(CSV.replace("False", "FALSE").replace("-5", "\u22125"), id="spreadsheet"),
        pytest.param(CSV.replace("-5.399", "(5.399)"), id="accounting"),
        pytest.param(CSV.replace("19200", '"19,200"'), id="thousands"),
        pytest.param(CSV.replace("training_iteration", "Training Iteration"), id="heading"),
        pytest.param(HEADER + FIRST + HEADER + SECOND, id="header again"),
        pytest.param(CSV + "\0" * 40, id="zeros after a crash"),
        pytest.param(CSV.replace(",", ";"), id="semicolons and points"),
        pytest.param(SEMICOLONS, id="decimal commas"),
        pytest.param("sep=;\n" + SEMICOLONS.replace("19200", "19.200"), id="german"),
        pytest.param(SEMICOLONS.replace("19200", "19\u202f200"), id="french"),
    ],
)
def test_a_csv_saved_another_way_gives_the_same_typed_results(tmp_path, text, encoding):
    results, warnings = read(tmp_path, "progress.csv", text, encoding)
    assert repr(results) == repr(RESULTS)
    assert warnings == []


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CSV + "0.5,576", "line 4: has 2 cells where the header has 6; left out"),
        (CSV + "9,57600,,Total,,\n", "line 4: left out a row that has no number for training_"),
        (CSV.rstrip(), "line 3: has no line end"),
        (f",{HEADER}0,{FIRST}1,{SECOND}", "line 2: left out a column that has no name"),
    ],
)
def test_what_a_csv_reader_passes_over_is_reported(tmp_path, text, warning):
    results, [message] = read(tmp_path, "progress.csv", text)
    assert results == RESULTS
    assert f"progress.csv, {warning}" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "0.5,1\n" + SECOND, "line 2: has 2 cells where the header has 6"),
        (CSV.replace("1.25", "1,25"), "line 3: has 7 cells where the header has 6"),
        (CSV.replace("info/samples", "loss"), "line 1: more than one column is named loss"),
        ("1,2\n3,4\n", "line 1: expected a row of column names"),
        ("loss;step\n1.234;1\n", "line 2, column loss: '1.234' could have a decimal mark or"),
        ('loss,step\n"1,234",1\n', "line 2, column loss: '1,234' could have a decimal mark or"),
        ("a;b\n0,5;0.25\n1.234;1\n", "line 3, column a: '1.234' is unclear, because the file"),
        ("a;b\n0.5;1.803.299.501\n", "line 2, column b: '1.803.299.501' is unclear"),
    ],
)
def test_an_unclear_csv_names_the_line_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ReadError, match=f"progress.csv, {cause}"):
        read(tmp_path, "progress.csv", text)


def test_mixed_decimal_marks_are_read_where_each_number_is_clear(tmp_path):
    results, _ = read(tmp_path, "progress.csv", "a;b;lr;c\n0,25;0,5;8.5e-05;29,773\n")
    assert results == [{"a": 0.25, "b": 0.5, "lr": 8.5e-05, "c": 29.773}]


def test_a_spreadsheet_error_does_not_make_its_row_a_comment(tmp_path):
    results, _ = read(tmp_path, "progress.csv", "loss,acc\n# warm-up, short\n#N/A,0.5\n")
    assert results == [{"loss": "#N/A", "acc": 0.5}]


def test_csv_cells_come_back_as_what_tune_was_given(tmp_path):
    long = list(range(40_000))
    text = f'loss,rate,sizes,rewards,long,gap\nnan,0.5,"1,2","[1.5, -inf]","{long}",\n'
    [result], _ = read(tmp_path, "progress.csv", text)
    assert math.isnan(result.pop("loss"))
    assert result == {"rate": 0.5, "sizes": "1,2", "rewards": [1.5, -math.inf], "long": long}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("text", "warned"),
    [
        (LINES, 0),
        (LINES.rstrip(), 0),
        (LINES.replace("\n", "\r\n\r\n"), 0),
        ("Second try\n" + LINES, 1),
        (LINES + '{"loss": 0.', 1),
        (LINES + '{"late": {"acc": 1}', 1),
    ],
)
def test_json_lines_saved_another_way_give_the_same_results(tmp_path, text, warned, encoding):
    results, warnings = read(tmp_path, "result.json", text, encoding)
    assert results == [{"loss": 2.5, "name": "é"}, {"loss": 1.5, "late": {"acc": 1}}]
    assert len(warnings) == warned


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"loss": 0.\n' + LINES, "line 1: not valid JSON"),
        (LINES + '{"loss": 1,}\n', "line 3: not valid JSON"),
        ('[{"loss": 1}]\n', "line 1: is not in braces"),
        ("<html>\n", "line 1: is not JSON"),
    ],
)
def test_damaged_json_lines_name_the_line_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ReadError, match=f"result.json, {cause}"):
        read(tmp_path, "result.json", text)


def test_a_float32_nan_which_tune_writes_as_a_string_is_nan_again(tmp_path):
    text = '{"eval": {"loss": "null"}, "config": {"norm": "null"}}\n'
    [result], _ = read(tmp_path, "result.json", text)
    assert math.isnan(result["eval"]["loss"])
    assert result["config"] == {"norm": "null"}


def test_the_json_is_preferred_unless_it_is_empty(tmp_path):
    write(tmp_path / "progress.csv", CSV)
    assert read(tmp_path, "result.json", '{"loss": 1}\n')[0] == [{"loss": 1}]
    assert read(tmp_path, "result.json", "")[0] == RESULTS


def test_the_config_comes_from_params_or_else_the_first_result(tmp_path):
    write_lines(tmp_path / "result.json", [{"config": {"model": {"depth": 2}}}])
    assert read_trial_config(tmp_path) == {"model": {"depth": 2}}
    write(tmp_path / "params.json", '{"lr": 0.1}', "utf-16")
    assert read_trial_config(tmp_path) == {"lr": 0.1}
    write(tmp_path / "params.json", '{\n"lr": ?}')
    with pytest.raises(ReadError, match=r"params.json, line 2: not valid JSON .* found '\?'"):
        read_trial_config(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "url": "http://h/#a,]",\n  "sizes": [1, 2,],\n}',
        '// by hand\n{"url": "http://h/#a,]", # why\n"sizes": [1, 2], // last\n}',
        '```json\n{"url": "http://h/#a,]", "sizes": [1, 2]}\n```\n',
    ],
)
def test_json_that_was_edited_by_hand_gives_the_same_config(tmp_path, text):
    write(tmp_path / "params.json", text)
    assert read_trial_config(tmp_path) == {"url": "http://h/#a,]", "sizes": [1, 2]}


def test_tunes_own_columns_are_known_in_any_case(tmp_path):
    results, _ = read(tmp_path, "progress.csv", "Loss,DONE,Time Since Restore\n1,TRUE,2\n")
    assert results == [{"Loss": 1, "done": True, "time_since_restore": 2}]
