"""The sweep behind `ray-trackers demo`."""
