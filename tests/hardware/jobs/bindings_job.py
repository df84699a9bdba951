"""NVIDIA's cuda-bindings on the Driver API, with the test kernels: bindings_job.py [KERNELS_DIRECTORY]"""

import ctypes
import sys
from array import array
from pathlib import Path

from cuda.bindings import driver as cu

KERNELS = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "tests/kernels"
COUNT = 1000
SIZE = 4 * COUNT


def ok(answer):
    status, *values = answer
    assert status == cu.CUresult.CUDA_SUCCESS, status
    return values[0] if len(values) == 1 else values


def launch(kernel, stream, *arguments, blocks=8, threads=128):
    types = tuple(ctypes.c_int if isinstance(argument, int) else None for argument in arguments)
    ok(cu.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, (arguments, types), 0))


def upload(values):
    address = ok(cu.cuMemAlloc(SIZE))
    ok(cu.cuMemcpyHtoD(address, values, SIZE))
    return address


def download(address, kind, count=COUNT):
    values = array(kind, bytes(4 * count))
    ok(cu.cuMemcpyDtoH(values, address, 4 * count))
    return list(values)


print("stage: context")
ok(cu.cuInit(0))
device = ok(cu.cuDeviceGet(0))
print(ok(cu.cuDeviceGetName(100, device)).split(b"\0")[0].decode(), bytes(ok(cu.cuDeviceGetUuid(device)).bytes).hex())
ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(device))))

print("stage: a module from PTX")
module = ok(cu.cuModuleLoadData((KERNELS / "basic.ptx").read_bytes() + b"\0"))
a, b, c = (upload(array("f", range(0, step * COUNT, step))) for step in (1, 2, 7))
launch(ok(cu.cuModuleGetFunction(module, b"add")), 0, a, b, c, COUNT)
assert download(c, "f") == [3 * i for i in range(COUNT)]

print("stage: a global variable")
counter, size = ok(cu.cuModuleGetGlobal(module, b"counter"))
launch(ok(cu.cuModuleGetFunction(module, b"bump_counter")), 0, a, blocks=1, threads=1)
assert size == 4 and download(counter, "i", 1) == download(a, "i", 1) == [8]

print("stage: a library, a stream, pooled and pinned memory")
image = (KERNELS / "basic.fatbin").read_bytes()
library = ok(cu.cuLibraryLoadData(image, [], [], 0, [], [], 0))
increment = ok(cu.cuKernelGetFunction(ok(cu.cuLibraryGetKernel(library, b"increment"))))
stream, event = ok(cu.cuStreamCreate(0)), ok(cu.cuEventCreate(0))
data, pinned = ok(cu.cuMemAllocAsync(SIZE, stream)), ok(cu.cuMemAllocHost(SIZE))
ok(cu.cuMemsetD32Async(data, 40, COUNT, stream))
launch(increment, stream, data, COUNT)
ok(cu.cuMemcpyDtoHAsync(pinned, data, SIZE, stream))
ok(cu.cuEventRecord(event, stream))
ok(cu.cuEventSynchronize(event))
assert list((ctypes.c_int * COUNT).from_address(pinned)) == [41] * COUNT

print("stage: graph capture")
ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
launch(increment, stream, data, COUNT)
executable = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
for _ in range(3):
    ok(cu.cuGraphLaunch(executable, stream))
assert download(data, "i") == [44] * COUNT

print("stage: an error")
assert cu.cuModuleGetFunction(module, b"absent")[0] == cu.CUresult.CUDA_ERROR_NOT_FOUND
ok(cu.cuDevicePrimaryCtxRelease(device))
print("stage: exit")
