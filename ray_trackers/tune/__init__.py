"""The Tune callbacks and `trial_tracker`: the only code that imports Ray. Internal."""
