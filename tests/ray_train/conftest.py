import pytest

from tests.support.cluster import running_ray


@pytest.fixture(scope="package")
def cluster(shared_cluster):
    with running_ray(shared_cluster) as address:
        yield address


@pytest.fixture
def fit(cluster, tmp_path, request, monkeypatch):
    """Train with two workers, into `tmp_path / "storage" / "run"`."""
    from ray import cloudpickle

    from tests.ray_train.training import trainer_for

    # Or each worker would import the test's module, and with it the SDKs and pytest.
    cloudpickle.register_pickle_by_value(request.module)
    monkeypatch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")

    def fit(loop, *callbacks, **options):
        defaults = {"name": "run", "storage_path": str(tmp_path / "storage")}
        return trainer_for(loop, *callbacks, **defaults | options).fit()

    return fit
