"""Media as ordinary files and rows, for any sink. It imports numpy and Pillow."""

from ray_trackers.events.media.stored import StoredMedia
from ray_trackers.sinks.shared.encoding import decoded, encode, inline, to_file, to_files
from ray_trackers.sinks.shared.rows import read_rows

__all__ = ["StoredMedia", "decoded", "encode", "inline", "read_rows", "to_file", "to_files"]
