"""A direct process is governed together with the shared ones, for each API."""

import pytest

from support.apis import CUDA, on, on_every_api, status_of
from support.harness import eventually

MIB = 1 << 20
DIRECT = {"CAL_ROUTE": "direct"}
LIMITED = {"CAL_MEMORY_LIMIT": "64M"}


def direct_pids(shell):
    return [worker["pid"] for worker in shell.status()["workers"] if worker["route"] == "direct"]


@on_every_api
def test_one_limit_binds_a_workloads_clients_on_both_routes(shell, service, api):
    shared, direct = api.started(shell, LIMITED), api.started(shell, LIMITED | DIRECT)
    shared.do(f"(held := on_device({40 * MIB}))")
    assert direct(f"on_device({25 * MIB})") == api.out_of_memory
    direct.do(f"on_device({24 * MIB})")
    assert shared(f"on_device({MIB})") == api.out_of_memory
    shared.do("free(held)", "wait()")
    direct.do(f"on_device({40 * MIB})")
    assert [status_of(shell, client)["memory"] for client in (shared, direct)] == [0, 64 * MIB]


@on_every_api
@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "os.execvp('sleep', ['sleep', '600'])"],
                         ids=["killed", "exec"])
def test_the_charges_of_a_process_that_has_gone_return(shell, service, api, end):
    gone, survivor = (api.started(shell, LIMITED | DIRECT) for _ in range(2))
    gone.do(f"on_device({60 * MIB})").send(end)
    eventually(lambda: direct_pids(shell) == [survivor.process.pid])
    survivor.do(f"on_device({64 * MIB})")


@on_every_api
def test_an_evicted_process_gets_errors_and_the_reason_and_its_charges_return(shell, service, api):
    evicted, peer = (api.started(shell, LIMITED | DIRECT) for _ in range(2))
    evicted.do("(pair := counter()) and 0", "pair[0]()", "pair[1]()", f"(held := on_device({60 * MIB}))")
    shell.output("calrun", "--kill", str(evicted.process.pid))
    assert evicted("pair[0]()") == api.lost and evicted("on_device(4)").startswith("error")
    peer.do(f"on_device({64 * MIB})")
    [line] = evicted.finish()[1].splitlines()
    assert "evicted with calrun --kill" in line and evicted.process.returncode == 0
    assert status_of(shell, peer)["workload_memory"] == 64 * MIB


@on_every_api
def test_when_the_service_goes_direct_clients_go_on_within_their_limit(shell, service, api):
    first, second = (api.started(shell, LIMITED | DIRECT) for _ in range(2))
    service.process.kill()
    service.process.wait()
    assert first("computes()") is second("computes()") is True
    first.do(f"on_device({40 * MIB})")
    assert second(f"on_device({40 * MIB})") == api.out_of_memory
    assert first.finish() == ("", "")


@on_every_api
def test_without_a_service_a_process_does_not_get_the_driver(shell, api):
    client = api.console(shell, DIRECT)
    assert client("start()").startswith("error")
    [line] = client.finish()[1].splitlines()
    assert "no service runs" in line


@on(CUDA)
def test_a_process_that_closes_its_descriptors_stays_a_client(shell, service, api):
    client = api.started(shell, LIMITED | DIRECT).do(
        f"on_device({40 * MIB})", "[os.close(fd) for fd in range(3, 64) if os.path.exists(f'/proc/self/fd/{fd}') and "
        "os.readlink(f'/proc/self/fd/{fd}').startswith('socket')][0]")
    assert api.started(shell, LIMITED)(f"on_device({40 * MIB})") == api.out_of_memory
    assert status_of(shell, client)["memory"] == 40 * MIB
    client.finish()
    eventually(lambda: not direct_pids(shell))


@on_every_api
def test_a_child_that_ends_takes_nothing_of_its_parents_with_it(shell, service, api):
    client = api.started(shell, LIMITED | DIRECT).do(f"on_device({40 * MIB})")
    client.do("(child := os.fork()) and os.waitpid(child, 0) or os._exit(0)")
    assert (status_of(shell, client)["memory"], client("computes()")) == (40 * MIB, True)


@on(CUDA)
def test_options_that_have_no_effect_get_one_line_whenever_they_are_set(shell, service, api):
    timeout = '{"target.hostSyncTimeout": 30}'
    early = api.started(shell, DIRECT | {"CAL_RUNTIME_OPTIONS": timeout})
    late = api.started(shell, DIRECT).do(f"set_options({timeout!r})", f"set_options({timeout!r})")
    traced = api.started(shell, DIRECT | {"CAL_RUNTIME_OPTIONS": '{"profiler.replicaToProfile": 1}'})
    assert [client.finish()[1].count("no effect on the direct route") for client in (early, late, traced)] == [1, 1, 0]
