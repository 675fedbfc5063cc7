"""The Weights & Biases sink. Internal."""
