"""`python -m tests SET [PYTEST OPTIONS]` runs a set of tests in stages, with no network."""

import subprocess
import sys
import time

import pytest

SETS = {
    "quick": "not (slow or system)",
    "slow": "slow or system",
    "no-torch": "not (slow or torch)",
}
#: Three keep two cores busy. More would only bring the heaviest tests nearer to their timeouts.
SIDE_BY_SIDE = ["--dist", "loadgroup", "--numprocesses", "3"]


def stages(name):
    """Yield which of the set's tests each stage runs, and how. Each test is in one stage."""
    if name == "quick":  # Too few of these could share a cluster to pay for another stage.
        yield "not timed", SIDE_BY_SIDE
    else:
        yield "not timed and not shares_cluster", SIDE_BY_SIDE
        yield "not timed and shares_cluster", [*SIDE_BY_SIDE, "--shared-cluster"]
    yield "timed", []


def main(name, *options):
    command = [sys.executable, "-m", "tests.support.loopback", sys.executable, "-m", "pytest"]
    outcomes = []
    for marks, how in stages(name):
        start = time.monotonic()
        code = subprocess.call([*command, "-m", f"({SETS[name]}) and {marks}", *how, *options])
        outcomes.append((marks, code, time.monotonic() - start))
    for marks, code, seconds in outcomes:
        print(f"{name}, {marks}: exit code {code} after {seconds:.0f} s")
    codes = {code for _, code, _ in outcomes} - {pytest.ExitCode.NO_TESTS_COLLECTED}
    return codes != {pytest.ExitCode.OK}


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in SETS:
        sys.exit(f"usage: python -m tests {'|'.join(SETS)} [PYTEST OPTIONS]")
    sys.exit(main(*sys.argv[1:]))
