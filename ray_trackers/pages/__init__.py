"""The output formats of `compare` and `report`. Each escapes the user's text."""
