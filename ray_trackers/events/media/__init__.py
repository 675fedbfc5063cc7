"""How each kind of media is copied into the journal, and read back from it."""
