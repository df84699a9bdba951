"""NVIDIA's cuda.core: its compiler and linker, each kind of memory resource, streams and graphs."""

import ctypes

import numpy as np
from cuda import core

import stages

SOURCE = """
__device__ float twice(float);
extern "C" __global__ void scale(float* values, char shift, double factor) {
  values[threadIdx.x] = twice(values[threadIdx.x + shift]) * factor;
}
"""
TWICE = "__device__ float twice(float x) { return 2 * x; }"
SIZE = 1024
made = {}


def compiled(source, kind, **options):
    return core.Program(source, "c++", core.ProgramOptions(arch=f"sm_{made['device'].arch}", **options)).compile(kind)


def launch(target, kernel, buffer):
    core.launch(target, core.LaunchConfig(grid=2, block=64), kernel, buffer, np.int8(1), np.float64(2))


def check_memory(resource):
    stream = made["stream"]
    buffer = resource.allocate(SIZE, stream=stream)
    host = core.LegacyPinnedMemoryResource().allocate(buffer.size)
    buffer.fill(7, stream=stream)
    buffer.copy_to(host, stream=stream)
    stream.sync()
    assert ctypes.string_at(int(host.handle), SIZE) == b"\7" * SIZE
    buffer.close(stream)
    host.close()


def device():
    made["device"] = core.Device(0)
    made["device"].set_current()
    made["stream"] = made["device"].create_stream()
    assert made["device"].properties.warp_size == 32


def memory_pools():
    check_memory(made["device"].memory_resource)
    check_memory(core.DeviceMemoryResource(made["device"], core.DeviceMemoryResourceOptions(max_size=8 << 20)))


def virtual_memory():
    # By default it asks for shareable handles, which the test driver lacks.
    options = core.VirtualMemoryResourceOptions(handle_type=None, gpu_direct_rdma=False)
    check_memory(core.VirtualMemoryResource(made["device"], options))


def kernels():
    parts = [compiled(source, "ptx", relocatable_device_code=True) for source in (SOURCE, TWICE)]
    linked = core.Linker(*parts, options=core.LinkerOptions(arch=f"sm_{made['device'].arch}")).link("cubin")
    buffer = made["device"].allocate(SIZE, stream=made["stream"])
    for code in compiled(SOURCE + TWICE, "ptx"), compiled(SOURCE + TWICE, "cubin"), linked:
        made["kernel"] = code.get_kernel("scale")
        assert [(info.offset, info.size) for info in made["kernel"].arguments_info] == [(0, 8), (8, 1), (16, 8)]
        launch(made["stream"], made["kernel"], buffer)
    assert made["kernel"].occupancy.max_active_blocks_per_multiprocessor(64, 0) > 0


def events():
    start, end = (made["stream"].record(options=core.EventOptions(timing_enabled=True)) for _ in range(2))
    end.sync()
    assert end - start >= 0


def graph_with_memory():
    resource = core.GraphMemoryResource(made["device"])
    builder = made["device"].create_graph_builder().begin_building()
    buffer = resource.allocate(SIZE, stream=builder)
    launch(builder, made["kernel"], buffer)
    buffer.close()
    graph = builder.end_building().complete()
    graph.upload(made["stream"])
    graph.launch(made["stream"])
    made["stream"].sync()


def graph_memory_attributes():
    resource = core.GraphMemoryResource(made["device"])
    assert resource.attributes.used_mem_high >= SIZE
    resource.trim()
    resource.attributes.used_mem_high = 0
    assert resource.attributes.used_mem_current == 0


stages.run(device, memory_pools, virtual_memory, kernels, events, graph_with_memory, graph_memory_attributes)
