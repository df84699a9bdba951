"""Which route a process gets, and what it is told."""

import re
import shutil
import subprocess

import pytest

from support.apis import CUDA, LEVEL_ZERO, OPENCL, on, on_every_api, status_of
from support.cuda import DRIVER, needs_cuda
from support.harness import BUILD, joined, read_line

AUTO = {"CAL_ROUTE": None}
FRONT = BUILD / "lib/calrun/cuda/libcuda.so.1"
BARE = DRIVER.parent / "bare"
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
{above}
int main(int count, char** words) {{
  {first};
  printf("%d\\n", cuInit(0));
  fflush(stdout);
  getchar();
}}
"""


def route_of(shell, *command, env=None):
    """Of a program that prints a line once it has joined. Also gives the reason, and its stderr."""
    process = shell.start(*joined(*command), env=AUTO | CUDA.forwarded | (env or {}), stderr=subprocess.PIPE)
    assert read_line(process) == "0"
    [client] = [client for worker in shell.status()["workers"] for client in worker["clients"]
                if "calrun-probe" not in client["command"] and client["command"]]
    return client["route"], client["route_reason"], process.communicate()[1]


def program(shell, *flags, above="", first=""):
    return shell.compiled("program", PROGRAM.format(above=above, first=first), "-Wl,--no-as-needed", FRONT, *flags)


@on_every_api
def test_an_interpreter_is_direct_only_for_cuda_and_that_needs_no_warning(shell, service, api):
    client = api.started(shell, AUTO)
    assert client("computes()") is True
    status = status_of(shell, client)
    assert status["route"] == ("direct" if api is CUDA else "shared")
    assert ("python" in status["route_reason"]) == (api is CUDA)
    assert client.finish() == ("", "")


@on_every_api
def test_the_log_gives_the_route_at_info_level(shell, service, api, route):
    log = api.started(shell, {"CAL_MAX_VERBOSITY": "info"}).finish()[1]
    assert re.findall(r"(?:goes|is) (direct|shared)\b.*: CAL_ROUTE", log) == [route]


@on_every_api
def test_a_low_limit_on_file_sizes_sends_a_process_direct_with_one_line(shell, service, api):
    env = AUTO | api.forwarded | dict.fromkeys(api.bare)
    client = api.started(shell, env, prefix=joined("prlimit", "--fsize=100000000"))
    assert (client("computes()"), status_of(shell, client)["route"]) == (True, "direct")
    assert client.finish()[1].count("ulimit -f") == (api is not CUDA)


@on(LEVEL_ZERO)
def test_level_zeros_tools_go_direct(shell, service, api):
    client = api.started(shell, AUTO | {"ZET_ENABLE_METRICS": 1})
    assert status_of(shell, client)["route"] == "direct"
    [line] = client.finish()[1].splitlines()
    assert "ZET_ENABLE_METRICS" in line


def test_an_opencl_program_that_is_bound_to_a_refused_call_goes_direct(shell, service):
    source = PROGRAM.replace("cuInit(0)", "clGetPlatformIDs(0, 0, &count)").format(
        above="", first="if (count > 9) clCreateFromGLBuffer()")
    route, reason, log = route_of(shell, shell.compiled("program", source, "-lOpenCL"))
    assert route == "direct" and "clCreateFromGLBuffer" in reason and log.count(reason) == 1


def test_opencl_that_is_reached_past_the_front_is_refused_the_direct_route_in_one_line(shell, service):
    client = OPENCL.console(shell, {"CAL_ROUTE": "direct"}, prefix=joined("env", "-u", "LD_PRELOAD"))
    assert client("start()").startswith("error")
    [line] = client.finish()[1].splitlines()
    assert "--route shared" in line


@needs_cuda
def test_a_plain_driver_api_program_is_shared(shell, service):
    route, _, log = route_of(shell, program(shell))
    assert (route, log) == ("shared", "")


@needs_cuda
@pytest.mark.parametrize("source, env, word, lines", [
    ({"above": 'const char* later = "libcublas.so.13";'}, {}, "libcublas", 0),
    ({"above": 'const char* later = "libnvidia-encode.so.1";'}, {}, "libnvidia-", 0),
    ({"above": 'const char* error = "cudaErrorInvalidValue";'}, {}, "has the CUDA runtime in it", 0),
    ({"first": 'void* table; cuGetExportTable(&table, "sixteen  letters")'}, {}, "export table", 0),
    ({"first": "if (count > 9) cuCheckpointProcessLock()"}, {}, "cuCheckpointProcessLock", 1),
    ({}, {"NSYS_PROFILING_SESSION_ID": 1}, "profiler", 1),
], ids=["library", "video", "static-runtime", "table", "refused", "profiler"])
def test_each_sign_sends_cuda_direct_and_only_a_surprising_one_is_said(shell, service, source, env, word, lines):
    route, reason, log = route_of(shell, program(shell, **source), env=env)
    assert route == "direct" and word in reason
    assert len(log.splitlines()) == log.count(reason) == lines


@needs_cuda
def test_a_library_that_needs_a_context_is_a_sign_but_an_explicit_route_is_obeyed(shell, service):
    linked = program(shell, shell.compiled("libcufft.so.12", "", "-shared"))
    route, reason, _ = route_of(shell, linked)
    assert route == "direct" and "it has loaded libcufft.so.12" in reason
    assert route_of(shell, linked, env={"CAL_ROUTE": " Shared "})[0] == "shared"


@needs_cuda
def test_a_driver_of_the_programs_own_choosing_is_governed(shell, service):
    (shell.directory / "own").mkdir()
    own = shutil.copy(DRIVER, shell.directory / "own/libcuda.so.1")
    above = "int (*start)(int);\n#define cuInit start"
    first = 'start = dlsym(dlopen(words[1], RTLD_NOW), "cuInit")'
    opener = shell.compiled("opener", PROGRAM.format(above=above, first=first))
    route, reason, _ = route_of(shell, opener, own)
    assert route == "direct" and f"{own}, is not the service's" in reason
    assert route_of(shell, opener, BARE / "libcuda.so.1")[0] == "shared"


@needs_cuda
def test_a_driver_on_the_library_path_is_shared_and_one_that_only_the_program_finds_is_not(shell, service):
    env = {"CAL_CUDA_DRIVER": None, "LD_LIBRARY_PATH": BARE}
    assert route_of(shell, program(shell), env=env)[0] == "shared"
    shell.output("cp", DRIVER, "libcuda.so.1")
    opener = 'dlopen("./libcuda.so.1", RTLD_NOW)'
    route, reason, log = route_of(shell, program(shell, first=opener), env=env)
    assert route == "direct" and "is not the service's" in reason and len(log.splitlines()) == 1


@needs_cuda
def test_a_driver_that_is_too_old_to_share_is_used_directly(shell, service):
    route, reason, _ = route_of(shell, program(shell), env={"CAL_TEST_CUDA_VERSION": 12020})
    assert (route, reason) == ("direct", "its driver is for CUDA 12.2, and sharing needs 12.4")


@on(CUDA)
def test_the_flag_reaches_descendants_and_a_bad_route_is_named(shell, api):
    assert shell.output("calrun", "--route", "direct", "sh", "-c", "printenv CAL_ROUTE") == "direct\n"
    result = shell.run("calrun", "--route", "sideways", "true")
    assert result.returncode == 125 and "sideways" in result.stderr and "auto, shared, direct" in result.stderr
