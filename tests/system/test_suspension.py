"""`--suspend`, `--resume` and `--suspend-after`."""

import os
import select
import signal

import pytest

from support.apis import CUDA, LEVEL_ZERO, OPENCL, SMALL_GPU, holdings_of, on, on_every_api, status_of
from support.console import reported
from support.harness import eventually

MIB = 1 << 20
SIZE = 24 * MIB + 4


def holding_data(api, shell, env=None, seed=1):
    client = api.started(shell, (SMALL_GPU if api is OPENCL else {}) | (env or {}))
    return client.do(f"(memory := on_device({SIZE}))", f"upload(memory, pattern({seed}, {SIZE}))")


def has_its_data(client, seed=1):
    return client(f"download(memory, {SIZE}) == pattern({seed}, {SIZE})") is True


def order(shell, what, client):
    return shell.run("calrun", f"--{what}", str(client.process.pid))


def obeyed(shell, what, client):
    result = order(shell, what, client)
    assert result.returncode == 0, result.stderr
    return result.stderr


def is_held(client):
    return not select.select([client.answers], [], [], 0.3)[0]


@on_every_api
def test_memory_goes_to_the_host_and_the_next_call_waits_for_its_return(api, shell, service):
    client = holding_data(api, shell)
    assert obeyed(shell, "suspend", client) == ""
    state = status_of(shell, client)
    assert (state["suspended"], state["memory"], state["workload_memory"]) == (True, 0, SIZE)
    assert state["host_memory"] >= SIZE and service.worker()["devices"][0]["memory_held"] == 0
    assert "suspended" in shell.output("calrun", "--status")
    assert [line[-2:] for line in shell.output("calrun", "--metrics").splitlines()
            if line.startswith("calrun_client_suspended")] == [" 1"]

    client.send(f"download(memory, {SIZE}) == pattern(1, {SIZE})")
    eventually(lambda: status_of(shell, client)["waiting_for"] == "calrun --resume")
    assert is_held(client)
    obeyed(shell, "resume", client)
    assert client.answer() is True
    state = status_of(shell, client)
    assert (state["suspended"], state["memory"]) == (False, SIZE)
    assert client.finish()[1] == ""


@on_every_api
def test_what_has_changed_since_an_earlier_suspension_is_kept(api, shell, service):
    client = holding_data(api, shell, {"CAL_SUSPEND_AFTER": "1h"})
    for seed in (2, 3):
        for _ in range(2):
            obeyed(shell, "suspend", client), obeyed(shell, "resume", client)
        assert has_its_data(client, seed - 1)
        client.do(f"upload(memory, pattern({seed}, {SIZE}))")


@pytest.mark.parametrize("api, size", [(CUDA, 900 * MIB), (LEVEL_ZERO, 500 * MIB)], ids=["cuda", "l0"])
def test_the_driver_has_the_memory_back(api, size, shell, service):
    if not all(driver.exists() for driver in api.forwarded.values()):
        pytest.skip("left out of this build")
    env = {"CAL_TEST_ZE_TILES": 1}
    first, second = api.started(shell, env), api.started(shell, env)
    count = first("total_memory()") // size
    first.do(f"[on_device({size}) for _ in range({count})]")
    assert second(f"on_device({size})") == api.out_of_memory
    obeyed(shell, "suspend", first)
    second.do(f"(memory := on_device({size}))")
    assert "no room for it now" in obeyed(shell, "resume", first)
    first.send("computes()")
    eventually(lambda: status_of(shell, first)["waiting_for"] == "room in device memory")
    second.do("free(memory)")
    assert first.answer() is True


@on_every_api
def test_queued_work_ends_first(api, shell, service):
    client = api.started(shell).do("(let_go := hold()) and None")
    suspending = shell.start("calrun", "--suspend", str(client.process.pid))
    assert is_held(client) and suspending.poll() is None and not status_of(shell, client)["suspended"]
    client.do("let_go()")
    assert suspending.wait() == 0 and status_of(shell, client)["suspended"]


@on_every_api
def test_an_idle_client_suspends_itself_and_resumes_when_it_needs_the_device(api, shell, service):
    client = holding_data(api, shell, {"CAL_SUSPEND_AFTER": "50ms"})
    for _ in range(2):
        eventually(lambda: status_of(shell, client)["suspended"])
        client.do("total_memory()", "wait()")
        assert status_of(shell, client)["suspended"]
        assert has_its_data(client)
    eventually(lambda: status_of(shell, client)["suspended"])
    client.do("free(memory)")
    eventually(lambda: status_of(shell, client)["host_memory"] == 0)
    assert status_of(shell, client)["workload_memory"] == 0
    assert has_its_data(client.do(f"upload(memory := on_device({SIZE}), pattern(1, {SIZE}))"))


@on_every_api
def test_suspended_memory_counts_towards_the_limit(api, shell, service):
    env = {"CAL_MEMORY_LIMIT": "32M"}
    client = holding_data(api, shell, env)
    obeyed(shell, "suspend", client)
    assert api.started(shell, env)(f"on_device({SIZE})") == api.out_of_memory


@on_every_api
def test_it_is_refused_where_the_host_has_no_room(api, shell, service):
    client = holding_data(api, shell, {"CAL_HOST_MEMORY": "16M"})
    result = order(shell, "suspend", client)
    assert result.returncode != 0 and "CAL_HOST_MEMORY" in result.stderr
    assert has_its_data(client)


@on(CUDA, LEVEL_ZERO)
def test_exported_memory_is_refused_with_the_reason(api, shell, service):
    client = holding_data(api, shell)
    client.do("export('Mem', memory)" if api is CUDA else
              "get('MemGetIpcHandle', context, memory, kind=IpcHandle) and None")
    result = order(shell, "suspend", client)
    assert result.returncode != 0 and "IPC handle" in result.stderr
    assert has_its_data(client)


@on(CUDA)
def test_a_handle_of_movable_memory_opens_in_its_worker_and_is_refused_by_name_elsewhere(api, shell, service):
    maker = holding_data(api, shell)
    handle = maker("export('Mem', memory)")
    opening = f"(memory := get('IpcOpenMemHandle_v2', IpcHandle.from_buffer_copy({handle}), 1))"
    neighbour, stranger = api.started(shell).do(opening), api.started(shell, {"CAL_GROUP": "other"})
    assert has_its_data(neighbour) and "another process's memory" in order(shell, "suspend", neighbour).stderr
    assert stranger(opening) == "error 801" and "CAL_MOVABLE_MEMORY=0" in stranger.error_line()


@on(CUDA, LEVEL_ZERO)
def test_it_says_what_stays_on_the_device(api, shell, service):
    client = holding_data(api, shell, {"CAL_MOVABLE_MEMORY": 0})
    assert "24.0 MiB stay on the device" in obeyed(shell, "suspend", client)


@on(LEVEL_ZERO)
def test_memory_that_a_recorded_list_names_stays_until_that_is_reset(api, shell, service):
    client = holding_data(api, shell)
    client.do("launch(commands := new_list(), kernel := load('basic.spv', 'fill'), c_uint64(memory), c_int(7))")
    assert "recorded command list" in obeyed(shell, "suspend", client)
    obeyed(shell, "resume", client)
    client.do("ze('CommandListReset', commands)")
    assert obeyed(shell, "suspend", client) == obeyed(shell, "resume", client) == ""
    client.do("ze('CommandListAppendLaunchKernel', commands, kernel, (c_uint32 * 3)(1, 1, 1), 0, 0, 0)",
              "submit(commands)")
    assert client("read(memory)") == 7


@on(LEVEL_ZERO)
def test_what_was_written_to_memory_that_stayed_outdates_its_earlier_copy(api, shell, service):
    client = holding_data(api, shell, {"CAL_SUSPEND_AFTER": "1h"})
    launch = "launch(commands := new_list(), load('basic.spv', 'fill'), c_uint64(memory), c_int(7))"
    for steps in ([], [launch, "submit(commands)"], ["ze('CommandListReset', commands)"]):
        client.do(*steps)
        obeyed(shell, "suspend", client), obeyed(shell, "resume", client)
    assert client("read(memory)") == 7


@on(CUDA)
def test_a_movable_allocation_answers_as_the_drivers_own_does(api, shell, service):
    questions = (f"(memory := on_device({SIZE})) and "
                 "[get('PointerGetAttribute', name, memory + 9) for name in (2, 10, 12)] "
                 "+ [get('PointerGetAttribute', 1, memory) == get('CtxGetCurrent'), "
                 "get('PointerGetAttribute', 11, memory + 9) - memory, "
                 "cu('MemGetAddressRange_v2', 0, byref(size := c_size_t()), memory + 9) or size.value] + "
                 f"[outcome_of(lambda: cu('MemsetD16_v2', memory + {SIZE} - 4, 0, count)) for count in (2, 3)]")
    assert api.started(shell)(questions) == api.started(shell, bare=True)(questions)


@on_every_api
def test_a_client_that_is_killed_while_suspended_leaves_nothing(api, shell, service):
    keeper = holding_data(api, shell, {"CAL_COPY_AFTER": "off"})
    worker = service.worker()["pid"]
    before = holdings_of(worker)
    victim = holding_data(api, shell, seed=2)
    obeyed(shell, "suspend", victim)
    victim.send("computes()")
    victim.process.kill()
    eventually(lambda: service.worker()["sessions"] == 1
               and holdings_of(worker)["descriptors"] <= before["descriptors"])
    assert has_its_data(keeper)


@pytest.mark.parametrize("its_route", ["shared", "direct"])
@on(CUDA)
def test_a_held_client_goes_on_when_the_service_dies(api, its_route, shell, service):
    client = holding_data(api, shell, {"CAL_ROUTE": its_route})
    obeyed(shell, "suspend", client)
    os.kill(shell.status()["pid"], signal.SIGKILL)
    assert has_its_data(client)


@on(CUDA)
def test_a_direct_client_is_suspended_by_its_drivers_checkpoint(api, shell, service):
    report = shell.directory / "report"
    client = holding_data(api, shell, {"CAL_ROUTE": "direct", "CAL_TEST_CUDA_REPORT": report})
    obeyed(shell, "suspend", client)
    state = status_of(shell, client)
    assert (state["suspended"], state["memory"], state["host_memory"]) == (True, 0, SIZE)
    client.send("computes()")
    assert is_held(client)
    obeyed(shell, "resume", client)
    assert client.answer() is True and has_its_data(client)
    assert [state for _, state in reported(report, "checkpointed")] == [1, 0]


@on(CUDA)
def test_a_direct_client_resumes_at_any_call_and_can_end_while_suspended(api, shell, service):
    client = holding_data(api, shell, {"CAL_ROUTE": "direct", "CAL_SUSPEND_AFTER": "50ms"})
    for call in ("cu('MemsetD8_v2', on_device(1), 0, 1)", "get('CtxGetDevice')", "load('basic.fatbin')"):
        eventually(lambda: status_of(shell, client)["suspended"])
        client.do(call)
    assert has_its_data(client)
    eventually(lambda: status_of(shell, client)["suspended"])
    assert client.finish()[1] == "" and client.process.returncode == 0


@pytest.mark.parametrize("env, call, reason", [
    ({}, "export('Mem', memory)", "IPC handle"), ({}, "get('MemAllocManaged', 4, 1)", "managed memory"),
    ({"CAL_TEST_CUDA_FAIL": "cuCheckpointProcessCheckpoint:1:801"}, "0", "error 801")])
@on(CUDA)
def test_a_direct_client_that_its_driver_cannot_suspend_goes_on(api, env, call, reason, shell, service):
    client = holding_data(api, shell, {"CAL_ROUTE": "direct"} | env).do(call)
    result = order(shell, "suspend", client)
    assert result.returncode != 0 and reason in result.stderr and has_its_data(client)


@on(OPENCL, LEVEL_ZERO)
def test_other_direct_clients_are_refused(api, shell, service):
    client = api.started(shell, {"CAL_ROUTE": "direct"})
    result = order(shell, "suspend", client)
    assert result.returncode != 0 and "--route shared" in result.stderr and client("computes()") is True


def test_an_order_for_no_client_says_so(shell, service):
    for flag in ("--suspend", "--resume"):
        assert "process 1 is no client" in shell.run("calrun", flag, "1").stderr
