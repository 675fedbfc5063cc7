"""`python -m tests.support.loopback COMMAND...` runs it with no network but loopback.

The environment already keeps Ray, MLflow and W&B on this machine. Where Linux allows a network
namespace, this makes sure of it.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def main(command):
    if command[0] == "--inside":
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        os.execvp(command[1], command[1:])
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        inside = [*unshare, sys.executable, "-m", __spec__.name, "--inside"]
        if (
            shutil.which("unshare")
            and not subprocess.run([*inside, "true"], capture_output=True).returncode
        ):
            os.execvp("unshare", [*inside, *command])
    print("No network namespace here: isolated by settings alone.", file=sys.stderr, flush=True)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
