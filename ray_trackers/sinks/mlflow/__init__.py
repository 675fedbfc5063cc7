"""The MLflow sink. Internal."""
