"""Runs a library's usual loop of launches, and waits once: steady_loop_job.py numba|tinygrad STEPS"""

import importlib
import sys


def numba(steps):
    importlib.import_module("_numba_cuda_redirector")
    import numpy
    from numba import cuda

    @cuda.jit
    def scale(data, factor):
        data[cuda.grid(1)] *= factor

    data, stream = cuda.to_device(numpy.ones(1 << 16, numpy.int32)), cuda.stream()
    for step in range(steps):
        scale[step + 1, 64, stream](data, step)
    stream.synchronize()


def tinygrad(steps):
    from tinygrad import Device, Tensor

    weights, data = Tensor.ones(64, 64).contiguous().realize(), Tensor.ones(64, 64).contiguous().realize()
    for _ in range(steps):
        data = (data @ weights).relu().realize()
    Device.default.synchronize()


{"numba": numba, "tinygrad": tinygrad}[sys.argv[1]](int(sys.argv[2]))
