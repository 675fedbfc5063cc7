"""MLflow's entry points. Every `import mlflow` loads this module, so it imports nothing."""


def tracking_store(**ignored: object) -> object:
    from ray_trackers.own_calls.mlflow_store import TrialStore

    return TrialStore()


def registry_store(**ignored: object) -> object:
    from ray_trackers.own_calls.mlflow_registry import NoRegistry

    return NoRegistry()


def artifact_repository(artifact_uri: str, *arguments: object, **options: object) -> object:
    from ray_trackers.own_calls.mlflow_files import TrialFiles

    return TrialFiles(artifact_uri, *arguments, **options)
