import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ray_trackers import Image, Table, Text
from ray_trackers.events.media.recognition import capture
from ray_trackers.sinks.shared.encoding import to_file
from tests.support.media_samples import PIXELS, files_of, pixels_of, rows_of


def table_of(value):
    return json.loads(capture(value).rendered().payload)


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame({"a": [1, 3], "b": [2, 4]}),
        Table(pd.DataFrame({"b": [2, 4], "c": 0, "a": [1, 3]}), columns=["a", "b"]),
        Table({"a": np.array([1, 3]), "b": (2, 4)}),
        Table([{"a": 1, "b": 2}, {"b": 4, "a": 3}]),
        Table([[1, 2], (3, 4)], ["a", "b"]),
        Table(zip([1, 3], [2, 4], strict=True), ["a", "b"]),
        Table(np.array([[1, 2], [3, 4]]), ["a", "b"]),
    ],
)
def test_every_form_of_a_table_gives_the_same_csv(store, value):
    assert to_file(store(value)) == ("csv", b"a,b\r\n1,2\r\n3,4\r\n")


def test_a_data_frame_keeps_its_types_its_gaps_and_a_meaningful_index():
    frame = pd.DataFrame(
        {
            "id": [2**60 + 1, 2],
            "score": [np.inf, np.nan],
            "count": pd.array([1, None], dtype="Int64"),
            "day": pd.to_datetime(["2024-02-29", None]),
        },
        index=pd.Index(["cat", "dog"], name="class"),
    )
    assert table_of(frame) == {
        "columns": ["class", "id", "score", "count", "day"],
        "rows": [
            ["cat", 2**60 + 1, "Infinity", 1, "2024-02-29 00:00:00"],
            ["dog", 2, None, None, None],
        ],
    }


def test_columns_get_distinct_names():
    assert table_of(Table([], ["a", "a", ("b", "c"), 0]))["columns"] == ["a", "a (2)", "b/c", "0"]


def test_cells_of_any_type_become_json():
    row = [np.float32(0.5), np.bool_(True), np.arange(2), {"k": 1}, "\ud800", 1j]
    [cells] = table_of(Table([row]))["rows"]
    assert cells == [0.5, True, [0, 1], "{'k': 1}", "\\ud800", "1j"]


def test_dates_in_arrays_stay_dates():
    days = np.array(["2024-02-29", "NaT"], "datetime64[ns]")
    assert table_of(Table({"day": days}))["rows"] == [["2024-02-29T00:00:00.000000000"], [None]]


def test_a_spreadsheet_runs_no_text_as_a_formula(store):
    row = ["=1+1", " @SUM(A1)", "-2+3", -2, 'a,"b"\nc', Text("+1")]
    header, cells = rows_of(to_file(store(Table([row], ["=a", *"bcdef"])))[1])
    assert header[0] == "'=a"
    assert cells == ["'=1+1", "' @SUM(A1)", "'-2+3", "-2", 'a,"b"\nc', "'+1"]


def test_a_cell_of_media_names_its_file_and_a_bad_one_says_why(store):
    files = files_of(to_file(store(Table({"x": [Image(PIXELS), Image(None)]})))[1])
    _, [name], [problem] = rows_of(files["value.csv"])
    assert_array_equal(pixels_of(files[name]), PIXELS)
    assert problem == "<bad Image: expected real numbers, not NoneType>"
