"""A throwaway PostgreSQL on loopback. `make test-slow` installs it."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile

from tests.support.mlflow_server import free_port
from tests.support.processes import TIMEOUT_SECONDS, wait_until


@contextlib.contextmanager
def postgres_server():
    """Yield the URI of an empty database."""
    programs, port = _programs(), str(free_port())
    # Not under pytest's directory, which another user may not enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as data:
        as_owner = _hand_over(data)
        create = [f"{programs}/initdb", "--username=tests", "--auth=trust", "--encoding=UTF8"]
        create += ["--no-locale", "--no-sync", data]
        subprocess.check_output([*as_owner, *create], cwd=data, timeout=TIMEOUT_SECONDS)
        serve = [f"{programs}/postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        server = subprocess.Popen([*as_owner, *serve], cwd=data, stderr=subprocess.DEVNULL)

        def is_ready():
            assert server.poll() is None, "postgres exited"
            ask = [f"{programs}/pg_isready", "--quiet", "-h", "127.0.0.1", "-p", port]
            return subprocess.call(ask, timeout=TIMEOUT_SECONDS) == 0

        try:
            wait_until(is_ready)
            yield f"postgresql+psycopg2://tests@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(signal.SIGQUIT)  # At once, and with its children.
            server.wait(timeout=30)


def _programs():
    """Debian keeps the server's programs off the PATH."""
    path = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
    initdb = shutil.which("initdb", path=path)
    assert initdb, "PostgreSQL is not installed: run `make programs`"
    return os.path.dirname(os.path.realpath(initdb))


def _hand_over(data):
    """PostgreSQL refuses to run as root. Return the words that run a command as `data`'s owner."""
    if os.geteuid() != 0:
        return []
    try:
        os.chown(data, 65534, 65534)
    except OSError:  # Root of a user namespace, in which there is nobody else.
        return ["unshare", "--map-user=65534", "--map-group=65534"]
    return ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
