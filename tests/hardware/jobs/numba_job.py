"""Numba, checked against NumPy."""

import numba
import numpy
from numba import cuda


@cuda.jit
def scale(data, factor):
    index = cuda.grid(1)
    if index < data.size:
        data[index] *= factor


print("stage: copies, version", numba.__version__)
a = numpy.arange(200, dtype=numpy.int32)
on_gpu = cuda.to_device(a)
assert (on_gpu.copy_to_host() == a).all()

print("stage: kernel")
scale[4, 64](on_gpu, 3)
assert (on_gpu.copy_to_host() == 3 * a).all()

print("stage: pinned memory and a stream")
stream = cuda.stream()
pinned = cuda.pinned_array(a.shape, a.dtype)
scale[4, 64, stream](on_gpu, 2)
on_gpu.copy_to_host(pinned, stream=stream)
stream.synchronize()
assert (pinned == 6 * a).all()
print("stage: exit")
