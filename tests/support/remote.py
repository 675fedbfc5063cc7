"""A filesystem that Tune and we must treat as remote, although a directory backs it."""

from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs

from ray_trackers.common.remote import RemoteFolder


def remote_filesystem(root):
    root.mkdir(exist_ok=True)
    bucket = DirFileSystem(str(root), LocalFileSystem(auto_mkdir=True))
    return fs.PyFileSystem(fs.FSSpecHandler(bucket))


def count_traffic(monkeypatch):
    """Return a list that gets the size of all that is written to remote storage from now on."""
    sizes, write = [], RemoteFolder.write

    def counted(folder, name, chunks):
        chunks = list(chunks)
        sizes.append(sum(map(len, chunks)))
        write(folder, name, chunks)

    monkeypatch.setattr(RemoteFolder, "write", counted)
    return sizes
