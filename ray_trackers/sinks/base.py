"""Stored pickles of a script's own sinks look for these names here."""

from ray_trackers.sinks.shared.contract import BadValueError, FatalError, Run, Sink, TransientError

__all__ = ["BadValueError", "FatalError", "Run", "Sink", "TransientError"]
