"""What needs Ray, but neither Tune nor Train: the way into a run, and watching a process."""
