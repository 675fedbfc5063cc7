"""A Ray cluster for a package of tests. Only one runs at a time."""

import contextlib
import logging
from pathlib import Path

#: For a sweep whose trials need not overlap: starting an actor is most of what it costs.
ON_ONE_ACTOR = {"max_concurrent_trials": 1}
CPUS = 4


@contextlib.contextmanager
def running_ray(address=None, cpus=CPUS):
    """Join the cluster at `address`, or start one. Yield its address."""
    import pytest  # Not above: trials import this module.
    import ray

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path.home())  # Actors stay there, and MLflow puts their artifacts there.
        new = {} if address else {"num_cpus": cpus, "include_dashboard": False}
        context = ray.init(address, logging_level=logging.ERROR, **new)
    try:
        yield context.address_info["gcs_address"]
    finally:
        ray.shutdown()


def cluster_address(shared):
    """For tests whose drivers are other processes: yield `shared`, or a new cluster's address."""
    return contextlib.nullcontext(shared) if shared else running_ray()


def report(metrics, checkpoint=None):
    """`tune.report` with a checkpoint that holds the text `checkpoint`."""
    import tempfile

    session = trial_session()
    if checkpoint is None:
        session.report(metrics)
        return
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "state.txt").write_text(str(checkpoint))
        session.report(metrics, checkpoint=session.Checkpoint.from_directory(directory))


def restored_step():
    """Return the number in the checkpoint that the trial starts from, or 0."""
    if (checkpoint := trial_session().get_checkpoint()) is None:
        return 0
    with checkpoint.as_directory() as directory:
        return int(Path(directory, "state.txt").read_text())


def trial_session():
    """Ray 2.43 moved these names from `ray.train` to `ray.tune`."""
    from ray import train, tune

    return tune if hasattr(tune, "get_context") else train
