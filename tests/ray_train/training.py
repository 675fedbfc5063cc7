"""Small steps of a training function. Workers import this, so it imports little."""

import tempfile
from pathlib import Path

import ray.train

HAS_TRAIN_V2 = hasattr(ray.train, "UserCallback")


def trainer_for(
    loop, *callbacks, config=None, workers=2, torch=False, validation=None, **run_config
):
    if torch:
        from ray.train.torch import TorchTrainer as Trainer
    else:
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer as Trainer
    return Trainer(
        loop,
        train_loop_config=config or {},
        scaling_config=ray.train.ScalingConfig(num_workers=workers),
        run_config=ray.train.RunConfig(callbacks=list(callbacks), **run_config),
        **({"validation_config": validation} if validation else {}),
    )


def rank():
    return ray.train.get_context().get_world_rank()


def report(metrics, epoch):
    """Report, on rank 0 with a checkpoint that holds the epoch's number."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "state.txt").write_text(str(epoch))
        checkpoint = None if rank() else ray.train.Checkpoint.from_directory(directory)
        ray.train.report(metrics, checkpoint, checkpoint_dir_name=f"epoch-{epoch}")
    ray.train.get_all_reported_checkpoints()  # This waits until the controller has the report.


def first_epoch():
    if (checkpoint := ray.train.get_checkpoint()) is None:
        return 0
    with checkpoint.as_directory() as directory:
        return int(Path(directory, "state.txt").read_text()) + 1
