"""In the user's process: values in, journal records out."""
