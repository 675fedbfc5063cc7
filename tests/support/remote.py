"""A filesystem that Tune and we must treat as remote, although a directory backs it."""

from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs


def remote_filesystem(root):
    root.mkdir(exist_ok=True)
    bucket = DirFileSystem(str(root), LocalFileSystem(auto_mkdir=True))
    return fs.PyFileSystem(fs.FSSpecHandler(bucket))
