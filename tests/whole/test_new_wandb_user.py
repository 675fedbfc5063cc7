"""The main job as a new user runs it: `wandb login`, then the README's sweep, online."""

import pytest

from tests.support.processes import ROOT, run_file
from tests.support.trackers import WANDB_KEY, files_in


@pytest.mark.system
def test_wandb_login_and_then_the_sweep_in_the_readme(
    tmp_path, wandb_online, mlflow_db, monkeypatch
):
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    monkeypatch.setenv("HOME", str(home))
    for name in ("WANDB_BASE_URL", "WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    source = (ROOT / "README.md").read_text().split("```")[1].removeprefix("python")
    (script := tmp_path / "sweep.py").write_text(source.replace(', mode="offline"', ""))
    url = wandb_online.server.url

    run_file("-m", "wandb", "login", "--host", url, WANDB_KEY, cwd=tmp_path)
    done = run_file(script, cwd=tmp_path)

    runs = wandb_online.runs()
    expected = [[(x - 2) ** 2 + 1 / step for step in range(1, 11)] for x in (1, 2)]
    assert [run.values("loss") for run in runs] == expected
    assert {(run.status, run.raw.project) for run in runs} == {("finished", "parabola")}
    said = done.stdout + done.stderr
    assert f"wandb: watch at {url}" in said
    assert WANDB_KEY not in said
    with_key = [name for name, data in files_in(tmp_path).items() if WANDB_KEY.encode() in data]
    assert with_key == ["home/.netrc"]
