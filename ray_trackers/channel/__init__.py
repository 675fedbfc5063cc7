"""The way into a run from any process: handle → sender → server → the host's inbox. No Ray."""
