"""Journals in remote storage: copying them there, and bringing them back."""
