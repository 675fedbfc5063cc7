import pytest

from tests.support.cluster import running_ray


@pytest.fixture(scope="package", autouse=True)
def cluster(shared_cluster):
    with running_ray(shared_cluster) as address:
        yield address


@pytest.fixture
def sweep(tmp_path, request):
    """`tune.run`, quietly and into `tmp_path / "sweep"`."""
    from ray import cloudpickle, tune

    # Or each trial's process would import the test's module, and with it the SDKs and pytest.
    cloudpickle.register_pickle_by_value(request.module)

    def sweep(trainable, *callbacks, **options):
        defaults = {"name": "sweep", "storage_path": str(tmp_path), "reuse_actors": True}
        return tune.run(trainable, callbacks=list(callbacks), verbose=0, **defaults | options)

    return sweep
