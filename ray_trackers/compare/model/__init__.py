"""What a comparison is made of. Both the comparing and the rendering build on it."""
