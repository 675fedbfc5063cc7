"""In a logging process: journal → sink → cursor."""
