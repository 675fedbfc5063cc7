"""Runs from files, ours and other tools'. `sources` tells which reader a path needs."""
