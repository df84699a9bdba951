"""What the test driver reads of kernels and variables that have no host twin."""

import json
import struct
import subprocess

import pytest

from hardware.prerequisites import cache_entry, installed
from support.cuda import DRIVER, needs_cuda
from support.harness import SOURCE

pytestmark = needs_cuda
# The test kernels have an `add` and a `counter` too, of other types.
CODE = """
struct alignas(16) Aligned { char bytes[40]; };
struct Large { char bytes[5000]; };
__device__ int numbers[4] = {1, -2, 3};
__constant__ double factor = 1.5;
__device__ short counter[3];
__managed__ float level = 2.5f;
extern "C" __global__ void __launch_bounds__(64) add(char a, Aligned b, double c, int* __restrict__ out) {
  *out = b.bytes[a] + c * factor + numbers[a] + counter[a]++ + level;
}
extern "C" __global__ void large(int a, Large b, short* out) { *out = b.bytes[a]; }
extern "C" __global__ void empty() {}
"""
LAYOUTS = {"add": [[0, 1], [16, 48], [64, 8], [72, 8]], "large": [[0, 4], [4, 5000], [5008, 8]], "empty": []}
VALUES = {"numbers": struct.pack("4i", 1, -2, 3, 0), "factor": struct.pack("d", 1.5), "counter": bytes(6),
          "level": struct.pack("f", 2.5)}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    (directory / "code.cu").write_text(CODE)
    for kind in "ptx", "cubin":
        command = cache_entry("CUDAToolkit_NVCC_EXECUTABLE"), "-arch=sm_90", f"-{kind}", "code.cu"
        subprocess.run(command, cwd=directory, check=True)
    return directory


def declarations(shell, *arguments, kernels, variables, foreign):
    environment = {"LD_LIBRARY_PATH": DRIVER.parent / "bare", "PYTHONPATH": installed("cuda-bindings"),
                   "CAL_TEST_CUDA_FOREIGN": foreign}
    request = json.dumps({"kernels": list(kernels), "variables": list(variables)})
    job = SOURCE / "tests/system/suites/jobs/declarations_job.py"
    return json.loads(shell.output("/usr/bin/python3", job, *arguments, env=environment, input=request))


@pytest.mark.parametrize("image, steps", [("code.ptx", []), ("code.cubin", []), ("code.ptx", ["link"])])
def test_foreign_code_has_the_layouts_and_values_of_its_source(shell, images, image, steps):
    expected = {name: {"layout": layout, "launch": "CUDA_SUCCESS"} for name, layout in LAYOUTS.items()}
    expected |= {name: {"value": value.hex(), "managed": name == "level"} for name, value in VALUES.items()}
    assert declarations(shell, images / image, *steps, kernels=LAYOUTS, variables=VALUES, foreign=1) == expected


@pytest.mark.parametrize("image", ["code.ptx", "code.cubin"])
def test_foreign_code_is_refused_by_default(shell, images, image):
    found = declarations(shell, images / image, kernels=["large"], variables=["numbers"], foreign=None)
    assert found == {"large": {"layout": [], "launch": "CUDA_ERROR_NOT_SUPPORTED"}, "numbers": "CUDA_ERROR_NOT_FOUND"}
