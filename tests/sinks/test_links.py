import pytest

from ray_trackers.sinks import Links, MLflowSink, RunInfo, TensorBoardSink, WandbSink
from ray_trackers.sinks.destinations import destination_of
from ray_trackers.sinks.links import links_to

INFO = RunInfo(key="k", id="a1", name="trial", started=0, group="my sweep")
IDS = {"run_id": "r1", "experiment_id": "7"}
PAGE = "https://host/ml/#/experiments/7"
RUN_PAGE = f"{PAGE}/runs/r1?workspace=default"
RUNS_PAGE = f"{PAGE}?workspace=default&workflowType=machine_learning"
UI = "mlflow ui --backend-store-uri"
PROJECT = "https://wandb.ai/team/p"


@pytest.mark.parametrize(
    ("sink", "state", "expected"),
    [
        *(
            (MLflowSink(uri), IDS, Links("r1", RUN_PAGE, RUNS_PAGE, "https://host/ml"))
            for uri in ("https://me:hunter2@host/ml/", "https://t0ken@host/ml?sig=hunter2")
        ),
        (MLflowSink("http://host"), {"run_id": "r1"}, Links("r1", server_url="http://host")),
        (MLflowSink("sqlite:////a b.db"), IDS, Links("r1", command=f"{UI} 'sqlite:////a b.db'")),
        (
            MLflowSink("mysql://me:hunter2@host/db"),
            {},
            Links(command=f'{UI} "$MLFLOW_TRACKING_URI"'),
        ),
        (MLflowSink("databricks"), IDS, Links("r1")),
        (WandbSink("p"), {}, Links("a1", is_pending=True)),
        *(
            (
                sink,
                state,
                Links(
                    "a1", f"{PROJECT}/runs/a1", f"{PROJECT}/groups/my%20sweep", "https://wandb.ai"
                ),
            )
            for sink, state in [
                (
                    WandbSink.from_options(
                        {"project": "p", "entity": "team", "app_url": "https://wandb.ai"}
                    ),
                    {},
                ),
                (WandbSink("p"), {"url": f"{PROJECT}/runs/a1?apiKey=hunter2"}),
            ]
        ),
        (WandbSink("p", mode="disabled"), {}, Links()),
        (TensorBoardSink(), {}, Links(command="tensorboard --logdir '/runs/$(x)'")),
    ],
)
def test_links_hold_no_secret_and_paths_stay_text(sink, state, expected):
    assert sink.links(INFO, state, "/runs/$(x)") == expected
    from_journal = links_to(destination_of(sink), INFO, state, "/runs/$(x)")
    assert from_journal == (None if sink.kind == "tensorboard" else expected)
