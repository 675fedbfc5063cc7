import codecs

import pytest

from ray_trackers.common.text import read_lines, read_text

TEXT = "project: café\nbudget: 5 €\n"


def saved(tmp_path, data):
    path = tmp_path / "saved.txt"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (b"", "cp1252"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (codecs.BOM_UTF32_BE, "utf-32-be"),
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, mark, encoding, line_end):
    assert read_text(saved(tmp_path, mark + TEXT.replace("\n", line_end).encode(encoding))) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_survive_chunk_boundaries(tmp_path, encoding):
    lines = [f"{number} 损失 🙂\n" for number in range(30_000)]
    assert list(read_lines(saved(tmp_path, "".join(lines).encode(encoding)))) == lines


def test_windows_1252_is_recognised_late_and_in_the_last_byte(tmp_path):
    text = "plain\n" * 50_000 + "café"
    assert read_text(saved(tmp_path, text.encode("cp1252"))) == text


@pytest.mark.parametrize(
    "data",
    [
        "one\ntwo".encode("utf-16-le"),
        "one\ntwo".encode("utf-16-be"),
        "one\ntwo".encode("utf-16")[:-1],
        codecs.BOM_UTF16_LE + b"a\0" * 100 + b"\x00\xd8a\0",
    ],
    ids=["no mark", "no mark, big-endian", "cut inside a character", "damaged"],
)
def test_utf_16_that_cannot_be_read_is_refused_with_the_cause(tmp_path, data):
    with pytest.raises(ValueError, match=r"saved\.txt: .* damaged, or is UTF-16 without a byte"):
        read_text(saved(tmp_path, data))


def test_a_zero_in_a_later_value_costs_nothing(tmp_path):
    assert read_text(saved(tmp_path, b"a,b\nx\0,1\n")) == "a,b\nx\0,1\n"


def test_the_zeros_that_a_crash_leaves_are_dropped(tmp_path):
    assert read_text(saved(tmp_path, b"one\n\0\0\0two\n\0\0")) == "one\ntwo\n"


def test_an_empty_file_is_empty_text(tmp_path):
    assert read_text(saved(tmp_path, b"")) == ""


def test_a_line_added_on_windows_leaves_the_utf_8_ones_whole(tmp_path):
    data = "损失\n".encode() + "café\n".encode("cp1252")
    assert read_text(saved(tmp_path, data)) == "损失\ncafé\n"


def test_a_binary_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"saved\.txt: is not a text file"):
        read_text(saved(tmp_path, b"PK\x03\x04\x14\0\0\0\x08\0word/document.xml"))


def test_a_missing_file_and_a_directory_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent: cannot be read \(No such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(ValueError, match="Is a directory"):
        read_text(tmp_path)
