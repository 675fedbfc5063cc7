"""Look-alikes of whole sweeps, as Tune and our callbacks leave them.

`tests/tune/test_report.py` holds the report to what Tune really writes.
"""

import json
import math
import random
import time

from ray_trackers.events import records
from ray_trackers.journal.lines import Journal
from tests.support.run_files import write, write_json, write_lines

START = 1_800_000_000
NOT_JOURNALLED = ("done", "trial_id", "date", "pid", "hostname", "node_ip", "config")
# A real state has about this much for each key of a result, in statistics and pickled queues.
STATE_BYTES_PER_KEY = 700
AWKWARD = [
    "<b>lr</b>",
    "=1+1",
    "</script><img src=x>",
    "[bold]a:smile:",
    "[link](page) *a* &amp; a|b",
    "%{x} 损失",
]


def traceback(error):
    return (
        "\x1b[36mray::train()\x1b[39m (pid=7, ip=127.0.0.1)\n"
        f'  File "/code/train.py", line 12, in train\n    step()\n{error}\n'
    )


class SweepFiles:
    """`journals` names one for each callback. `goals` are the callbacks', and `metric` Tune's."""

    def __init__(self, directory, *, metric="loss", journals=(), goals=None):
        self.directory, self._metric = directory, metric
        self._journals, self._goals, self._states = journals, goals or {}, []
        for name in journals:
            info = records.RunInfo(key="s", id="s", name="sweep", started=START, kind="sweep")
            Journal.of(directory, name).create(info)

    def add(
        self,
        config,
        results,
        *,
        status="TERMINATED",
        error=None,
        start=0.0,
        took=2.0,
        says_done=True,
    ):
        """`results` are dicts, or values of `loss`. Return the trial's directory.

        The last result of a function that returns does not say `done`.
        """
        number = len(self._states)
        trial_id, start = f"ab12c_{number:05}", START + start
        directory = self.directory / f"train_{trial_id}_{number}_2027-01-15_08-00-00"
        status = "ERROR" if error else status
        done_at = len(results) if status == "TERMINATED" and says_done else None
        rows = [
            (result if isinstance(result, dict) else {"loss": result})
            | _bookkeeping(trial_id, iteration, start, took)
            | {"done": iteration == done_at, "config": config}
            for iteration, result in enumerate(results, start=1)
        ]
        end = start + took * len(rows)
        if status != "PENDING":
            write_json(directory / "params.json", config)
            write_lines(directory / "result.json", rows)
            for name in self._journals:
                self._journal(Journal.of(directory, name), trial_id, config, rows, start)
                self._end(Journal.of(directory, name), status, error, end)
        if error:
            heading = f"Failure # 1 (occurred at {_date(end + 1)})\n"
            write(directory / "error.txt", heading + traceback(error))
        state = {"trainable_name": "train", "trial_id": trial_id, "status": status}
        state |= {"config": config, "experiment_tag": str(number)}
        state |= {"relative_logdir": directory.name, "stopping_criterion": {}}
        last = rows[-1] if rows else {}
        run = {"start_time": None if status == "PENDING" else start, "last_result": last}
        run |= {"last_result_time": end, "metric_n_steps": "0" * STATE_BYTES_PER_KEY * len(last)}
        self._states.append([json.dumps(state, indent=2), json.dumps(run, indent=2)])
        return directory

    def save(self):
        state = {"trial_data": self._states, "runner_data": {"_metric": self._metric}}
        write(self.directory / "experiment_state-2027-01-15_08-00-00.json", json.dumps(state))
        return self.directory

    def _journal(self, journal, trial_id, config, rows, start):
        info = records.RunInfo(key=trial_id, id=trial_id, name=f"train_{trial_id}", started=start)
        info.kind, info.config, info.goals = "trial", config, self._goals
        journal.create(info)
        results = (
            records.Result(
                time=start + row["time_total_s"],
                number=number,
                step=number,
                axis="training_iteration",
                values={key: row[key] for key in row if key not in NOT_JOURNALLED} | {"attempt": 1},
            )
            for number, row in enumerate(rows, start=1)
        )
        journal.append(records.Tags(time=start, values={"trial_log_path": "/staging"}), *results)
        journal.close()

    def _end(self, journal, status, error, end):
        if error:
            journal.append(records.Failure(time=end, attempt=1, traceback=traceback(error)))
        if status in ("TERMINATED", "ERROR"):
            journal.append(records.End(time=end, status="failed" if error else "finished"))
        journal.close()


def random_sweep(directory, trials, results, *, journals=(), cut_short=False):
    """A search in which `lr` matters most, `dropout` less, and `seed` not at all.

    Each result has ten metrics. With `cut_short`, some trials stop early, diverge or fail.
    """
    rng, sweep = random.Random(0), SweepFiles(directory, journals=journals)
    free_at = [0.0] * 8
    for _ in range(trials):
        config = {
            "lr": 10 ** rng.uniform(-5, -1),
            "dropout": rng.uniform(0, 0.6),
            "batch_size": rng.choice([16, 32, 64, 128, 256]),
            "optimizer": rng.choice(["adam", "sgd", "lion"]),
            "model": {"depth": rng.randint(2, 8), "kind": "resnet"},
            "seed": rng.randrange(10_000),
        }
        floor = 0.1 + 0.3 * (math.log10(config["lr"]) + 3) ** 2 + 0.4 * config["dropout"]
        losses = [
            floor + 2 * math.exp(-5 * step / results) + rng.gauss(0, 0.01)
            for step in range(results)
        ]
        error = None
        if cut_short and config["batch_size"] == 256 and config["model"]["depth"] > 5:
            losses, error = losses[:2], f"MemoryError: needed {rng.uniform(8, 20):.1f} GiB"
        elif cut_short and config["lr"] > 0.07:
            losses[3:] = [math.nan]
        elif cut_short and floor > 0.7:
            losses = losses[: results // 4]
        rows = [{"loss": loss} | {f"metric{n}": rng.random() for n in range(9)} for loss in losses]
        lane, took = free_at.index(min(free_at)), config["model"]["depth"] / 2
        sweep.add(config, rows, error=error, start=free_at[lane], took=took)
        free_at[lane] += took * len(rows) + 1
    return sweep.save()


def rough_sweep(directory):
    """What is hard to draw: NaN, failures, an outlier, None, 0 among small values, long names."""
    rng, sweep = random.Random(0), SweepFiles(directory)
    models = ["bert-base-uncased", "roberta-base-uncased", "distilbert-base-uncased"]
    for number in range(24):
        config = {
            "learning_rate": 10 ** (number / 6 - 5),
            "weight_decay": [0, 1e-5, 1e-2][number % 3],
            "max_grad_norm": None if number % 6 == 5 else rng.uniform(0.5, 5),
            "model_name_or_path": rng.choice(models),
            "encoder": {"dropout": rng.random() / 2},
            "decoder": {"dropout": rng.random() / 2},
        }
        losses = [1 - number / 20 + math.exp(-step) for step in range(6)]
        error = {0: "OSError: HTTP 401", 1: "OSError: HTTP 503", 2: "OSError: HTTP 503"}.get(number)
        if number >= 18:
            losses[2:] = [1e12 if number == 18 else math.nan] * 4
        sweep.add({"train_loop_config": config}, [] if error else losses, error=error, start=number)
    return sweep.save()


def awkward_sweep(directory):
    """Users' text as the metric, and in config keys, their values and errors."""
    sweep = SweepFiles(directory, metric="=<b>loss")
    for number, text in enumerate(AWKWARD):
        results = [{"=<b>loss": number + rest} for rest in (2, 1)]
        sweep.add(dict.fromkeys(AWKWARD, text), results, error=text if number == 2 else None)
    return sweep.save()


def _bookkeeping(trial_id, iteration, start, took):
    total = took * iteration
    return {
        "training_iteration": iteration,
        "trial_id": trial_id,
        "date": _date(start + total),
        "timestamp": int(start + total),
        "time_this_iter_s": took,
        "time_total_s": total,
        "pid": 7,
        "hostname": "node",
        "node_ip": "127.0.0.1",
        "time_since_restore": total,
        "iterations_since_restore": iteration,
    }


def _date(seconds):
    return time.strftime("%Y-%m-%d_%H-%M-%S", time.gmtime(seconds))
