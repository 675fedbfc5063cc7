from tests.support.processes import run_python


def test_wandbs_run_knows_the_trackers_config_and_where_it_goes_on(tmp_path):
    script = """
        from ray_trackers import Tracker, setup_wandb
        from ray_trackers.sinks import JsonlSink

        for _ in range(2):
            with Tracker(".", [JsonlSink()], config={"lr": 0.1}) as tracker:
                run = setup_wandb(tracker=tracker)
                print(run.config.lr, run.resumed, run.step)
                run.log({"loss": 1})
    """
    assert run_python(script, cwd=tmp_path).stdout == "0.1 False 0\n0.1 True 1\n"
