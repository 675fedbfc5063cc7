"""Stored pickles of trainables look for `trial_tracker` here."""

from ray_trackers.tune.trial_tracker import trial_tracker

__all__ = ["trial_tracker"]
