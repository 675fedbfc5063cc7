"""In the user's process: start the supervisor, tell it of growth, and wait at the end."""
