"""Clients of one CUDA context behave as if each were alone. With the real service on the test driver."""

import os
import signal

import pytest

from support.console import reported
from support.cuda import needs_cuda, started
from support.harness import eventually

pytestmark = needs_cuda
HOLD = "launch(basic, 'wait_for_flag', flag := pinned_flag())"
RELEASE = "poke(flag, 1)"


@pytest.fixture
def pair(shell, service):
    clients = started(shell), started(shell)
    assert service.worker()["contexts_created"] == 1
    return clients


def test_one_clients_endless_work_holds_up_nothing_of_anothers(pair):
    busy, other = pair
    busy.do(HOLD)
    assert other("computes()") is True
    other.do("cu('StreamQuery', 0)", "cu('CtxSynchronize')", "cu('MemFree_v2', get('MemAlloc_v2', 64))",
             "cu('MemFreeHost', get('MemAllocHost_v2', 1 << 22))", "cu('ModuleUnload', load('basic.fatbin'))",
             "cu('DevicePrimaryCtxReset_v2', 0)", "start()")
    assert other("computes()") is True
    assert busy("cu('StreamQuery', 0)") == "error 600"
    busy.do(RELEASE, "cu('CtxSynchronize')")


def test_a_reset_frees_only_that_clients_memory(pair):
    keeper, resetter = pair
    keeper.do("launch(basic, 'fill', memory := get('MemAlloc_v2', 4), 5, 1)")
    before = keeper("free_memory()")
    resetter.do("get('MemAlloc_v2', 1 << 28)")
    assert keeper("free_memory()") <= before - (1 << 28)
    resetter.do("cu('DevicePrimaryCtxReset_v2', 0)")
    eventually(lambda: keeper("free_memory()") >= before)
    assert keeper("read(memory)") == [5]


def test_freed_memory_can_be_had_again_at_once(pair):
    pair[0].do("[cu('MemFree_v2', get('MemAlloc_v2', 900 << 20)) for _ in range(20)]")


def test_globals_limits_and_default_pools_are_each_clients_own(pair):
    first, second = pair
    bump = "launch(basic, 'bump_counter', out := get('MemAlloc_v2', 4)) or read(out)"
    assert [first(bump), first(bump), second(bump)] == [[8], [9], [8]]
    stack = "get('CtxGetLimit', 0)"
    default = second(stack)
    first.do(f"cu('CtxSetLimit', 0, {4 * default})")
    assert second(stack) == default
    second.do(f"cu('CtxSetLimit', 0, {default // 2})")
    assert (first(stack), second(stack)) == (4 * default, default // 2)
    used = "cu('MemPoolGetAttribute', get('DeviceGetDefaultMemPool', 0), 7, byref(used := c_uint64())) or used.value"
    first.do("get('MemAllocAsync', 1 << 20, 0)")
    assert (first(used), second(used)) == (1 << 20, 0)


def test_a_global_capture_restricts_only_its_own_client(pair):
    capturer, other = pair
    capturer.do("(memory := get('MemAlloc_v2', 4))", "cu('StreamBeginCapture_v2', stream := get('StreamCreate', 0), 0)",
                "launch(basic, 'fill', memory, 3, 1, stream=stream)")
    assert other("computes()") is True
    other.do("cu('CtxSynchronize')", "cu('MemFree_v2', get('MemAlloc_v2', 4))")
    capturer.do("cu('StreamEndCapture', stream, byref(graph := c_uint64()))",
                "cu('GraphLaunch', get('GraphInstantiateWithFlags', graph, 0), stream)")
    assert capturer("read(memory)") == [3]
    assert capturer("cu('StreamBeginCapture_v2', stream, 0) or get('MemAlloc_v2', 4)") == "error 900"
    assert capturer("cu('StreamEndCapture', stream, byref(graph))") == "error 901"


def test_another_clients_handles_and_addresses_are_invalid(pair):
    owner, other = pair
    memory, pinned, stream, event, module = owner(
        "[memory := get('MemAlloc_v2', 4), pinned_flag(), get('StreamCreate', 0), get('EventCreate', 0), basic]")
    owner.do("cu('MemsetD32_v2', memory, 9, 1)")
    for misuse in [f"read({memory})", f"cu('MemsetD8_v2', {memory}, 0, 4)", f"cu('MemsetD8_v2', {pinned}, 0, 4)",
                   f"cu('MemFree_v2', {memory})", f"get('PointerGetAttribute', 2, {memory})"]:
        assert other(misuse) == "error 1", misuse
    for misuse in [f"cu('StreamSynchronize', {stream})", f"cu('EventDestroy_v2', {event})",
                   f"cu('ModuleUnload', {module})"]:
        assert other(misuse) == "error 400", misuse
    assert owner("read(memory)") == [9]


def test_device_addresses_are_kept_from_the_clients_own_use(pair):
    memory = pair[0]("get('MemAlloc_v2', 1 << 20)")
    mappings = [line.split()[:2] for line in open(f"/proc/{pair[0].process.pid}/maps")]
    bounds = [([int(end, 16) for end in span.split("-")], rights) for span, rights in mappings]
    assert [rights for (start, end), rights in bounds if start <= memory < end] == ["---p"]


def test_a_posted_launch_that_fails_is_reported_by_the_next_synchronisation(shell, service):
    client = started(shell, {"CAL_TEST_CUDA_FAIL": "cuLaunchKernelEx:2:701"})
    client.do("launch(basic, 'nothing')", "launch(basic, 'nothing')")
    assert [client("cu('CtxSynchronize')"), client("cu('CtxSynchronize')")] == ["error 701", None]


@pytest.mark.parametrize("image", ["printing.fatbin", "printing.ptx", "printing_zstd.fatbin", "printing_lz4.fatbin"])
def test_kernel_output_reaches_the_client_that_launched_it_before_its_wait_returns(shell, service, image):
    clients = [started(shell).do(f"(printing := load('{image}'))") for _ in range(3)]
    for number, client in enumerate(clients):
        client.send(f"[(launch(printing, 'say', {number}), launch(printing, 'say', {number}), cu('CtxSynchronize'),"
                    " ctypes.CDLL(None).puts(b'waited')) for _ in range(30)] and 0")
    for number, client in enumerate(clients):
        client.answer()
        assert client.finish() == ((f"kernel says {number}\n" * 2 + "waited\n") * 30, "")


def test_a_launch_that_waits_to_print_holds_up_no_other_thread(pair):
    holder, other = (client.do("(printing := load('printing.fatbin'))") for client in pair)
    other.do("(context := get('CtxGetCurrent'))", "launch(printing, 'say', 0)", "wait()")
    holder.do("(release := hold()) and 0", "launch(printing, 'say', 1)")
    other.do("(done := [])",
             "in_background(lambda: (cu('CtxSetCurrent', context), launch(printing, 'say', 0), done.append(1)))",
             "__import__('time').sleep(0.2)", "on_device(4)")
    assert other("done") == []
    holder.do("release()", "wait()")
    eventually(lambda: other("done") == [1])
    assert other.do("wait()").finish() == ("kernel says 0\n" * 2, "")
    assert holder.finish() == ("kernel says 1\n", "")


def test_a_long_wait_to_print_is_reported_and_the_text_still_reaches_its_own_client(pair):
    holder, other = (client.do("(printing := load('printing.fatbin'))") for client in pair)
    holder.do(HOLD, "launch(printing, 'say', 1)")
    other.send("launch(printing, 'say', 2) or wait()")
    assert "has waited 5 s" in other.error_line()
    holder.do(RELEASE, "wait()")
    other.answer()
    assert [client.finish()[0] for client in pair] == ["kernel says 1\n", "kernel says 2\n"]


def test_a_graphs_kernel_output_reaches_its_client(pair):
    pair[0].do(
        "(printing := load('printing.fatbin'))", "cu('StreamBeginCapture_v2', stream := get('StreamCreate', 0), 0)",
        "launch(printing, 'say', 4, stream=stream)", "cu('StreamEndCapture', stream, byref(graph := c_uint64()))",
        "cu('GraphLaunch', get('GraphInstantiateWithFlags', graph, 0), stream)", "cu('StreamSynchronize', stream)")
    assert [client.finish() for client in pair] == [("kernel says 4\n", ""), ("", "")]


def test_a_failed_assertion_is_shown_by_its_client_as_it_is_bare(shell, pair):
    def fail(client):
        assert client("launch(load('asserting.fatbin'), 'check', 0) or cu('CtxSynchronize')") == "error 710"
        return client.finish()[1].splitlines()

    [text] = fail(started(shell, bare=True))
    shown, remark = fail(pair[0])
    assert shown == text and "Assertion `value != 0` failed" in text and "CUDA_ERROR_ASSERT" in remark
    assert pair[1]("computes()") == "error 710"
    assert pair[1].finish()[1].splitlines() == [remark]


def test_a_fault_ends_one_workers_context_and_the_next_client_gets_a_fresh_one(shell, service, pair):
    culprit, neighbour = pair
    spent = service.worker()["pid"]
    apart = started(shell, {"CAL_GROUP": "apart"})
    culprit.do("(told := [])", HOLD, "launch(basic, 'store', 8)", "stream_callback(0, told.append)", RELEASE)
    assert eventually(lambda: culprit("told")) == [700]
    assert culprit("cu('CtxSynchronize')") == neighbour("computes()") == "error 700"
    assert apart("computes()") is started(shell)("computes()") is True
    for client in pair:
        [line] = client.finish()[1].splitlines()
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in line and str(spent) in line
    eventually(lambda: not os.path.exists(f"/proc/{spent}"))


def test_a_lost_worker_ends_waits_and_pending_callbacks(service, pair):
    client = pair[0].do("(told := [])", HOLD, "stream_callback(0, told.append)")
    client.send("cu('CtxSynchronize')")
    os.kill(service.worker()["pid"], signal.SIGKILL)
    assert client.answer() == client("get('MemAlloc_v2', 4)") == "error 46"
    assert eventually(lambda: client("told")) == [46]


def test_a_stopped_client_with_a_host_function_due_delays_nobody_and_goes_on_later(pair):
    stopped, other = pair
    event = other("(gate := get('EventCreate', 6))")
    other.do(HOLD, f"cu('EventRecord', {event}, 0)")
    handle = other("export('Event', gate)")
    stopped.do("(calls := [])", f"(gate := get('IpcOpenEventHandle', IpcHandle.from_buffer_copy({handle})))",
               "cu('StreamWaitEvent', 0, gate, 0)", "host_function(0, lambda: calls.append(1))")
    assert stopped("calls") == []
    stopped.process.send_signal(signal.SIGSTOP)
    other.do(RELEASE, "cu('CtxSynchronize')", "(calls := [])")
    other.do("[host_function(0, lambda: calls.append(2)) or cu('CtxSynchronize') for _ in range(20)]")
    assert other("calls") == [2] * 20
    stopped.process.send_signal(signal.SIGCONT)
    assert stopped("cu('CtxSynchronize') or calls") == [1]


def test_a_killed_client_leaves_nothing_behind(shell, service, tmp_path):
    env = {"CAL_TEST_CUDA_REPORT": tmp_path / "report"}
    survivor = started(shell, env).do("computes()")
    before = reported(tmp_path / "report", "objects")[-1]
    victim = started(shell, env).do(
        "computes()", "get('MemAllocAsync', 64, 0)", "get('MemAllocManaged', 1 << 22, 1)", "get('EventCreate', 0)",
        "get('LibraryLoadFromFile', bytes(KERNELS / 'basic.fatbin'), 0, 0, 0, 0, 0, 0)", "get('GraphCreate', 0)",
        "get('ArrayCreate_v2', (c_uint64 * 3)(8, 8, 1 << 32 | 32))", "get('CtxCreate_v4', 0, 0, 1)",
        "cu('MemMap', get('MemAddressReserve', 1 << 21, 0, 0, 0), 1 << 21, 0,"
        "   get('MemCreate', 1 << 21, (c_int * 8)(1, 0, 1, 0), 0), 0)",
        "cu('StreamBeginCapture_v2', get('StreamCreate', 1), 2)",
        "host_function(0, lambda: __import__('time').sleep(600))", "host_function(0, print)")
    assert reported(tmp_path / "report", "objects")[-1][1] > before[1]
    victim.process.kill()
    eventually(lambda: reported(tmp_path / "report", "objects")[-1] == before)
    eventually(lambda: service.worker()["sessions"] == 1)
    assert survivor("computes()") is True


def test_memory_shared_by_ipc_lasts_until_its_last_user_closes_it(shell, pair):
    exporter, importer = pair
    before = importer("free_memory()")
    handle = exporter("export('Mem', memory := get('MemAlloc_v2', 1 << 28))")
    opening = f"(shared := get('IpcOpenMemHandle_v2', IpcHandle.from_buffer_copy({handle}), 1))"
    assert exporter(opening) == "error 201"
    assert importer(opening) == importer(opening)
    importer.do("launch(basic, 'fill', shared, 6, 1)", "cu('CtxSynchronize')")
    assert exporter("read(memory)") == [6]
    elsewhere = started(shell, device=1)
    assert elsewhere(f"launch(basic, 'increment', {opening}, 1) or read(shared)") == [7]
    assert importer("cu('MemFree_v2', shared)") == "error 1"
    for client in (exporter, elsewhere):
        client.finish()
    assert importer("cu('IpcCloseMemHandle', shared) or read(shared)") == [7]
    assert importer("cu('IpcCloseMemHandle', shared) or read(shared)") == "error 1"
    eventually(lambda: importer("free_memory()") >= before - (1 << 20))


def test_a_forked_child_is_not_initialised_and_leaves_its_parent_alone(pair):
    fork = "os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(driver.cuCtxSynchronize()), 0)[1])"
    assert (pair[0](fork), pair[0]("computes()")) == (3, True)
