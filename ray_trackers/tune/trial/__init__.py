"""Inside a trial."""
