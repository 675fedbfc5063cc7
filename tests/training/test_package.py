from ray_trackers import training
from tests.support.journals import lines
from tests.support.processes import ROOT, run_file, run_python


def test_the_public_names():
    assert training.__all__ == [
        "DashboardLogger",
        "LogFormatter",
        "Progress",
        "Statistics",
        "Timer",
        "scope_keys",
    ]


def test_no_framework_is_imported():
    script = """
        import sys
        import ray_trackers.events.weights
        from ray_trackers.training import Statistics

        Statistics(["web"]).as_dict()
        Statistics(["web"]).report()
        frameworks = {"torch", "trainer", "lightning", "transformers"}
        print({"absl", "matplotlib", "ray", *frameworks} & set(sys.modules))
    """
    assert run_python(script).stdout == "set()\n"


def test_the_example_learns_and_tells_its_sources_apart(tmp_path):
    console = run_file(ROOT / "examples" / "training_loop.py", cwd=tmp_path).stderr

    (run,) = (tmp_path / "runs").iterdir()
    first, *_, last = steps = lines(run / "metrics.train.jsonl")
    assert [line["step"] for line in steps] == list(range(1, 101))
    assert last["loss/books"] < last["loss/web"] < first["loss/web"]
    assert last["run/samples/total"] == 3200
    assert [line["step"] for line in lines(run / "metrics.jsonl")] == [25, 50, 75, 100]
    assert "step 100/100 100.0% | perplexity" in console
    assert "WARNING" not in console
