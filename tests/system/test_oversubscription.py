"""Clients that together hold more than the device has."""

import pytest

from support.apis import CUDA, OPENCL, SMALL_DEVICES, on, on_every_api, status_of
from support.harness import eventually

PIECE = 32 << 20


def started(api, shell, env=None, asks=True):
    return api.started(shell, SMALL_DEVICES[api.name] | {"CAL_OVERSUBSCRIBE": int(asks)} | (env or {}))


def filling(seed, pieces, size=PIECE):
    return (f"(held := [on_device({size}) for _ in range({pieces})]) and "
            f"[upload(memory, pattern({seed} + number, {size})) for number, memory in enumerate(held)] and None")


def checking(seed, size=PIECE):
    return f"all(download(memory, {size}) == pattern({seed} + number, {size}) for number, memory in enumerate(held))"


def run_together(clients, pieces, size=PIECE):
    for seed, client in enumerate(clients):
        client.send(f"{filling(100 * seed, pieces, size)} or [{checking(100 * seed, size)} for _ in range(3)]")
    assert [client.answer() for client in clients] == [[True] * 3] * len(clients)


@on_every_api
def test_three_times_the_devices_memory_gives_right_results(api, shell, service):
    clients = [started(api, shell) for _ in range(5)]
    run_together(clients, 5)
    states = [status_of(shell, client) for client in clients]
    assert states[0]["workload_memory"] >= 3 * clients[0]("total_memory()")
    assert sum(state["memory"] for state in states) <= 256 << 20
    assert [client.finish()[1] for client in clients] == [""] * 5


@on(CUDA)
def test_direct_and_shared_clients_take_turns(api, shell, service):
    clients = [started(api, shell, {"CAL_ROUTE": route}) for route in ("direct", "shared", "direct")]
    run_together(clients, 5)
    assert sum(status_of(shell, client)["suspended"] for client in clients) == 2


def test_so_do_clients_of_pocl_as_it_is(shell, service):
    clients = [OPENCL.started(shell, {"POCL_MEMORY_LIMIT": 1, "CAL_OVERSUBSCRIBE": 1}) for _ in range(4)]
    for seed, client in enumerate(clients):
        client.do("(held := [on_device(200 << 20) for _ in range(4)])",
                  f"[upload(memory, pattern({seed}, 9999)) for memory in held]")
    for seed, client in enumerate(clients):
        assert client(f"all(download(memory, 9999) == pattern({seed}, 9999) for memory in held)") is True
        assert [status_of(shell, other)["suspended"] for other in clients] == [other != client for other in clients]


@on_every_api
def test_the_longest_idle_goes_first_and_no_more_than_needed(api, shell, service):
    first, second, third = (started(api, shell) for _ in range(3))
    second.do(filling(0, 3)), first.do(filling(0, 3))
    third.do("__import__('time').sleep(0.5)", filling(0, 3))
    assert [status_of(shell, client)["suspended"] for client in (first, second, third)] == [False, True, False]


@on_every_api
def test_a_client_that_did_not_ask_is_never_suspended(api, shell, service):
    bystander, asker = started(api, shell, asks=False).do(filling(0, 6)), started(api, shell)
    assert asker(filling(0, 1, 3 * PIECE)) == api.out_of_memory
    assert "in spite of --oversubscribe" in asker.error_line()
    assert not status_of(shell, bystander)["suspended"] and bystander(checking(0)) is True
    assert asker.do(filling(0, 1))(checking(0)) is True


@on_every_api
def test_past_the_hosts_bound_the_allocation_fails(api, shell, service):
    first, second = (started(api, shell, {"CAL_HOST_MEMORY": "100M"}) for _ in range(2))
    first.do(filling(0, 6))
    assert second(filling(0, 6)) == api.out_of_memory and "CAL_HOST_MEMORY" in second.error_line()
    assert first(checking(0)) is True


@on(CUDA)
def test_others_yield_when_the_driver_has_less_room_than_the_accounts_say(api, shell, service):
    first = started(api, shell).do(filling(0, 2))
    second = started(api, shell, {"CAL_ROUTE": "direct", "CAL_TEST_CUDA_FAIL": "cuMemAlloc:1:2"}).do(filling(0, 1))
    assert status_of(shell, first)["suspended"] and first(checking(0)) is second(checking(0)) is True


@pytest.mark.parametrize("victim", [0, 1])
@on_every_api
def test_the_death_of_a_holder_or_of_a_waiter_holds_up_nobody(api, victim, shell, service):
    clients = [started(api, shell).do(filling(seed, 5)) for seed in range(3)]
    for seed in (0, 1):
        clients[seed].send(f"repeat(60, lambda: {checking(seed)})" if seed == victim else checking(seed))
    eventually(lambda: not status_of(shell, clients[victim])["suspended"])
    clients[victim].process.kill()
    assert clients[1 - victim].answer() is True and clients[2](checking(2)) is True
