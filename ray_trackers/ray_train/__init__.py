"""Ray Train v2. Apart from a callback's first steps, all of it runs in Train's controller."""
