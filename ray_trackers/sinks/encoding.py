"""Media as ordinary files, for a sink of your own."""

from ray_trackers.sinks.shared.encoding import to_file

__all__ = ["to_file"]
