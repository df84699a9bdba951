"""PyCUDA, from its own context to cuCtxDetach. It compiles with the nvcc on PATH."""

import numpy as np
import pycuda.driver as cuda
from pycuda import gpuarray
from pycuda.compiler import SourceModule
from pycuda.tools import DeviceMemoryPool, clear_context_caches

import stages

SOURCE = """
__constant__ float weights[4] = {1, 2, 3, 4};
__global__ void scale(float* values, char shift, double factor) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = tile[threadIdx.x ^ 1] * factor * weights[shift];
}
"""
VALUES = np.arange(256, dtype=np.float32)
made = {}


def context():
    cuda.init()
    device = cuda.Device(0)
    assert device.get_attributes()[cuda.device_attribute.WARP_SIZE] == 32
    made["context"] = device.make_context()


def copies():
    assert (gpuarray.to_gpu(VALUES).copy().get() == VALUES).all()
    assert (gpuarray.to_gpu(VALUES, allocator=DeviceMemoryPool().allocate)[::2].get() == VALUES[::2]).all()
    values = gpuarray.empty(100, np.uint32)
    cuda.memset_d32(values.gpudata, 7, values.size)
    assert (values.get() == 7).all()


def module_variable():
    made["module"] = SourceModule(SOURCE)
    address, size = made["module"].get_global("weights")
    assert size == 16 and list(cuda.from_device(address, 4, np.float32)) == [1, 2, 3, 4]


def launch():
    scale = made["module"].get_function("scale")
    scale(cuda.InOut(VALUES.copy()), np.int8(1), np.float64(2), block=(256, 1, 1), shared=VALUES.nbytes)


def prepared_launch():
    scale = made["module"].get_function("scale").prepare("Pbd")
    values = gpuarray.to_gpu(VALUES)
    elapsed = scale.prepared_timed_call((1, 1), (256, 1, 1), values.gpudata, 1, 2, shared_size=VALUES.nbytes)
    assert elapsed() >= 0


def stream_and_pinned_memory():
    stream = cuda.Stream()
    result = cuda.pagelocked_zeros_like(VALUES)
    values = gpuarray.to_gpu_async(VALUES, stream=stream)
    values.get_async(stream, result)
    cuda.Event().record(stream).synchronize()
    assert (result == VALUES).all()


def managed_memory():
    values = cuda.managed_zeros(VALUES.shape, VALUES.dtype, mem_flags=cuda.mem_attach_flags.GLOBAL)
    values += VALUES
    assert (cuda.from_device_like(values.base.get_device_pointer(), VALUES) == VALUES).all()


def attach():
    cuda.Context.attach().detach()


def detach():
    del made["module"]
    clear_context_caches()
    # PyCUDA only warns if cuCtxDetach fails, so see that the memory comes back.
    over_half = cuda.Device(0).total_memory() * 5 // 8
    made["memory"] = cuda.mem_alloc(over_half)
    made.pop("context").detach()
    second = cuda.Device(0).make_context()
    try:
        cuda.mem_alloc(over_half).free()
    finally:
        second.detach()


stages.run(context, copies, module_variable, launch, prepared_launch, stream_and_pinned_memory, managed_memory, attach,
           detach)
