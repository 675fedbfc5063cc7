"""The TensorBoard sink. Internal."""
