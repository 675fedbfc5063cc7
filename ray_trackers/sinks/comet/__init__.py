"""Comet, through the public names that any sink may use."""
