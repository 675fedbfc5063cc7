"""Drives a callback's real hooks as Tune does, with plain objects for trials and no cluster."""

import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from pyarrow import fs

from ray_trackers.tune import callback as callback_module
from ray_trackers.tune import journals
from ray_trackers.tune import sweep as sweep_module
from ray_trackers.tune.run_frame import RunFrame


class PlainTrial:
    status, is_saving, iteration, checkpoints = "PENDING", False, 0, 0

    def __init__(self, sweep, name, config):
        self.name, self.trial_id = name, f"id-{name}"
        self.stopping_criterion = {}
        self.config = self.evaluated_params = config
        self.experiment_dir_name = sweep.directory.name
        self.path = str(sweep.directory / name)
        self.local_path = str(sweep.directory.parent / "staging" / name)
        self.storage = SimpleNamespace(storage_filesystem=sweep.filesystem)
        self.temporary_state = SimpleNamespace(ray_actor=None)

    def __str__(self):
        return self.name


class Together:
    """Several callbacks of one sweep, which Tune calls in turn."""

    def __init__(self, *callbacks):
        self.callbacks = list(callbacks)

    def __getattr__(self, hook):
        return lambda *args, **kw: [getattr(each, hook)(*args, **kw) for each in self.callbacks]


class PlainSweep:
    """`objective` is Tune's own metric and mode."""

    def __init__(self, directory, callback, objective=None, filesystem=None, **of_frame):
        self.directory, self.callback, self.objective = Path(directory), callback, objective
        self.filesystem = filesystem or fs.LocalFileSystem()
        self.trials, self._of_frame = [], of_frame
        self._set_up(is_restored=False)

    def add(self, name, **config):
        self.trials.append(trial := PlainTrial(self, name, config))
        return trial

    def start(self, trial):
        trial.status = "RUNNING"
        with mock.patch.object(sweep_module, "Endpoint"):  # It would start a cluster.
            self.callback.on_step_begin(0, self.trials)
        self.callback.on_trial_start(0, self.trials, trial)
        return trial

    def report(self, trial, values, weights=None, is_named=True):
        """With `weights`, a checkpoint holds that text, written in place as Ray does."""
        trial.iteration += 1
        folder = None if weights is None else f"checkpoint_{trial.checkpoints:06}"
        result = {
            "training_iteration": trial.iteration,
            "checkpoint_dir_name": folder if is_named else None,
        }
        if folder:
            trial.checkpoints += 1
            os.makedirs(path := f"{trial.path}/{folder}", exist_ok=True)
            Path(path, "weights").write_text(weights)
        self.callback.on_trial_result(
            0, self.trials, trial, values | result | {"config": trial.config}
        )
        if folder:
            checkpoint = SimpleNamespace(filesystem=self.filesystem, path=path)
            self.callback.on_checkpoint(0, self.trials, trial, checkpoint)
        self.step()

    def retry(self, trial, iteration=0):
        self.callback.on_trial_recover(0, self.trials, trial)
        trial.iteration = iteration
        self.start(trial)

    def end(self, trial, failed=False):
        trial.status = "ERROR" if failed else "TERMINATED"
        self.callback.log_trial_end(trial, failed=failed)
        self.step()

    def run(self, name, *results, **config):
        """Run a whole trial. Each result is a loss, or a loss and its checkpoint's weights."""
        trial = self.start(self.add(name, **config))
        for result in results:
            loss, weights = result if isinstance(result, tuple) else (result, None)
            self.report(trial, {"loss": loss}, weights)
        self.end(trial)
        return trial

    def step(self):
        self.callback.on_step_end(0, self.trials)

    def wait(self):
        assert self.callback._sweep._host.background.wait(30)

    def save_state(self):
        """Write a new state file, as Tune does in each sweep and each restore."""
        states = [
            {"trial_id": t.trial_id, "custom_trial_name": t.name, "relative_logdir": t.name}
            | {"experiment_tag": t.name, "status": t.status}
            for t in self.trials
        ]
        state = {"trial_data": [[json.dumps(each), "{}"] for each in states], "runner_data": {}}
        number = len([*self.directory.glob("experiment_state*")])
        (self.directory / f"experiment_state-{number}.json").write_text(json.dumps(state))

    def restore(self):
        """The driver is cut short, and a new one takes up the same trials."""
        if self.callback._sweep:
            self.wait()
        journals._names_taken.pop(self.trials[0])  # Tune would make its trials anew.
        self._set_up(is_restored=True)
        with mock.patch.object(sweep_module, "Endpoint"):
            self.callback.on_step_begin(0, self.trials)

    def finish(self):
        self.callback.on_experiment_end(self.trials)

    def _set_up(self, is_restored):
        frame = RunFrame(self.objective, may_be_restored=is_restored, **self._of_frame)
        frame.callbacks = vars(self.callback).get("callbacks", [])
        with mock.patch.object(callback_module, "read_run_frame", return_value=frame):
            self.callback.setup()
