"""The one rule for the best result, trial, model and config. It touches neither Ray nor files."""
