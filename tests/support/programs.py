"""External programs for tests: finding them on PATH, and running them as servers on loopback."""

import os
import shutil
import socket
import time

import pytest


def require_program(name):
    """Return the path of the program `name`, as `require_any_program` does."""
    return require_any_program(name)


def require_any_program(*names):
    """Return the path of the first of `names` on PATH. If there is none, skip the test, or fail it if CI is set."""
    for name in names:
        if path := shutil.which(name):
            return path
    message = f"{' or '.join(names)} is not on PATH"
    if os.environ.get("CI"):
        pytest.fail(f"{message}. The variable CI is set, so the test fails instead of skipping.", pytrace=False)
    pytest.skip(message)


def find_free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout_seconds} seconds"
        time.sleep(0.1)
    return result
