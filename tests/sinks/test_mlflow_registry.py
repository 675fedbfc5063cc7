"""A registry that lacks a feature costs that alone, and a gateway's passing refusal nothing."""

import json
import uuid

import pytest

from tests.journal.test_released import standings
from tests.sinks.test_output_and_models import versions, with_model
from tests.support.delivering import Bench
from tests.support.processes import wait_until
from tests.support.troubled_proxy import Reply

NO_ENDPOINT = Reply(404, json.dumps({"error_code": "ENDPOINT_NOT_FOUND", "message": "No API"}))
REFUSALS = [
    pytest.param(NO_ENDPOINT, id="ENDPOINT_NOT_FOUND"),
    pytest.param(Reply(400, '{"error_code": "FEATURE_DISABLED"}'), id="FEATURE_DISABLED"),
    404,
    501,
]


def finished(bench):
    """Return why something was dropped, once sure that nothing is left to retry."""
    assert not bench.deliver().pending
    [standing] = standings(bench.journal.run_directory)
    [(reason, count)] = standing["dropped"].items()
    assert (standing["state"], count) == ("delivered", 1)
    return reason


@pytest.mark.parametrize("answer", REFUSALS)
def test_a_registry_with_no_aliases_gets_the_version(tmp_path, mlflow_http, mlflow_behind, answer):
    sink = mlflow_behind(lambda path, body: answer if "/alias" in path else None)
    reason = finished(with_model(tmp_path, sink, name := uuid.uuid4().hex, "1"))
    assert "version 1 is registered, but without the alias 'best'" in reason
    assert len(versions(mlflow_http.client, name)) == 1


def test_the_refusal_of_databricks_own_client_is_final():
    from mlflow import MlflowClient

    from ray_trackers.sinks.mlflow.errors import UnsupportedError, classified_errors

    client = MlflowClient("http://127.0.0.1:9", registry_uri="databricks")
    store = client._get_registry_client().store  # It raises before any request.
    with pytest.raises(UnsupportedError), classified_errors():
        store.set_registered_model_alias("model", "best", "1")


@pytest.mark.parametrize("answer", REFUSALS)
def test_a_server_with_no_registry_keeps_the_files(tmp_path, mlflow_http, mlflow_behind, answer):
    sink = mlflow_behind(lambda path, body: answer if "registered-models" in path else None)
    assert "not registered; its files are at runs:/" in finished(
        with_model(tmp_path, sink, "m", "1")
    )
    assert list(mlflow_http.files(mlflow_http.only_run()).values()) == [b"1"]


@pytest.mark.parametrize("answer", [404, NO_ENDPOINT], ids=["bare", "json"])
@pytest.mark.parametrize("since", ["registered-models", "/alias"])
def test_a_gateway_that_refuses_everything_for_a_while_costs_nothing(
    tmp_path, mlflow_http, mlflow_behind, answer, since
):
    refused = []

    def trouble(path, body):
        if (refused or since in path) and len(refused) < 3:
            refused.append(path)
            return answer

    bench = with_model(tmp_path, mlflow_behind(trouble), name := uuid.uuid4().hex, "1")
    standing = bench.deliver()
    assert (len(refused), standing.pending, standing.dropped) == (3, False, {})
    assert list(mlflow_http.client.get_registered_model(name).aliases) == ["best"]


def test_a_separate_registry_behind_a_bare_404_keeps_the_model(tmp_path, mlflow_http, proxied):
    registry = proxied(mlflow_http.uri, lambda path, body: 404)
    bench = with_model(tmp_path, mlflow_http.sink(registry_uri=registry.url), "m", "1")
    bench.start()
    wait_until(lambda: bench.standing().cursor.error)
    bench.make_way()
    assert (bench.standing().pending_artifacts, bench.standing().dropped) == (1, {})


@pytest.mark.parametrize("answer", [NO_ENDPOINT, 410, 501], ids=["404", "410", "501"])
def test_a_final_answer_to_results_stops_the_sink_and_keeps_them(tmp_path, mlflow_behind, answer):
    bench = Bench(tmp_path, mlflow_behind(lambda p, _: answer if "log-batch" in p else None))
    bench.log({"loss": 1})
    standing = bench.deliver()
    assert (standing.cursor.stopped, standing.pending_results, standing.dropped) == (True, 1, {})
