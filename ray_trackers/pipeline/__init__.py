"""From a journal to its sinks. Here is what the three kinds of process share."""
