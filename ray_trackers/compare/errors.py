"""The one error that `compare` raises."""


class CompareError(ValueError):
    """The input cannot be compared. The message names the file or argument, and the cause."""
