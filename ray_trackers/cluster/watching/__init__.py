"""Watching a run's processes from outside: what they print, and what they use."""
