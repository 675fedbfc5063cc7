import os

import pytest

from ray_trackers.common.rank import current_rank
from tests.support.processes import run_python

SRUN = "SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=8"

LAUNCHES = {
    "no launcher": ("", 0),
    "torchrun": ("RANK=5 LOCAL_RANK=1 WORLD_SIZE=8", 5),
    "torchrun, first on its node": ("RANK=4 LOCAL_RANK=0", 4),
    "torchrun under srun": (f"RANK=0 LOCAL_RANK=0 {SRUN}", 0),
    "srun": (SRUN, 5),
    "srun with LOCAL_RANK exported": (f"LOCAL_RANK=0 {SRUN}", 5),
    "batch script": ("SLURM_PROCID=0 SLURM_NTASKS=8", 0),
    "single-task step": ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=1", 0),
    "job array": ("SLURM_PROCID=0 SLURM_ARRAY_TASK_ID=7", 0),
    "Ray worker on a node that srun started": (f"RAY_RAYLET_PID=77 {SRUN}", 0),
    "Ray Train with torch": (f"RAY_RAYLET_PID=77 RANK=2 LOCAL_RANK=0 NODE_RANK=1 {SRUN}", 2),
    "mpirun": ("OMPI_COMM_WORLD_RANK=3", 3),
    "mpirun under SLURM": (f"OMPI_COMM_WORLD_RANK=0 {SRUN}", 0),
    "Lightning, first process": ("LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=2", 0),
    "Lightning in a batch script": ("LOCAL_RANK=1 NODE_RANK=0 SLURM_PROCID=0", 1),
    "Lightning, second node": ("LOCAL_RANK=0 NODE_RANK=1", 1),
    "known node size": ("LOCAL_RANK=2 NODE_RANK=1 LOCAL_WORLD_SIZE=4", 6),
    "not distributed": ("RANK=-1 LOCAL_RANK=-1", 0),
    "junk": ("RANK=captain LOCAL_RANK= SLURM_PROCID=1.5 OMPI_COMM_WORLD_RANK=²", 0),
    "junk beside a launcher": (f"RANK=captain {SRUN}", 5),
}


@pytest.mark.parametrize(("variables", "rank"), LAUNCHES.values(), ids=LAUNCHES)
def test_the_rank_comes_from_the_innermost_launcher(monkeypatch, variables, rank):
    for name in list(os.environ):
        if "RANK" in name or name.startswith("SLURM_"):
            monkeypatch.delenv(name)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert current_rank() == rank


@pytest.mark.parametrize("v2", ["0", "1"])
def test_a_ray_worker_outside_ray_train_is_rank_0_without_a_warning(v2):
    script = """
        import warnings
        import ray.train
        from ray_trackers.common.rank import current_rank

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(current_rank(), len(caught))
    """
    assert run_python(script, RAY_TRAIN_V2_ENABLED=v2, RAY_RAYLET_PID="77").stdout == "0 0\n"


def test_a_rank_that_a_ray_worker_has_from_its_raylet_is_none_of_its_own():
    script = """
        import os, subprocess, sys
        inside = "from ray_trackers.common.rank import current_rank; print(current_rank())"
        for own in ({}, {"RANK": "3"}):
            variables = os.environ | {"RAY_RAYLET_PID": str(os.getpid())} | own
            subprocess.run([sys.executable, "-c", inside], env=variables, check=True, timeout=60)
    """
    assert run_python(script, OMPI_COMM_WORLD_RANK="1").stdout.split() == ["0", "3"]
