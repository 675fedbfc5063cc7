"""In Tune's driver: the callbacks' work."""
