"""What schedulers, working directories and signal handlers do to a training script."""

import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import time
import urllib.request

import psutil
import pytest

from ray_trackers import Tracker
from ray_trackers.events.records import Result
from ray_trackers.pipeline.client.proxies import system_proxy_variables
from ray_trackers.sinks import FatalError, JsonlSink, MLflowSink, Sink
from ray_trackers.sinks.destinations import destination_of
from ray_trackers.sinks.mlflow.notebook import notebook_login
from tests.support.journals import records
from tests.support.processes import environment, processes_with, run_file, run_python, wait_until
from tests.support.trackers import WANDB_KEY, Jsonl


def script_for(mlflow, wandb, body):
    return (
        "import os, time; from ray_trackers import Tracker, sinks\n"
        f"mlflow = sinks.MLflowSink({mlflow.uri!r}, experiment_name={mlflow.experiment!r})\n"
        f"wandb = sinks.WandbSink('tests', api_key={WANDB_KEY!r}, **{wandb.options!r})\n{body}"
    )


def test_a_long_tmpdir_and_files_named_like_modules(tmp_path, mlflow_http, wandb_online):
    (scratch := tmp_path / ("t" * 120)).mkdir()
    (here := tmp_path / "here").mkdir()
    for name in ("queue", "json", "signal", "mlflow", "multiprocessing"):
        (here / f"{name}.py").write_text("raise ImportError('the users own')")
    body = "with Tracker('run', [mlflow, wandb]) as run: run.log({'loss': 1})"
    (tmp_path / "train.py").write_text(script_for(mlflow_http, wandb_online, body))
    run_file(tmp_path / "train.py", cwd=here, TMPDIR=str(scratch))
    for run in (mlflow_http.only_run(), wandb_online.only_run()):
        assert (run.status, run.values("loss")) == ("finished", [1])


def test_a_prompt_that_moved_to_a_directory_with_a_queue_py(tmp_path):
    (tmp_path / "queue.py").write_text("raise ImportError('the users own')")
    script = f"""
        import os, queue, ray_trackers
        os.chdir({str(tmp_path)!r})
        with ray_trackers.Tracker("run") as run:
            run.log({{"loss": 1}})
    """
    run_python(script)
    assert Jsonl.read(tmp_path / "run").values("loss") == [1]


@pytest.mark.parametrize("last_words", ["pass", "run.close('interrupted'); sys.exit()"])
def test_a_signal_handler_may_log_in_the_middle_of_a_log(tmp_path, last_words):
    script = f"""
        import itertools, signal, sys
        from ray_trackers import Tracker
        from ray_trackers.sinks import JsonlSink

        run, calls = Tracker(".", [JsonlSink()]), []

        def handler(*_):
            calls.append(run.log({{"signal": len(calls)}}))
            if len(calls) < 300:
                signal.setitimer(signal.ITIMER_REAL, 0.0003)
            else:
                {last_words}

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0003)
        steps = itertools.count()
        while len(calls) < 300:
            run.log({{"loss": next(steps)}})
    """
    run_python(script, cwd=tmp_path)
    run = Jsonl.read(tmp_path)
    assert run.values("signal") == list(range(300))
    assert run.values("loss") == list(range(len(run.values("loss"))))
    numbers = [result.number for result in records(tmp_path, Result)]
    assert all(earlier < later for earlier, later in itertools.pairwise(numbers))
    assert run.status == ("finished" if last_words == "pass" else "interrupted")


def test_sigterm_to_every_process_delivers_and_interrupts(tmp_path, mlflow_http, wandb_online):
    body = (
        "run = Tracker('run', [mlflow, wandb]); run.log({'loss': 0}); run.flush(100)\n"
        "for step in range(1, 50): run.log({'loss': step})\n"
        "open('logged', 'w'); time.sleep(100)"
    )
    command = [sys.executable, "-c", script_for(mlflow_http, wandb_online, body)]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(JOB=str(tmp_path))):
        wait_until((tmp_path / "logged").exists, interval=0.01)
        for process in processes_with("JOB", str(tmp_path)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
    wait_until(lambda: not processes_with("JOB", str(tmp_path)), timeout=20)
    for run in (mlflow_http.only_run(), wandb_online.only_run()):
        assert (run.status, run.values("loss")) == ("interrupted", list(range(50)))


def test_flush_is_false_once_a_sink_has_stopped(tmp_path):
    class Stops(Sink):
        def write(self, records):
            raise FatalError("no")

    with Tracker(tmp_path, [Stops(), JsonlSink()]) as run:
        assert [run.flush(), run.log({"loss": 1}), run.flush()] == [False, None, False]
    assert (run.flush(), Jsonl.read(tmp_path).values("loss")) == (False, [1])


def test_many_results_of_one_step_keep_the_runs_clock_true(tmp_path):
    with Tracker(tmp_path, [JsonlSink()]) as run:
        for number in range(5_000):
            run.log({"loss": number}, step=0)
        now = time.time()
    assert now - 1 < records(tmp_path, Result)[-1].time <= now


def test_the_systems_proxies_are_looked_up_before_the_fork(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    urls = ["https://mlflow.internal:5000", "https://wandb.example"]
    assert system_proxy_variables(urls) == {"no_proxy": "*"}
    # What these two return on a Mac whose settings name a proxy, with one exception.
    monkeypatch.setattr(urllib.request, "getproxies", lambda: {"https": "http://proxy:3128"})
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host.endswith(".internal"))
    assert system_proxy_variables(urls) == {
        "https_proxy": "http://proxy:3128",
        "no_proxy": "127.0.0.1,localhost,mlflow.internal",
    }
    monkeypatch.setenv("http_proxy", "http://own:1")
    assert system_proxy_variables(urls) == {}


def test_a_databricks_notebooks_login_is_passed_on_and_not_shown(tmp_path, monkeypatch):
    (config := tmp_path / "config").write_text("[p]\nhost = http://127.0.0.1:9\ntoken = t0ken\n")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(config))
    assert notebook_login("databricks://p") == {}
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    login = notebook_login("databricks://p")
    assert (login["DATABRICKS_HOST"], login["DATABRICKS_TOKEN"].value) == (
        "http://127.0.0.1:9",
        "t0ken",
    )
    assert "t0ken" not in repr(login)


def test_an_experiment_id_from_a_launcher_is_not_followed_in_silence(monkeypatch, warnings_shown):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    MLflowSink("http://127.0.0.1:9", experiment_name="mine").prepare(None)
    assert ["MLFLOW_EXPERIMENT_ID" in t and "'mine'" in t for t in warnings_shown()] == [True]


def test_the_driver_can_query_the_callbacks_store_and_later_sinks_keep_their_default(tmp_path):
    script = """
        import os, sys
        from ray_trackers import MLflowLoggerCallback
        from ray_trackers.sinks.mlflow.address import configured_uri

        MLflowLoggerCallback("http://127.0.0.1:9").setup()
        assert "mlflow" not in sys.modules
        import mlflow
        assert (mlflow.get_tracking_uri(), configured_uri()) == ("http://127.0.0.1:9", None)
        MLflowLoggerCallback("http://127.0.0.1:10").setup()
        assert mlflow.get_tracking_uri() == "http://127.0.0.1:10"
        mlflow.set_tracking_uri("http://127.0.0.1:10")
        assert configured_uri() == "http://127.0.0.1:10"
        mlflow.set_tracking_uri("http://127.0.0.1:11")
        MLflowLoggerCallback("http://127.0.0.1:12").setup()
        print(mlflow.get_tracking_uri())
    """
    assert run_python(script, cwd=tmp_path).stdout == "http://127.0.0.1:11\n"


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://admin@srv:hunter2@h/db",
        "https://hunter2_0123456789@h/mlflow",
        "mysql://u:hunter2/x@h/db",
    ],
)
def test_no_spelling_of_a_tracking_uri_stores_its_password(uri):
    sink = MLflowSink(uri)
    assert "hunter2" not in f"{destination_of(sink)} {pickle.dumps(sink)} {sink!r}"
    assert sink.address.whole == uri
