"""CuPy, checked against NumPy."""

import cupy
import numpy

print("stage: copies, version", cupy.__version__)
a = (numpy.arange(128 * 128, dtype=numpy.float32) % 7).reshape(128, 128)
on_gpu = cupy.asarray(a)
assert (on_gpu.get() == a).all()

print("stage: kernels")
assert float((on_gpu * 2 + 1).sum()) == (a * 2 + 1).sum()

print("stage: a raw kernel in a stream")
source = 'extern "C" __global__ void twice(float* a) { a[blockIdx.x * 128 + threadIdx.x] *= 2; }'
twice = cupy.RawKernel(source, "twice")
with cupy.cuda.Stream():
    twice((128,), (128,), (on_gpu,))
    assert (on_gpu.get() == 2 * a).all()

print("stage: matrix product")
assert ((on_gpu @ on_gpu).get() == 4 * (a @ a)).all()

print("stage: Fourier transform")
assert numpy.allclose(cupy.fft.fft(on_gpu[0]).get(), numpy.fft.fft(2 * a[0]), atol=1e-2)
print("stage: exit")
