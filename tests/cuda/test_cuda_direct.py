"""What is particular to direct CUDA: the driver's library, its kinds of memory, NVML and MPS. On the test driver."""

import ast
import os
import shutil
import subprocess

import pytest

from support.apis import status_of
from support.cuda import DRIVER, MPS_STAND_IN, Console, mps_stand_in, needs_cuda, started
from support.harness import Service, eventually

pytestmark = needs_cuda
MIB = 1 << 20
DIRECT = {"CAL_ROUTE": "direct"}
LIMITED = {"CAL_MEMORY_LIMIT": "64M"}
BARE = {"LD_LIBRARY_PATH": DRIVER.parent / "bare"}
NVML = """
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetMemoryInfo(void* device, long* m) { m[0] = 8L << 30, m[1] = 7L << 30, m[2] = 1L << 30; return 0; }
int nvmlDeviceGetMemoryInfo_v2(void* device, long* m) {
  m[1] = 8L << 30, m[2] = 1L << 29, m[3] = 7L << 30, m[4] = 1L << 29;
  return 0;
}
"""


def python(shell, code, *prefix, env=BARE):
    return ast.literal_eval(shell.output(*prefix, "/usr/bin/python3", "-c", f"from ctypes import *\n{code}",
                                         env={"CAL_ROUTE": None} | env))


def test_variables_count_until_the_driver_starts_also_after_a_version_query(shell, service, route):
    expected = Console(shell, bare=True)("uuids()")[1:]
    client = Console(shell, {"CAL_ROUTE": None}).do(
        "get('DriverGetVersion')", "os.environ.update(CUDA_VISIBLE_DEVICES='1', CAL_MEMORY_LIMIT='64M')",
        f"os.environ.update(CAL_ROUTE='{route}')", "start()")
    assert (client("uuids()"), client("total_memory()")) == (expected, 64 * MIB)
    assert status_of(shell, client)["route"] == route


def test_dlsym_finds_what_the_driver_has_and_no_more(shell):
    source = "int cuInit() { return 0; } int cuOfNextYear() { return 42; }"
    driver = shell.compiled("next/libcuda.so.1", source, "-shared", "-Wl,-soname,libcuda.so.1")
    code = "d = CDLL('libcuda.so.1'); print([d.cuOfNextYear(), hasattr(d, 'cuLaunchKernel'), hasattr(d, 'cuInit')])"
    assert python(shell, code, "calrun", env={"LD_LIBRARY_PATH": driver.parent}) == [42, False, True]


def test_a_driver_that_only_the_programs_own_search_path_finds_is_governed(shell):
    (shell.directory / "own").mkdir()
    shutil.copy(DRIVER, shell.directory / "own/libcuda.so.1")
    shell.compiled("own/libplugin.so", "int answer() { return 42; }", "-shared")
    opener = shell.compiled("opener", """
        #include <dlfcn.h>
        #include <stdio.h>
        #define CALL(library, name) ((int (*)())dlsym(dlopen(library, RTLD_NOW), name))
        int main() {
          size_t total = 0;
          CALL("libcuda.so.1", "cuInit")(0);
          CALL("libcuda.so.1", "cuDeviceTotalMem_v2")(&total, 0);
          printf("%zu %d", total >> 20, CALL("libplugin.so", "answer")());
        }""", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/own")
    assert shell.output("calrun", "--memory-limit", "64M", opener, env={"CAL_ROUTE": None}) == "64 42"


def test_a_function_that_is_looked_up_is_governed_like_one_that_is_linked(shell, service):
    client = started(shell, DIRECT | LIMITED).do(
        "cu('GetProcAddress_v2', b'cuMemAlloc', byref(found := c_void_p()), 12000, 0, 0)")
    assert [client(f"call(found.value, byref(c_uint64()), {40 * MIB})") for _ in range(2)] == [0, 2]


def test_a_library_may_patch_a_function_in_place_as_ucx_does(shell, route):
    patcher = shell.compiled("patcher", """
        #include <dlfcn.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        int main() {
          void* driver = dlopen("libcuda.so.1", RTLD_NOW);
          ((int (*)(int))dlsym(driver, "cuInit"))(0);
          void* found = 0;
          ((int (*)())dlsym(driver, "cuGetProcAddress_v2"))("cuMemAlloc", &found, 12000, 0L, 0L);
          char* named = dlsym(driver, "cuMemAlloc_v2");
          if (mprotect((void*)((long)named & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC)) return 1;
          memcpy(named, "\\xb8\\x2a\\0\\0\\0\\xc3", 6);
          printf("%d", ((int (*)())found)());
        }""")
    if os.uname().machine != "x86_64":
        pytest.skip("the patch is x86 code")
    assert shell.output("calrun", patcher, env=BARE) == "42"


def test_memory_goes_with_its_context(shell, service):
    client = started(shell, DIRECT | LIMITED).do(f"on_device({8 * MIB})", "(own := get('CtxCreate_v2', 0, 0))",
                                                 f"on_device({32 * MIB})", "image(1024)")
    assert status_of(shell, client)["memory"] == 44 * MIB
    assert status_of(shell, client.do("cu('CtxDestroy_v2', own)"))["memory"] == 8 * MIB
    assert status_of(shell, client.do("cu('DevicePrimaryCtxReset_v2', 0)"))["memory"] == 0


def test_nvml_tells_of_the_workloads_memory_under_a_limit_and_is_left_alone_without(shell, service):
    nvml = shell.compiled("nvml/libnvidia-ml.so.1", NVML, "-shared", "-Wl,-soname,libnvidia-ml.so.1")
    env = {"LD_LIBRARY_PATH": nvml.parent}
    ask = ("(nvml := ctypes.CDLL('libnvidia-ml.so.1')).nvmlInit_v2() or nvml.nvmlDeviceGetMemoryInfo{}(0, "
           "figures := (c_uint64 * 5)()) or [figure >> 20 for figure in figures]")
    assert Console(shell, env)(ask.format("")) == [8192, 7168, 1024, 0, 0]
    started(shell, LIMITED).do(f"on_device({16 * MIB})")
    started(shell, LIMITED | DIRECT).do(f"on_device({8 * MIB})")
    asker = Console(shell, env | LIMITED)
    assert (asker(ask.format("")), asker(ask.format("_v2"))) == ([64, 40, 24, 0, 0], [0, 64, 0, 40, 24])
    source = "int main() { long m[3]; nvmlDeviceGetMemoryInfo(0, m); return m[0] >> 30; }"
    linked = shell.compiled("linked", source, nvml)
    assert shell.run("calrun", "--memory-limit", "25%", linked, env=env | {"CAL_CUDA_DRIVER": DRIVER}).returncode == 2


def test_mpss_limit_binds_each_process_on_the_devices_that_it_names(shell, service, route):
    env = {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=64M,1=1G"}
    for client in started(shell, env), started(shell, env):
        client.do(f"on_device({40 * MIB})")
        assert (client(f"on_device({40 * MIB})"), client("free_memory()")) == ("error 2", 24 * MIB)
    started(shell, env, device=1).do(f"on_device({100 * MIB})")
    bad = Console(shell, {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=much"})
    assert bad("start()").startswith("error") and "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT" in bad.finish()[1]


def service_with(shell, env):
    return Service(shell, shell.start("calrun", "-p", stderr=subprocess.PIPE, env=env | {"CUDA_VISIBLE_DEVICES": 1}))


def test_one_unmasked_mps_daemon_lives_as_long_as_its_clients_whose_masks_hold(shell):
    def told():
        return [line.split() for line in (shell.directory / "told").read_text().splitlines()]

    service_with(shell, mps_stand_in(shell))
    uuids = Console(shell, bare=True)("uuids()")
    clients = [started(shell, DIRECT | {"CAL_MPS": 1, "CUDA_VISIBLE_DEVICES": mask}) for mask in (0, 1)]
    is_in_mps = "get('DeviceGetAttribute', 133, 0, kind=c_int)"
    assert [(client("uuids()"), client(is_in_mps)) for client in clients] == [([uuid], 1) for uuid in uuids]
    assert started(shell, DIRECT)(is_in_mps) == 0
    directory = told()[0][1]
    assert clients[0].finish() == ("", "")
    assert told() == [["start", directory, "unmasked"], ["get_server_list", directory, "unmasked"]]
    clients[1].process.kill()
    eventually(lambda: not os.path.exists(directory))
    assert told()[-1][0] == "quit"


@pytest.mark.parametrize("script, reason", [
    (None, "is not on the service's path"),
    ("#!/bin/sh\necho no such card; exit 1", "does not start: no such card"),
    (MPS_STAND_IN + '[[ $command != get_server_list ]]', "does not answer"),
], ids=["missing", "failing", "deaf"])
def test_if_mps_cannot_be_had_one_line_says_why_and_the_program_runs(shell, script, reason):
    if script is None and shutil.which("nvidia-cuda-mps-control"):
        pytest.skip("this machine has MPS")
    service_with(shell, mps_stand_in(shell, script) if script else {})
    client = started(shell, DIRECT | {"CAL_MPS": 1})
    assert client("computes()") is True
    [line] = client.finish()[1].splitlines()
    assert "runs without MPS" in line and reason in line
