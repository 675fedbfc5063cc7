sinks:
  mlflow:
    tracking_uri: ${MLFLOW_TRACKING_URI:-sqlite:///mlflow.db}
    experiment_name: gradients
    parent_run: true
  tensorboard:
    directory: tensorboard
  jsonl:
goals:
  loss: min
excludes: [db/password]
