"""Reading TensorBoard's event files, also while they are written. Internal."""
