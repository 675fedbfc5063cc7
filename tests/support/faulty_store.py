"""A store that empties a file when it is opened for writing, and can fail at any step."""

import contextlib
import itertools
import shutil

from pyarrow import fs

from ray_trackers.common.remote import RemoteFolder


class Killed(BaseException):
    pass


class FaultyStore:
    """Wraps a filesystem. `on_step` is called before and after each change, and may raise."""

    def __init__(self, filesystem, path, type_name="abfs"):
        self.filesystem, self.path, self.type_name = filesystem, path, type_name
        self.on_step = lambda: None
        filesystem.create_dir(path)

    def __getattr__(self, name):
        return getattr(self.filesystem, name)

    def folder(self):
        """Return the store as a new process finds it."""
        return RemoteFolder(self, self.path)

    def download(self, target):
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
        for info in self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=True)):
            if info.is_file:
                path = target / info.path.removeprefix(f"{self.path}/")
                path.parent.mkdir(parents=True, exist_ok=True)
                with self.filesystem.open_input_stream(info.path, compression=None) as stream:
                    path.write_bytes(stream.read())
        return target

    def fail_at(self, step, error):
        """Raise `error` at this step. After `Killed`, every later step fails too."""
        steps, self.has_failed = itertools.count(), False

        def on_step():
            if next(steps) == step or (self.has_failed and error is Killed):
                self.has_failed = True
                raise error("trouble")

        self.on_step = on_step

    def delete_file(self, path):
        self.on_step()
        self.filesystem.delete_file(path)
        self.on_step()

    @contextlib.contextmanager
    def open_output_stream(self, path, compression):
        self.on_step()
        with self.filesystem.open_output_stream(path, compression=compression) as stream:
            self.on_step()
            yield _Stream(stream, self)
        self.on_step()


class _Stream:
    def __init__(self, stream, store):
        self._stream, self._store, self.flush = stream, store, stream.flush

    def write(self, data):
        self._stream.write(data[: len(data) // 2])
        self._stream.flush()
        self._store.on_step()
        self._stream.write(data[len(data) // 2 :])
