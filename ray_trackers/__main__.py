"""`python -m ray_trackers`."""

from ray_trackers.cli import main

main(prog_name="ray-trackers")
