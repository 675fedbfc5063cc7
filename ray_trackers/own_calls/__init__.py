"""Inside a trial: the calls of `mlflow` and `wandb` themselves, turned into messages."""
