"""A driver is tested once before `auto` shares it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.apis import CUDA, LEVEL_ZERO, OPENCL, on, on_every_api
from support.harness import BUILD, Service, joined, read_line

FIRST_CALLS = {"ocl": ("clGetPlatformIDs(0, 0, &count)", "-lOpenCL"), "l0": ("zeInit(0)", "-lze_loader"),
               "cuda": ("cuInit(0)", BUILD / "lib/calrun/cuda/libcuda.so.1")}
SOURCE = '#include <stdio.h>\nint main(int count) {{ printf("%d\\n", {}); fflush(stdout); getchar(); }}'
BROKEN = [
    pytest.param(OPENCL, {"OPENCL_LAYERS": BUILD / "tests/libfailing_layer.so"}, "at waits: clFinish fails", id="ocl"),
    pytest.param(LEVEL_ZERO, {"CAL_TEST_ZE_IDLE": "zeCommandListAppendLaunchKernel"}, "at a launch: word 0", id="l0"),
    pytest.param(CUDA, {"CAL_TEST_CUDA_IDLE": "cuLaunchHostFunc"}, "at a callback: it hangs", id="cuda"),
]


@pytest.fixture
def verdicts(shell):
    shell.env |= {"POCL_CACHE_DIR": Path.home() / ".cache/pocl/kcache", "XDG_CACHE_HOME": shell.directory / "cache",
                  "CAL_ROUTE": None}
    return shell.directory / "cache/calrun/self-tests"


def serve(shell, api, env=None, clients=1):
    """A service's life. Gives its clients' routes, what each was told, and how many self-tests ran."""
    call, library = FIRST_CALLS[api.name]
    program = shell.compiled("program", SOURCE.format(call), library)
    service = Service(shell, shell.start("calrun", "-p", stderr=subprocess.PIPE, env={"CAL_MAX_VERBOSITY": "info"}))
    started = [shell.start(*joined(program), env=api.forwarded | (env or {}), stderr=subprocess.PIPE)
               for _ in range(clients)]
    assert [read_line(client) for client in started] == ["0"] * clients
    routes = {client["route"] for worker in shell.status()["workers"] for client in worker["clients"]
              if client["command"] == str(program)}
    told = {client.communicate()[1] for client in started}
    shell.output("calrun", "-q")
    return routes, told, service.process.communicate()[1].count("the self-test of")


@on_every_api
def test_many_clients_wait_for_one_test_and_later_services_run_none(shell, verdicts, api):
    assert serve(shell, api, clients=6) == ({"shared"}, {""}, 1)
    assert [verdict.read_text() for verdict in verdicts.iterdir()] == ["passed\n"]
    assert serve(shell, api) == ({"shared"}, {""}, 0)


@pytest.mark.parametrize("api, env, step", BROKEN)
def test_a_driver_that_fails_goes_direct_with_one_line_unless_sharing_is_asked_for(shell, verdicts, api, env, step):
    if not all(driver.exists() for driver in api.forwarded.values()):
        pytest.skip("left out of this build")
    for tests in 1, 0:
        routes, [told], ran = serve(shell, api, env)
        assert (routes, told.count("\n"), ran) == ({"direct"}, 1, tests) and f"self-test, {step}" in told
    assert serve(shell, api, env | {"CAL_ROUTE": "shared"}) == ({"shared"}, {""}, 0)
    assert serve(shell, api) == ({"shared"}, {""}, 1)


def test_a_program_that_opens_the_loader_itself_goes_direct_too_and_an_old_failure_is_forgotten(shell, verdicts):
    code = "import ctypes; print(ctypes.CDLL('libOpenCL.so.1').clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_int())))"
    result = shell.run("calrun", sys.executable, "-c", code, env=BROKEN[0].values[1])
    assert result.stdout == "0\n" and "goes direct" in result.stderr
    os.utime(*verdicts.iterdir(), (0, 0))
    assert serve(shell, OPENCL, BROKEN[0].values[1])[2] == 1


@on(CUDA)
@pytest.mark.parametrize("damage", ["", "passed", "failed: cut sho", "\0\xff" * 999],
                         ids=["empty", "cut", "half", "noise"])
def test_a_damaged_verdict_only_costs_the_time(shell, verdicts, api, damage):
    serve(shell, api)
    [verdict] = verdicts.iterdir()
    verdict.write_text(damage)
    assert (serve(shell, api), verdict.read_text()) == (({"shared"}, {""}, 1), "passed\n")


@on(CUDA)
def test_a_cache_that_cannot_be_written_only_costs_the_time(shell, verdicts, api):
    (shell.directory / "cache").write_text("a file")
    assert serve(shell, api, clients=3) == serve(shell, api) == ({"shared"}, {""}, 1)


@on(CUDA)
def test_a_test_that_cannot_begin_gives_no_verdict(shell, verdicts, api):
    assert serve(shell, api, {"CUDA_DISABLE_PTX_JIT": 1}) == ({"shared"}, {""}, 1)
    assert not verdicts.exists()
