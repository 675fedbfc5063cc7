"""A run's life on its host: lock, open, record, hold checkpoints, drain, report. No Ray."""
