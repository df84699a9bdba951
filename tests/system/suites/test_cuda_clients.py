"""NVIDIA's own clients, the runtime and cuda-bindings, reach the shim. The genuine driver's answers reach them."""

import re

import pytest

from hardware.prerequisites import genuine_driver, installed
from support.cuda import DRIVER, needs_cuda
from support.harness import BUILD, SOURCE

pytestmark = needs_cuda
ON_TEST_DRIVER = {"LD_LIBRARY_PATH": DRIVER.parent / "bare", "CAL_CUDA_DRIVER": DRIVER}
INFO = {"CAL_MAX_VERBOSITY": "info"}
RUNTIME_TABLE = "6bd5fb6c5bf4e74a8987d93912fd9df9"
# Takes the genuine driver's path and table ids. Prints each status, and whether the answer is the genuine one.
ASK = """
import ctypes, sys
def table(library, name):
    address = ctypes.c_void_p()
    return ctypes.CDLL(library).cuGetExportTable(ctypes.byref(address), bytes.fromhex(name)), address.value
print("cuInit", ctypes.CDLL("libcuda.so.1").cuInit(0))
for name in sys.argv[2:]:
    status, address = table("libcuda.so.1", name)
    print(name, status, (status, address) == table(sys.argv[1], name))
"""


def tables_in(log):
    return dict(re.findall("export table ([0-9a-f]{32}): (.*)", log))


@pytest.fixture
def on_genuine_driver():
    return {"LD_LIBRARY_PATH": genuine_driver().parent, "CAL_CUDA_DRIVER": genuine_driver()}


def test_cuda_bindings_computes_the_same(shell):
    command = "/usr/bin/python3", SOURCE / "tests/hardware/jobs/bindings_job.py", BUILD / "tests/kernels"
    environment = ON_TEST_DRIVER | {"PYTHONPATH": installed("cuda-bindings")}

    def run(*prefix, report):
        client = shell.start(*prefix, *command, env=environment | {"CAL_TEST_CUDA_REPORT": report})
        output = client.communicate(timeout=60)[0]
        assert client.returncode == 0, output
        owners = re.findall(r"(\d+) context-created", report.read_text())
        return output, str(client.pid) in owners

    bare, has_context = run(report=shell.directory / "bare")
    assert has_context and bare.endswith("stage: exit\n")
    assert run("calrun", report=shell.directory / "forwarded") == (bare, False)


@pytest.mark.parametrize("program", ["cudart-static", "cudart-shared"])
def test_an_nvcc_program_reaches_the_shim(shell, program):
    needed = shell.output("readelf", "-d", BUILD / "tests" / program)
    assert "libcuda.so" not in needed and ("libcudart.so" in needed) == (program == "cudart-shared")
    result = shell.run("calrun", program, env=ON_TEST_DRIVER | INFO)
    assert tables_in(result.stderr)[RUNTIME_TABLE] == "the driver has none"
    assert result.stderr.count("--route direct") == 1
    assert result.returncode == 1 and "failed: " in result.stdout


def test_the_runtime_gets_the_genuine_drivers_answers(shell, on_genuine_driver):
    def course(result):
        return result.returncode, re.findall("^(?:stage|failed): .*", result.stdout, re.MULTILINE)

    forwarded = shell.run("calrun", "cudart-static", env=on_genuine_driver | INFO)
    assert "the driver's" in tables_in(forwarded.stderr).values()
    assert course(forwarded) == course(shell.run("cudart-static", env=on_genuine_driver))


def test_the_genuine_tables_are_handed_on_as_they_are(shell, on_genuine_driver):
    # The first three that the runtime asks for, and one that does not exist.
    names = ["f8cff95121468b4eb9e2fb469e7c0dd9", RUNTIME_TABLE, "a094798c2e742e7493f20800200c0a66", "00" * 16]
    command = "/usr/bin/python3", "-c", ASK, genuine_driver(), *names
    bare = shell.output(*command, env=on_genuine_driver)
    forwarded = shell.run("calrun", *command, env=on_genuine_driver | INFO)
    assert f"{RUNTIME_TABLE} 0 True" in bare
    assert forwarded.stdout == bare
    assert list(tables_in(forwarded.stderr)) == names
