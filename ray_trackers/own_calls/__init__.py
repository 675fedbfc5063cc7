"""Inside a trial: the calls of `mlflow` and `wandb` themselves, passed on to a run's handle."""
