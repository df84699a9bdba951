"""Prints the GFLOPS of CLBlast's single-precision GEMM, with its result checked."""

import ctypes
import statistics
import time

import numpy
import pyopencl

SIZE = 512
ROW_MAJOR, AS_IT_IS = 101, 111


def main() -> None:
    context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1])
    queue = pyopencl.CommandQueue(context)
    matrices = numpy.random.default_rng(0).random((3, SIZE, SIZE), numpy.float32)
    buffers = [pyopencl.Buffer(context, pyopencl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in matrices]
    size = ctypes.c_size_t(SIZE)
    a, b, c = ((ctypes.c_void_p(buffer.int_ptr), ctypes.c_size_t(0), size) for buffer in buffers)
    gemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm

    def seconds() -> float:
        start = time.perf_counter()
        status = gemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, size, size, size, ctypes.c_float(1), *a, *b, ctypes.c_float(0), *c,
                      ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None)
        queue.finish()
        assert status == 0, f"CLBlastSgemm fails with {status}"
        return time.perf_counter() - start

    # The first compiles.
    typical = statistics.median([seconds() for _ in range(21)][1:])
    pyopencl.enqueue_copy(queue, matrices[2], buffers[2])
    assert numpy.allclose(matrices[2], matrices[0] @ matrices[1], rtol=1e-3)
    print(2 * SIZE**3 / typical / 1e9)


if __name__ == "__main__":
    main()
