"""What a CUDA client's pools, graphs, libraries and pointers may reach and hold. On the test driver."""

from support.cuda import needs_cuda, started
from support.harness import eventually

pytestmark = needs_cuda
MIB = 1 << 20
LIMITED = {"CAL_MEMORY_LIMIT": "64M"}


def graph_with_scratch(size):
    return ("cu('StreamBeginCapture_v2', stream := get('StreamCreate', 1), 0)",
            f"cu('MemFreeAsync', get('MemAllocAsync', {size}, stream), stream)",
            "cu('StreamEndCapture', stream, byref(graph := c_uint64()))",
            "(executable := get('GraphInstantiateWithFlags', graph, 0))")


def test_what_a_pool_keeps_counts_and_gives_way_to_its_own_process(shell, service, route):
    outsider = started(shell, {"CAL_INTERNAL_ACCOUNT": "another"})
    before = outsider("free_memory()")
    clients = [started(shell, LIMITED) for _ in range(3)]
    for client in clients:
        client.do("cu('MemPoolSetAttribute', get('DeviceGetDefaultMemPool', 0), 4, byref(c_uint64(-1)))")
        client(f"cu('MemFreeAsync', get('MemAllocAsync', {48 * MIB}, 0), 0) or wait()")
    assert outsider("free_memory()") >= before - 64 * MIB
    assert clients[1](f"on_device({48 * MIB})") == "error 2"
    clients[0].do(f"on_device({48 * MIB})")


def test_a_graph_counts_from_its_launch_until_it_is_trimmed(shell, service, route):
    client = started(shell, LIMITED).do(*graph_with_scratch(48 * MIB), f"(held := on_device({32 * MIB}))")
    assert client("cu('GraphLaunch', executable, stream) or wait()") == "error 2"
    client.do("free(held)", "cu('GraphLaunch', executable, stream)", "wait()", "cu('GraphExecDestroy', executable)",
              "cu('GraphDestroy', graph)", "cu('DeviceGraphMemTrim', 0)", f"on_device({60 * MIB})")


def test_a_reset_gives_a_librarys_variables_their_first_values(shell, service):
    client = started(shell).do(
        "(library := get('LibraryLoadFromFile', bytes(KERNELS / 'basic.fatbin'), 0, 0, 0, 0, 0, 0))")
    bump = "launch(get('LibraryGetModule', library), 'bump_counter', out := on_device(4)) or read(out)"
    assert [client(bump), client(bump)] == [[8], [9]]
    assert client.do("cu('DevicePrimaryCtxReset_v2', 0)", "start()")(bump) == [8]


def test_a_later_job_can_raise_the_printf_limit(shell, service):
    started(shell).do("launch(load('printing.fatbin'), 'say', 1)", "wait()").finish()
    eventually(lambda: service.worker()["sessions"] == 0)
    assert started(shell).do(f"cu('CtxSetLimit', 1, {64 * MIB})")("get('CtxGetLimit', 1)") == 64 * MIB


def test_a_kernel_that_could_follow_a_pointer_to_pageable_memory_is_refused(shell, service):
    client = started(shell, {"CAL_TEST_CUDA_PAGEABLE": 1})
    client.do(f"(address := ctypes.addressof(own := (c_int * {MIB})()))")
    assert client("launch(basic, 'fill', address, 5, 1)") == "error 801"
    client.do(f"cu('MemHostRegister_v2', address, {4 * MIB}, 0)", "launch(basic, 'fill', address, 5, 1)", "wait()")
    assert client("own[0]") == 5
    assert "pageable memory" in client.finish()[1]
