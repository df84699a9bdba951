"""Shared allocations on a card live on the device while kernels use them."""

import signal

import pytest

from support.apis import DRIVERS, LEVEL_ZERO, status_of
from support.console import reported
from support.intel_cards import card, on_each_route

pytestmark = pytest.mark.skipif(not (DRIVERS / "libze_test.so").exists(), reason="Level Zero was left out")
SIZE = 1 << 20
INCREMENT = "launch(now, increment, c_uint64(memory)), synchronize(now)"


def started(shell, env=None, bare=False):
    return LEVEL_ZERO.started(shell, card() | (env or {}), bare=bare).do(
        "(now := immediate_list(True))", "(increment := load('basic.spv', 'increment'))", f"(memory := shared({SIZE}))",
        "setattr(int_at(memory), 'value', 100)")


@on_each_route
def test_a_loop_of_kernels_moves_it_once_each_way(shell, service, tmp_path, bare):
    client = started(shell, {"CAL_TEST_ZE_REPORT": tmp_path / "report"}, bare)
    assert client(f"[({INCREMENT}) for _ in range(50)] and [int_at(memory).value for _ in range(2)]") == [150, 150]
    moves = [place for _, place in reported(tmp_path / "report", "migrated")]
    assert moves == (["to-device", "to-host"] if bare else ["to-device"])
    assert bare or status_of(shell, client)["bytes_moved"] == 2 * SIZE


@on_each_route
def test_a_regular_list_takes_what_the_host_wrote_before_each_execution(shell, service, bare):
    client = started(shell, bare=bare).do("launch(commands := new_list(), increment, c_uint64(memory + 8))",
                                          "ze('CommandListClose', commands)")
    assert client("[(setattr(int_at(memory + 8), 'value', 10 * n),"
                  " ze('CommandQueueExecuteCommandLists', queue, 1, byref(c_uint64(commands)), 0), wait(),"
                  " int_at(memory + 8).value)[-1] for n in range(3)]") == [1, 11, 21]


@on_each_route
def test_a_kernel_with_indirect_access_finds_all_of_it(shell, service, bare):
    client = started(shell, bare=bare).do(
        "setattr(c_uint64.from_address(table := on_host(8)), 'value', memory)", "(result := shared())",
        "ze('KernelSetIndirectAccess', follow := load('basic.spv', 'follow'), 4)",
        "launch(now, follow, c_uint64(table), c_uint64(result))", "synchronize(now)")
    assert client("int_at(result).value") == 100


@on_each_route
def test_memory_that_no_command_uses_stays_open_to_system_calls(shell, service, bare):
    client = started(shell, bare=bare).do("(other := shared())", INCREMENT)
    assert client("os.readv(os.open('/dev/zero', 0), [(ctypes.c_char * 4).from_address(other)])") == 4


def test_threads_that_fault_together_all_see_the_result(shell, service):
    client = started(shell).do("bool(seen := [ctypes.create_string_buffer(4) for _ in range(8)])")
    for value in range(101, 121):
        client.do(INCREMENT,
                  "bool(all := [threading.Thread(target=ctypes.memmove, args=(s, memory, 4)) for s in seen])",
                  "[each.start() for each in all], [each.join() for each in all]")
        assert client("{c_int.from_buffer(each).value for each in seen}") == {value}


@pytest.mark.parametrize("handler", ["0", "__import__('faulthandler').enable()"])
def test_any_other_fault_is_the_programs_own(shell, service, handler):
    client = started(shell).do(INCREMENT, "int_at(memory).value", handler, INCREMENT)
    assert client("int_at(memory).value") == 102
    client.send("free(memory), int_at(memory).value")
    assert ("Segmentation fault" in client.finish()[1]) == (handler != "0")
    assert client.process.returncode == -signal.SIGSEGV


def test_a_program_without_it_gets_no_handler(shell, service):
    def has_handler(client):
        caught = client("open('/proc/self/status').read().split('SigCgt:')[1].split()[0]")
        return bool(int(caught, 16) >> signal.SIGSEGV - 1 & 1)

    client = LEVEL_ZERO.started(shell, card()).do("computes()", "fill(on_host(), 1)")
    assert not has_handler(client) and has_handler(client.do("fill(shared(), 1)"))


def test_a_child_has_its_own_copy(shell, service):
    client = started(shell).do(INCREMENT, "int_at(memory).value")
    assert client("in_child(lambda: (int_at(memory).value, ctypes.memset(memory, 0, 4))[0])") == "101"
    assert client("int_at(memory).value") == 101


def test_it_counts_against_the_limit_until_it_is_freed(shell, service):
    client = started(shell, {"CAL_MEMORY_LIMIT": "16M"}).do("(large := shared(10 << 20))")
    assert client("shared(10 << 20)") == LEVEL_ZERO.out_of_memory
    client.do("free(large)", "shared(10 << 20)")


def test_data_that_is_lost_with_the_worker_is_never_read_stale(shell, service):
    client = started(shell).do(INCREMENT)
    client.do(f"os.kill({service.worker()['pid']}, 9)").send("int_at(memory).value")
    assert "has been lost with the device" in client.finish()[1] and client.process.returncode == -signal.SIGSEGV
