"""Which process of a distributed job this is, found without importing any framework."""

from __future__ import annotations

import functools
import os
import sys
import warnings


def current_rank() -> int:
    """Return this process's global rank, or 0 outside a distributed job.

    Launchers nest (torchrun under srun, Ray under SLURM) and each leaves its variables to its
    children, so the innermost one is asked first.
    """
    for launcher in (_torch, ray_train_rank, _torchrun, _open_mpi, _lightning, _slurm):
        rank = launcher()
        if rank is not None:
            return rank
    return 0


def _torch() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    # A build without distributed support lacks this function, as does a half-imported module.
    is_initialized = getattr(distributed, "is_initialized", None)
    if distributed is None or is_initialized is None or not is_initialized():
        return None
    return int(distributed.get_rank())


def ray_train_rank() -> int | None:
    # Only Ray's torch backends set RANK. XGBoost, TensorFlow and JAX workers have to ask.
    train = sys.modules.get("ray.train")
    if train is None or not started_by_ray():
        return None
    try:
        # Outside a training function Train v2 raises, and v1 warns and claims a world of one.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            context = train.get_context()
            return int(context.get_world_rank()) if context.get_world_size() > 1 else None
    except Exception:
        return None


def _torchrun() -> int | None:
    return _whole_number("RANK")


def _open_mpi() -> int | None:
    return _whole_number("OMPI_COMM_WORLD_RANK")


def _lightning() -> int | None:
    # Lightning's own launcher does not say how many processes a node has. Until the process
    # group exists, a later node's rank may thus be too low, but it is never 0.
    local = _whole_number("LOCAL_RANK")
    node = _whole_number("NODE_RANK")
    if local is None:
        return None
    if node is None:
        return _slurm() or local
    return node * (_whole_number("LOCAL_WORLD_SIZE") or 1) + local


def _slurm() -> int | None:
    if started_by_ray():
        return None  # The variables are inherited, and number the node's raylet.
    tasks = _whole_number("SLURM_STEP_NUM_TASKS") or _whole_number("SLURM_NTASKS")
    return None if tasks == 1 else _whole_number("SLURM_PROCID")


def started_by_ray() -> bool:
    return "RAY_RAYLET_PID" in os.environ


@functools.cache
def _raylet_environment() -> dict[str, str]:
    import psutil

    try:
        return dict(psutil.Process(int(os.environ["RAY_RAYLET_PID"])).environ())
    except (psutil.Error, ValueError):
        return {}


def _whole_number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    if text and started_by_ray() and text == _raylet_environment().get(variable):
        return None  # It numbers the node's raylet, as under `mpirun ray start`.
    try:
        number = int(text)
    except ValueError:
        return None
    return number if number >= 0 else None  # LOCAL_RANK=-1 commonly means "not distributed".
