"""MLflow's entry points. Every `import mlflow` loads this module, so it imports nothing."""


def tracking_store(**ignored: object) -> object:
    from ray_trackers.own_calls.mlflow_store import TrialStore

    return TrialStore()


def registry_store(**ignored: object) -> object:
    from ray_trackers.own_calls.mlflow_registry import NoRegistry

    return NoRegistry()


def artifact_repository(artifact_uri: str, *arguments: object, **options: object) -> object:
    from ray_trackers.own_calls.mlflow_files import TrialFiles
    from ray_trackers.own_calls.mlflow_model_uris import repository_for
    from ray_trackers.own_calls.mlflow_uri import MODEL_URI_PREFIX

    if artifact_uri.startswith(MODEL_URI_PREFIX):
        return repository_for(artifact_uri, options.get("tracking_uri"))
    return TrialFiles(artifact_uri, *arguments, **options)
