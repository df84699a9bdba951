"""Level Zero clients that share a context, with the real service on the test driver."""

import os
import signal

import pytest

from support.console import Console, reported
from support.harness import BUILD, eventually

DRIVER = BUILD / "tests/drivers/libze_test.so"
pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Level Zero was left out of this build")
WAIT = "ze('CommandQueueSynchronize', queue, FOREVER)"
HOLD = ("ze('CommandListAppendWaitOnEvents', held := new_list(), 1, byref(c_uint64(gate := new_event())))",
        "ze('CommandListAppendMemoryCopy', held, on_device(), byref(source := c_int()), 4, 0, 0, 0)", "submit(held)")
INVALID_ARGUMENT = "error 0x78000004"


def started(shell, env=None, start="start()"):
    return Console(shell, "level_zero_console.py", {"CAL_L0_DRIVER": DRIVER} | (env or {}), bare=False).do(start)


@pytest.fixture
def pair(shell, service):
    return started(shell), started(shell)


@pytest.mark.parametrize(("env", "ordinal", "indices"), [
    ({}, 0, [0, 1, 2, 3, 0]), ({"CAL_USE_COMPUTE_ROUND_ROBIN": 0}, 0, [0] * 5),
    ({}, 1, [0] * 5), ({"CAL_USE_COPY_ROUND_ROBIN": 1}, 1, [0, 1, 0, 1, 0]),
])
def test_clients_are_spread_over_the_engines(shell, service, tmp_path, env, ordinal, indices):
    env = env | {"CAL_TEST_ZE_REPORT": tmp_path / "report", "ZE_AFFINITY_MASK": "0.0"}
    for _ in indices:
        started(shell, env, f"start({ordinal})")
    assert [queue[2:] for queue in reported(tmp_path / "report", "queue")] == [(ordinal, index) for index in indices]


def test_launches_and_polling_take_no_round_trips(shell, service):
    client = started(shell, {"CAL_MAX_VERBOSITY": "performance"}).do(
        "(kernel := load('basic.spv', 'fill'))", "bool(memory := c_uint64(on_device()))", "(commands := new_list())",
        "(event := new_event())", "(fence := get('FenceCreate', queue, described(0x12)))",
        "launch(commands, kernel, memory, c_int(0))", "os.write(2, b'steady\\n')",
        "[launch(commands, kernel, memory, c_int(value)) for value in range(1000)] and 0")
    assert client("any(is_ready('Event', event) or is_ready('Fence', fence) for _ in range(5000))") is False
    assert client("ze('EventHostSignal', event) or is_ready('Event', event)") is True
    round_trips = client.finish()[1].split("steady\n")[1].splitlines()
    # A watch lasts a second, so a slow machine renews it a few times.
    assert all("Query" in line or "HostSignal" in line for line in round_trips) and 4 <= len(round_trips) < 100


def test_a_held_client_delays_nobody_and_leaves_nothing_when_killed(shell, service, tmp_path):
    env = {"CAL_TEST_ZE_REPORT": tmp_path / "report"}
    survivor = started(shell, env).do("computes()")
    before = reported(tmp_path / "report", "objects")[-1]
    victim = started(shell, env).do("computes()", "on_host(1 << 23)", "immediate_list()", *HOLD)
    survivor.do(WAIT)
    assert reported(tmp_path / "report", "objects")[-1][1] > before[1]
    victim.process.kill()
    eventually(lambda: reported(tmp_path / "report", "objects")[-1] == before)
    assert survivor("computes()") is True


def test_another_clients_handles_and_addresses_are_invalid(pair):
    owner, other = pair
    memory, event, queue = owner("[memory := on_device(), new_event(), queue]")
    owner.do("fill(memory, 9)")
    for misuse in [f"ze('MemFree', context, {memory})", f"ze('EventHostSignal', {event})",
                   f"ze('CommandQueueDestroy', {queue})", f"ze('ContextEvictMemory', context, device, {memory}, 4)"]:
        assert other(misuse) == INVALID_ARGUMENT, misuse
    assert owner("read(memory)") == 9


def test_memory_and_events_are_shared_by_ipc(pair):
    exporter, importer = pair
    memory, pool = exporter("[bytes(get('MemGetIpcHandle', context, memory := on_device(), kind=IpcHandle)),"
                            " bytes(get('EventPoolGetIpcHandle', pool := new_pool(3), kind=IpcHandle))]")
    opening = "get('MemOpenIpcHandle', context, device, IpcHandle.from_buffer_copy({}), 0)"
    importer.do(f"fill(shared := {opening.format(memory)}, 6)", "ze('MemCloseIpcHandle', context, shared)",
                f"(event := new_event(get('EventPoolOpenIpcHandle', context, IpcHandle.from_buffer_copy({pool}))))")
    assert exporter("read(memory)") == 6
    assert importer("is_ready('Event', event)") is False
    exporter.do("ze('EventHostSignal', new_event(pool))")
    assert importer("is_ready('Event', event)") is True
    assert importer(opening.format(b"x" * 64)) == "error 0x78000003"
    assert "IPC handle" in importer.finish()[1]


def test_kernel_output_reaches_the_client_that_launched_it_before_its_wait_returns(shell, service):
    clients = [started(shell).do("(say := load('printing.spv', 'say'))", "(now := immediate_list())") for _ in range(3)]
    for number, client in enumerate(clients):
        client.send(f"[(launch(commands := new_list(), say, c_int({number})), submit(commands), {WAIT},"
                    f" launch(now, say, c_int({number}), signal=(said := new_event())),"
                    " ze('EventHostSynchronize', said, FOREVER), os.write(1, b'waited\\n')) for _ in range(10)] and 0")
    for number, client in enumerate(clients):
        client.answer()
        assert client.finish() == ((f"kernel says {number}\n" * 2 + "waited\n") * 10, "")


def test_host_memory_works_on_a_driver_that_knows_only_the_older_way_to_take_pages(shell, service):
    client = started(shell, {"CAL_TEST_ZE_NO_MEMMAP": 1})
    assert client("fill(memory := on_host(), 5) or c_int.from_address(memory).value") == 5


def test_virtual_memory_can_be_reserved_without_a_wish_for_its_start(pair):
    pair[0].do("ze('VirtualMemFree', context, get('VirtualMemReserve', context, 0, 1 << 21), 1 << 21)")


def test_a_posted_submission_that_fails_ends_the_wait_for_it(shell, service):
    client = started(shell, {"CAL_TEST_ZE_FAIL": "zeCommandQueueExecuteCommandLists:2:0x70000003"})
    execute = "ze('CommandQueueExecuteCommandLists', queue, 1, byref(c_uint64(commands)), 0)"
    client.do("ze('CommandListAppendSignalEvent', commands := new_list(), event := new_event())", "submit(commands)",
              WAIT, "ze('EventHostReset', event)", execute)
    assert client("ze('EventHostSynchronize', event, FOREVER)") == "error 0x70000003"
    client.do(execute, "ze('EventHostSynchronize', event, FOREVER)")


def test_a_lost_worker_ends_waits_and_polling(service, pair):
    waiter, poller = (client.do(*HOLD) for client in pair)
    waiter.send(WAIT)
    assert poller("ze('EventQueryStatus', gate)") == "error 0x1"
    os.kill(service.worker()["pid"], signal.SIGKILL)
    assert waiter.answer() == "error 0x70000001"
    eventually(lambda: poller("ze('EventQueryStatus', gate)") == "error 0x70000001")


def test_a_destroyed_modules_variable_is_no_address(shell, service):
    client = started(shell).do("(kernel := load('globals.spv', 'bump_counter')) and 0")
    client.do("(address := get('ModuleGetGlobalPointer', modules[-1], b'counter', byref(c_uint64())))")
    assert client("read(address)") == 7
    client.do("ze('KernelDestroy', kernel)", "ze('ModuleDestroy', modules[-1])")
    assert client("read(address)") == "error 0x78000004"
