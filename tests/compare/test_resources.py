import pytest

from ray_trackers.compare import CompareError, compare
from tests.support.run_files import usage, write, write_json


@pytest.fixture
def runs(tmp_path):
    base, new = tmp_path / "base", tmp_path / "new"
    usage(base, "train", [{"total_execution_time": 1e6}, {"total_execution_time": 3e6}])
    usage(new, "train", [{"total_execution_time": 3e6}])
    for directory, size in ((base, 2**30), (new, 2**29)):
        usage(directory, "evaluate", [{"max_cpu_memory_usage": size}])
        usage(directory, "train", [{"torch_cpu_time": 500}], "torch_ops_resource_usage")
    return base, new


def figures(comparison):
    return [(r.tag, r.name, r.base, r.experimental, r.verdict) for r in comparison.resources]


def test_the_runs_of_each_tag_are_averaged(runs):
    assert figures(compare(*runs)) == [
        ("evaluate", "max_cpu_memory_usage", 2**30, 2**29, "better"),
        ("evaluate", "num_runs", 1, 1, None),
        ("train", "num_runs", 2, 1, None),
        ("train", "total_execution_time", 2e6, 3e6, "worse"),
        ("train", "num_runs", 1, 1, None),
        ("train", "torch_cpu_time", 500, 500, "same"),
    ]


def test_figures_are_shown_in_readable_units(runs):
    lines = [" ".join(line.split()) for line in compare(*runs).render().splitlines()]
    assert "max_cpu_memory_usage 1 GiB 512 MiB -512 MiB -50% better" in lines
    assert "total_execution_time 2 s 3 s +1 s +50% worse" in lines


def test_stray_files_are_ignored(runs):
    before = compare(*runs)
    folder = runs[0] / "system_resource_usage"
    for name in (".DS_Store", "train/.DS_Store", "train/run_0 copy.json", "notes/plan.json"):
        write(folder / name, "not a profile")
    assert compare(*runs) == before


def test_tags_can_be_chosen(runs):
    assert {row.tag for row in compare(*runs, tags=["evaluate"]).resources} == {"evaluate"}
    with pytest.raises(CompareError, match="Did you mean: train"):
        compare(*runs, tags=["trian"])


def test_what_makes_profiles_unlike_is_noted(tmp_path):
    usage(tmp_path / "a", "load", [{"cpu_name": "old"}, {"failed": True}])
    usage(tmp_path / "a", "save", [{"disk_footprint": 1}])
    usage(tmp_path / "b", "load", [{"cpu_name": "new"}])
    comparison = compare(tmp_path / "a", tmp_path / "b" / "system_resource_usage")
    assert figures(comparison) == [("load", "num_runs", 1, 1, None)]
    assert "left out run_1.json" in comparison.notes[0]
    assert comparison.notes[1:] == [
        "the profiles differ in cpu_name: old and new",
        "only the base run has system_resource_usage/save",
    ]


def test_profiles_beside_a_ludwig_run_are_compared_with_it(runs):
    for directory in runs:
        write_json(directory / "experiment_run" / "test_statistics.json", {"y": {"loss": 1}})
    comparison = compare(*runs, fail_if_worse=["y/loss:min", "train/total_execution_time:min:10%"])
    assert [(check.passed, check.detail) for check in comparison.checks] == [
        (True, "1 to 1 (0)"),
        (False, "2 s to 3 s (+50%)"),
    ]


def test_a_damaged_profile_is_refused(runs):
    write(runs[0] / "system_resource_usage" / "train" / "run_1.json", '{"total')
    with pytest.raises(CompareError, match=r"run_1.json, line 1: not valid JSON"):
        compare(*runs)
