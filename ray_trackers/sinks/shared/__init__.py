"""What every sink builds on: the contract, names, and files."""
