"""Fixtures for tests that run the built programs. ctest sets CALRUN_BUILD."""

import os
import signal
import subprocess

import pytest

from support.harness import Service, Shell


@pytest.fixture
def shell(tmp_path):
    """Runs commands with a private runtime directory, and ends what they leave running."""
    made = Shell(tmp_path)
    yield made
    for process in made.started:
        process.kill()
    for pid in made.processes():
        try:
            os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
    for process in made.started:
        process.communicate()


@pytest.fixture
def service(shell):
    """The per-user service."""
    return Service(shell, shell.start("calrun", "-p", stderr=subprocess.PIPE))


@pytest.fixture(params=["shared", "direct"])
def route(request, shell):
    """Runs the test once for each route."""
    shell.env["CAL_ROUTE"] = request.param
    return request.param
