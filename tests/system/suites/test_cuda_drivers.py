"""On NVIDIA's own drivers and runtimes, older and newer than our headers, a program sees what it sees bare."""

import pytest

from hardware.prerequisites import installed
from support.cuda import needs_cuda
from support.harness import SOURCE

pytestmark = needs_cuda
RUNTIMES = {"cudart-11": "libcudart.so.11.0", "cudart-12": "libcudart.so.12", "cudart-13": "libcudart.so.13"}


@pytest.fixture(params=["cuda-compat-12", "cuda-compat"])
def driver(request):
    return installed(request.param) / "cuda-compat/libcuda.so.1"


def check_same_as_bare(shell, driver, *arguments):
    command = "/usr/bin/python3", SOURCE / "tests/system/suites/jobs/no_device_job.py", *arguments
    env = {"LD_LIBRARY_PATH": driver.parent, "CAL_ROUTE": None}
    bare = shell.output(*command, env=env)
    result = shell.run("calrun", "--summary", *command, env=env)
    assert result.stdout.splitlines() == bare.splitlines()
    assert "call(s) in 1 process" in result.stderr and "warning" not in result.stderr
    return bare


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_runtime_gets_the_same_answers(shell, driver, runtime):
    [library] = installed(runtime).rglob(RUNTIMES[runtime])
    assert "cudaDriverGetVersion 0 1" in check_same_as_bare(shell, driver, "runtime", library)


def test_every_name_and_every_look_up_is_the_drivers(shell, driver):
    newest = installed("cuda-compat") / "cuda-compat/libcuda.so.1"
    names = [name for name in shell.output("nm", "-D", "--defined-only", "-j", newest).split() if name.startswith("cu")]
    assert "cuMemcpyHtoD 12000 2 0 0 cuMemcpyHtoD_v2_ptds" in check_same_as_bare(shell, driver, "driver", *names)
