"""Journals in remote storage: the mirror that puts them there, and getting them back."""
