"""Makes one object of each kind, and for each line of stdin changes them and prints what it finds in them."""

import sys
import warnings

import numpy as np
import pyopencl as cl

warnings.simplefilter("ignore")
F = cl.mem_flags
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
device = context.devices[0]
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
numbers = np.arange(1 << 20, dtype=np.int32)
SOURCE = """
int stride(void);
kernel void add(global int* to, global const int* from) { to[get_global_id(0)] += from[get_global_id(0)] + stride(); }
"""
STRIDE = "int stride(void) { return 3; }"
PIXELS = """
kernel void sample(read_only image2d_t image, sampler_t sampler, global int* to) {
  to[get_global_id(0)] += read_imagei(image, sampler, (int2)(get_global_id(0), 1)).y; }
"""


def linked():
    if "unlinked" in sys.argv:
        return cl.Program(context, SOURCE + STRIDE).build(cache_dir=False)
    parts = [cl.Program(context, source).compile() for source in (SOURCE, STRIDE)]
    return cl.link_program(context, parts)


def from_binary():
    built = cl.Program(context, PIXELS).build(cache_dir=False)
    return cl.Program(context, [device], built.binaries).build()


add = cl.Kernel(linked(), "add")
sample = cl.Kernel(from_binary() if "binary" in sys.argv else cl.Program(context, PIXELS).build(cache_dir=False),
                   "sample")
constant = cl.Buffer(context, F.READ_ONLY | F.HOST_NO_ACCESS | F.COPY_HOST_PTR, hostbuf=numbers)
large = cl.Buffer(context, F.COPY_HOST_PTR, hostbuf=numbers)
small = cl.Buffer(context, F.READ_WRITE | F.HOST_WRITE_ONLY, 4096)
part = large.get_sub_region(4096, 4096)
scratch = cl.Buffer(context, F.ALLOC_HOST_PTR, 4096)
pitched = numbers[:64 * 4 * 8].reshape(8, 64, 4)
image = cl.Image(context, F.COPY_HOST_PTR | F.READ_ONLY | F.HOST_NO_ACCESS,
                 cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32),
                 (60, 8), (64 * 16,), pitched)
sampler = cl.Sampler(context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
event = cl.enqueue_copy(queue, small, numbers[:1024])
queue.finish()
facts = (event.command_type, event.profile.start, event.profile.end)
first = cl.enqueue_marker(queue)
unasked = add(queue, (1024,), None, small, constant)
queue.finish()
print("ready", flush=True)

for _ in sys.stdin:
    add(queue, (1024,), None, part, constant, wait_for=[event, first])
    add(queue, (1024,), None, small, large)
    sample(queue, (60,), None, image, sampler, small)
    cl.enqueue_copy(queue, scratch, small)
    cl.enqueue_copy(queue, found := np.empty_like(numbers), large)
    cl.enqueue_copy(queue, few := np.empty(1024, np.int32), scratch)
    print(found.sum(), few.sum(), facts == (event.command_type, event.profile.start, event.profile.end),
          unasked.command_type, unasked.profile.end > unasked.profile.queued > 0,
          first.command_execution_status, large.flags,
          part.get_info(cl.mem_info.OFFSET), image.shape, flush=True)
