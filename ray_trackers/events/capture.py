"""Stored pickles of media values look for `Captured` here."""

from ray_trackers.events.media.capture import Captured

__all__ = ["Captured"]
