"""An ordinary PyOpenCL program. It checks its results against NumPy, and prints them."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.scan

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
numbers = np.random.default_rng(1).integers(0, 1000, 1_000_000, dtype=np.int64)
on_device = cl.array.to_device(queue, numbers)


def report(name, result, expected):
    np.testing.assert_array_equal(result, expected)
    print(name, int(np.sum(result)))


report("elementwise", (3 * on_device + on_device * on_device).get(), 3 * numbers + numbers * numbers)
report("reduction", cl.array.dot(on_device, on_device).get(), numbers @ numbers)
report("scan", cl.array.cumsum(on_device).get(), np.cumsum(numbers))

program = cl.Program(context, "kernel void negate(global long* a) { a[get_global_id(0)] *= -1; }").build()
program.negate(queue, numbers.shape, None, on_device.data).wait()
report("kernel", on_device.get(), -numbers)

mapped, _ = cl.enqueue_map_buffer(queue, on_device.data, cl.map_flags.READ, 0, numbers.shape, numbers.dtype)
with mapped.base:
    report("map", mapped, -numbers)
