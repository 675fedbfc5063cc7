"""Delivery after the fact, for `ray-trackers sync`. Not a public API."""

from ray_trackers.sync.pending import deliver_pending
from ray_trackers.sync.replaying import replay

__all__ = ["deliver_pending", "replay"]
