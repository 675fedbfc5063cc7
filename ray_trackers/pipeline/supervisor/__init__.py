"""In a process of its own: start, restart and retire logging processes."""
