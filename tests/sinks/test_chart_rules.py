from ray_trackers.events import records
from ray_trackers.sinks import Sink
from tests.support.delivering import Bench


def test_a_rule_wins_over_the_default_axis_also_after_a_pause(tmp_path, wandb_offline):
    bench = Bench(tmp_path / "run", wandb_offline.sink())
    bench.log({"val/loss": 2.0, "epoch": 0})
    bench.add(records.ChartRule, name="val/*", options={"step_metric": "epoch"})
    bench.add(records.ChartRule, name="loss", options={"summary": "min", "hidden": None})
    bench.add(records.ChartRule, name="a*b", options={})
    for _ in range(2):
        bench.log({"loss": 1.0, "val/loss": 1.0, "epoch": 1})
        standing = bench.deliver()
        metrics = wandb_offline.only_run().raw.metrics
        axes = {name: metric.step_metric for name, metric in metrics.items()}
        assert axes.items() >= {"*": "step", "val/loss": "epoch", "loss": "step"}.items()
        assert metrics["loss"].summary.min
        assert metrics["val/loss"].options.step_sync
    [reason] = standing.dropped
    assert reason.startswith("define_metric('a*b')")


class Strict(Sink):
    """As one might be written against version 1 of the journal."""

    def write(self, batch):
        assert {type(record) for record in batch} <= {records.Open, records.Result, records.End}


def test_a_sink_gets_no_new_type_that_it_did_not_ask_for(tmp_path):
    bench = Bench(tmp_path, Strict())
    bench.log({"loss": 1.0})
    bench.add(records.ChartRule, name="loss")
    bench.add(records.Output, text="hello\n")
    bench.add(records.BestCheckpoint, folder="checkpoint_000000")
    bench.end()
    standing = bench.deliver()
    assert (standing.pending, standing.cursor.results, standing.dropped) == (False, 1, {})
