"""The format on disk: lines, cursors, outboxes and snapshots. Any process may read it."""
