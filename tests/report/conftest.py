import pytest

from tests.support.sweep_files import SweepFiles


@pytest.fixture
def sweep(tmp_path):
    return SweepFiles(tmp_path / "sweep")


@pytest.fixture(params=[(), ("mlflow",), ("mlflow", "wandb")], ids=["plain", "one", "two"])
def any_sweep(tmp_path, request):
    """With none, one and two of our callbacks."""
    return SweepFiles(tmp_path / "sweep", journals=request.param)
