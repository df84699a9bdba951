"""What SYCL, oneDNN and MPI ask of Intel's driver, on the test driver's cards."""

import signal
import subprocess
import time

import pytest

from support.apis import DRIVERS, LEVEL_ZERO
from support.harness import eventually, joined
from support.intel_cards import card, on_each_card, on_each_route

pytestmark = pytest.mark.skipif(not (DRIVERS / "libze_test.so").exists(), reason="Level Zero was left out")
COUNTERS = ["get('xCounterBasedEventCreate2', context, device, described(0x3001C, 'III', 7, 4, 0))",
            "new_event(get('EventPoolCreate', context, chained(described(0x10, 'II', 1, 4),"
            " described(0x20014, 'I', 1)), 0, 0))"]
MEMORY_HANDLE = "get('MemGetIpcHandle', context, memory, kind=IpcHandle)"


def started(shell, env=None, bare=False):
    return LEVEL_ZERO.started(shell, card() | (env or {}), bare=bare)


@on_each_card
def test_the_architecture_the_matrix_engines_and_the_version_are_told(shell, service, identity):
    def facts(bare):
        return started(shell, card(identity), bare)(
            "[linked_answer('DeviceGetProperties', device, 3, 0x1000F),"
            " linked_answer('DeviceGetModuleProperties', device, 5, 0x30013),"
            " size := get('IntelGetDriverVersionString', driver, 0),"
            " ze('IntelGetDriverVersionString', driver, text := described(0), byref(c_uint64(size))), text.value]")

    assert facts(False) == facts(True)
    assert facts(False)[:2] == [{"max": 0x030F0007, "battlemage": 0x05004000}[identity], 3]


def test_a_function_that_the_driver_lacks_is_not_found(shell, service):
    assert LEVEL_ZERO.started(shell)("function_of('xDriverImportExternalPointer')") == "error 0x78000004"


@pytest.mark.parametrize("mask", [{}, {"ZE_AFFINITY_MASK": "1"}, {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}])
def test_the_fabric_has_the_devices_that_the_client_sees(shell, service, mask):
    buses, models = started(shell, mask)("fabric()")
    assert (buses, models) == started(shell, mask, bare=True)("fabric()") and len(models) == len(buses) - 1


@on_each_route
@pytest.mark.parametrize("counter", COUNTERS, ids=["function", "pool"])
def test_a_counter_follows_the_latest_command_of_an_in_order_list_with_ordinary_copies(shell, service, bare, counter):
    client = started(shell, bare=bare).do(
        "(now := immediate_list(True))", f"(done := {counter})", "(kernel := load('basic.spv', 'increment'))",
        "(memory := on_device())", "bool(value := c_int())")
    assert client("is_ready('Event', done)") is True
    assert client("[(ze('CommandListAppendMemoryCopy', now, memory, byref(value), 4, done, 0, 0),"
                  " launch(now, kernel, c_uint64(memory), signal=done),"
                  " ze('CommandListAppendMemoryCopy', now, byref(value), memory, 4, done, 0, 0),"
                  " ze('EventHostSynchronize', done, FOREVER), value.value)[-1] for _ in range(200)]") == [
                      *range(1, 201)]
    assert client("ze('EventHostReset', done)") == "error 0x78000004"


def test_a_suggestion_and_an_event_that_has_been_seen_cost_no_more_round_trips(shell, service):
    suggest = "get('KernelSuggestGroupSize', kernel, {}, 1, 1, byref(x := c_uint32()), byref(c_uint32())) and x.value"
    client = started(shell, {"CAL_MAX_VERBOSITY": "performance"}).do(
        "(kernel := load('basic.spv', 'increment'))", suggest.format(96), suggest.format(7),
        "ze('EventHostSignal', event := new_event()), is_ready('Event', event)", "os.write(2, b'known\\n')")
    assert client(f"{suggest.format(96)}, {suggest.format(7)}, is_ready('Event', event)") == (96, 7, True)
    assert client("os.write(2, b'reset\\n'), ze('EventHostReset', event), is_ready('Event', event)")[2] is False
    assert "known\nreset\n" in client.finish()[1]


@on_each_route
def test_an_events_timestamps_come_in_the_callers_arrays(shell, service, bare):
    client = started(shell, bare=bare).do(
        "launch(now := immediate_list(), load('basic.spv', 'increment'), c_uint64(on_device()),"
        " signal=(done := new_event(new_pool(5))))", "synchronize(now)", "bool(times := (c_uint64 * 8)())",
        "ze('EventQueryKernelTimestampsExt', done, device, byref(count := c_uint32()), 0)",
        "ze('EventQueryKernelTimestampsExt', done, device, byref(count),"
        " described(0x10012, 'PP', addressof(times), addressof(times) + 32))")
    count, times = client("count.value, list(times)")
    assert count == 1 and 0 < times[0] <= times[1] and times[:4] == times[4:]


@on_each_route
def test_an_imported_pointer_is_known_until_its_release_and_can_be_copied(shell, service, bare):
    client = started(shell, bare=bare).do(
        "(start := addressof(pages := ctypes.create_string_buffer(b'imported', 9999)))",
        "ze('xDriverImportExternalPointer', driver, start, 9999)", "copy(memory := on_device(8), start, 8)")
    assert client("download(memory, 8), get('xDriverGetHostPointerBaseAddress', driver, start + 5000) - start") == (
        b"imported", 0)
    client.do("ze('xDriverReleaseImportedPointer', driver, start)")
    assert client("get('xDriverGetHostPointerBaseAddress', driver, start)") == "error 0x78000004"


@pytest.mark.parametrize("place", ["bare", "one worker", "two workers"])
def test_four_ranks_with_different_masks_pass_descriptors_and_exchange_buffers(shell, service, place):
    ranks = [started(shell, {"ZE_AFFINITY_MASK": mask, "CAL_GROUP": mask[0] if place == "two workers" else None},
                     place == "bare").do(f"bool(receive := mailbox('{number}'))",
                                         f"fill(memory := on_device(), {number})", "(pool := new_pool(3))")
             for number, mask in enumerate(["0.0", "0.1", "1.0", "1.1"])]
    for number, rank in enumerate(ranks):
        rank.do(f"send_handle('{(number + 1) % 4}', handle := {MEMORY_HANDLE})",
                "os.close(struct.unpack_from('i', handle)[0])",
                f"send_handle('{(number + 1) % 4}', get('EventPoolGetIpcHandle', pool, kind=IpcHandle))",
                "(event := new_event(pool))")
    for number, rank in enumerate(ranks):
        assert rank("read(opened := get('MemOpenIpcHandle', context, device, receive(), 0))") == (number - 1) % 4
        rank.do("(theirs := new_event(get('EventPoolOpenIpcHandle', context, receive())))")
    for number, rank in enumerate(ranks):
        rank.do(f"fill(opened, {number + 10})", "ze('MemCloseIpcHandle', context, opened)",
                "ze('EventHostSignal', theirs)")
    assert [rank("ze('EventHostSynchronize', event, FOREVER) or read(memory)") for rank in ranks] == [11, 12, 13, 10]


def test_a_handle_whose_number_is_another_files_here_never_opens_that_file(shell, service):
    first, second, apart = (started(shell, {"CAL_GROUP": group}).do(f"fill(memory := on_device(), {value})")
                            for value, group in enumerate("aab"))
    handle, *others = (client(f"bytes({MEMORY_HANDLE})") for client in (first, second, apart))
    assert {other[:4] for other in others} == {handle[:4]}
    opening = f"read(get('MemOpenIpcHandle', context, device, IpcHandle.from_buffer_copy({handle}), 0))"
    assert (second(opening), apart(opening)) == (0, "error 0x78000003")
    assert "its descriptor has not been passed" in apart.error_line()


@on_each_route
def test_a_descriptor_opens_whatever_lies_behind_it_in_the_handle(shell, service, bare):
    owner, other = (started(shell, {}, bare) for _ in range(2))
    other.do("bool(receive := mailbox('other'))")
    owner.do("fill(memory := on_device(), 5)", f"send_handle('other', {MEMORY_HANDLE})")
    other.do("bool(handle := IpcHandle.from_buffer_copy(bytes(receive())[:4] + bytes(range(190, 250))))")
    assert other("read(get('MemOpenIpcHandle', context, device, handle, 0))") == 5


def test_opened_memory_outlasts_its_owner_and_then_no_descriptor_is_left(shell, service):
    owner, other = started(shell).do("fill(memory := on_device(), 7)"), started(shell).do("computes()")
    handle = owner(f"bytes({MEMORY_HANDLE})")
    other.do(f"(opened := get('MemOpenIpcHandle', context, device, IpcHandle.from_buffer_copy({handle}), 0))")
    owner.finish()
    eventually(lambda: len(service.worker()["clients"]) == 1)
    assert other("read(opened)") == 7 and files_of_driver(service.worker()["pid"])
    other.do("ze('MemCloseIpcHandle', context, opened)")
    eventually(lambda: not files_of_driver(service.worker()["pid"]))


def files_of_driver(pid):
    links = subprocess.run(["ls", "-l", f"/proc/{pid}/fd"], capture_output=True, text=True).stdout
    return links.count("memfd:ze_test")


def test_a_handles_descriptor_is_the_same_until_it_is_put_back_or_its_memory_freed(shell, service):
    client = started(shell).do("(memory := on_device())", f"bool(handles := [{MEMORY_HANDLE} for _ in range(2)])")
    assert client("get('MemGetFileDescriptorFromIpcHandleExp', context, handles[1]) == handles[0].bytes[0]")
    for step, left in [("ze('MemPutIpcHandle', context, handles.pop())", 1), ("free(memory)", 0),
                       (f"(memory := on_device()), handles.append({MEMORY_HANDLE})", 1),
                       ("ze('MemPutIpcHandle', context, handles.pop())", 0)]:
        assert files_of_driver(client.do(step).process.pid) == left, step


@on_each_route
def test_external_memory_and_handles_in_parts_open_in_another_process(shell, service, bare):
    owner, other = (started(shell, {"CAL_GROUP": group}, bare) for group in "ab")
    other.do("bool(receive := mailbox('other'))")
    owner.do("fill(memory := get('MemAllocDevice', context, chained(described(0x15), described(0x18, 'I', 2)), 4, 0,"
             " device), 8)",
             "ze('MemGetAllocProperties', context, memory, chained(described(0x17), link := described(0x1A, 'I', 2)),"
             " 0)", "send_handle('other', link.raw[20:24])",
             "ze('xMemGetIpcHandles', context, memory, byref(c_uint32(1)), byref(part := IpcHandle()))",
             "send_handle('other', part)")
    assert other("read(imported := get('MemAllocDevice', context, chained(described(0x15),"
                 " described(0x19, 'Ii', 2, receive().bytes[0])), 4, 0, device))") == 8
    other.do("fill(imported, 9)", "free(imported)")
    assert other("read(get('xMemOpenIpcHandles', context, device, 1, byref(receive()), 0))") == 9


@on_each_route
def test_a_hung_device_ends_a_wait(shell, service, bare):
    client = started(shell, {"CAL_TEST_ZE_HANG": "increment"}, bare)
    client.do("launch(now := immediate_list(), load('basic.spv', 'increment'), c_uint64(on_device()))")
    assert client("synchronize(now)") == LEVEL_ZERO.lost


def test_a_client_that_is_stopped_in_a_copy_does_not_hold_up_the_engine(shell, service):
    copier, other = started(shell), started(shell).do("computes()")
    copier.do("(now := immediate_list(True))", "(memory := on_device(1 << 24))", "bool(data := (c_int * (1 << 22))())",
              "in_background(lambda: [(ze('CommandListAppendMemoryCopy', now, *ends, 1 << 24, 0, 0, 0),"
              " synchronize(now)) for _ in iter(int, 1) for ends in [(memory, data), (data, memory)]])")
    for pause in range(10):
        time.sleep(pause / 1000)
        copier.process.send_signal(signal.SIGSTOP)
        assert other("read(zeroed())") == 0
        copier.process.send_signal(signal.SIGCONT)


def test_among_others_a_copy_behind_the_hosts_own_signal_reads_its_source_only_then(shell, service):
    started(shell)
    client = started(shell).do(
        "ze('CommandListAppendMemoryCopy', now := immediate_list(), memory := on_device(), byref(value := c_int()), 4,"
        " 0, 1, byref(c_uint64(gate := new_event())))", "setattr(value, 'value', 5)", "ze('EventHostSignal', gate)",
        "synchronize(now)")
    assert client("read(memory)") == 5


def test_a_program_under_gdb_goes_direct(shell, service):
    gdb = "gdb", "-q", "-batch", "-ex", "set print thread-events off", "-ex", "run"
    output = shell.run(*joined(*gdb, "ze-vector-add"), env=LEVEL_ZERO.forwarded | {"CAL_ROUTE": None})
    assert "driver in this process: yes" in output.stdout and "it runs under gdb" in output.stderr
