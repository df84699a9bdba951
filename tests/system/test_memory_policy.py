"""The memory limit, the memory cache, and the choice of devices, for each API."""

import os
import signal

import pytest

from support.apis import CUDA, LEVEL_ZERO, OPENCL, on, on_every_api, status_of
from support.harness import eventually

MIB = 1 << 20
LIMITED = {"CAL_MEMORY_LIMIT": "64M"}
ELSEWHERE = {"CAL_INTERNAL_ACCOUNT": "another"}


def cached(shell):
    return sum(device["memory_cached"] for worker in shell.status()["workers"] for device in worker["devices"])


@on_every_api
def test_a_workloads_processes_share_its_limit_across_workers_and_others_are_not_bound(shell, service, api, route):
    first, second = api.started(shell, LIMITED), api.started(shell, LIMITED | {"CAL_GROUP": "apart"})
    assert first("total_memory()") == 64 * MIB
    first.do(f"(held := on_device({40 * MIB}))")
    assert second(f"on_device({25 * MIB})") == api.out_of_memory
    second.do(f"on_device({24 * MIB})")
    api.started(shell, LIMITED | ELSEWHERE).do(f"on_device({64 * MIB})")
    first.do("free(held)")
    second.do(f"on_device({40 * MIB})")
    assert [status_of(shell, first)[field] for field in ("memory", "workload_memory", "memory_limit")] == [0, 64 * MIB,
                                                                                                           64 * MIB]
    assert second(f"on_device({25 * MIB})") == api.out_of_memory
    output, errors = second.finish()
    assert output == "" and errors.count("\n") == 1 and "25.0 MiB is refused by the memory limit" in errors
    first.do(f"on_device({64 * MIB})")


@on_every_api
def test_processes_that_allocate_and_free_up_to_the_limit_meet_no_false_refusal(shell, service, api, route):
    clients = [api.started(shell, LIMITED) for _ in range(2)]
    for client in clients:
        client.send(f"len([free(on_device({32 * MIB} - 4096 * (turn % 7))) for turn in range(300)])")
    assert [client.answer() for client in clients] == [300, 300]
    eventually(lambda: status_of(shell, clients[0])["workload_memory"] == 0)


@on_every_api
def test_what_a_killed_worker_held_no_longer_counts(shell, service, api):
    api.started(shell, LIMITED | {"CAL_COPY_AFTER": "off"}).do(f"on_device({60 * MIB})")
    worker = service.worker()["pid"]
    survivor = api.started(shell, LIMITED | {"CAL_GROUP": "apart"})
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: status_of(shell, survivor)["workload_memory"] == 0)
    survivor.do(f"on_device({64 * MIB})")


@on_every_api
def test_a_share_is_of_the_device_and_images_count(shell, service, api, route):
    total = api.started(shell)("total_memory()")
    assert api.started(shell, {"CAL_MEMORY_LIMIT": "25%"})("total_memory()") == total // 4
    client = api.started(shell, {"CAL_MEMORY_LIMIT": "6M"}).do("image(1024)")
    assert (status_of(shell, client)["memory"], client("image(1024)")) == (4 * MIB, api.out_of_memory)


@on(OPENCL)
def test_shared_virtual_memory_counts(shell, service, api, route):
    client = api.started(shell, LIMITED).do(f"(first := on_host({40 * MIB}))")
    assert client(f"on_host({40 * MIB})") == "error null"
    client.do("loader.clSVMFree(c_uint64(context), c_uint64(first))", f"on_host({64 * MIB})")


@on(CUDA)
def test_pooled_pitched_and_mapped_memory_count_and_free_memory_shows_it(shell, service, api, route):
    client = api.started(shell, LIMITED).do(
        f"get('MemAllocAsync', {8 * MIB}, 0)", "get('MemAllocPitch_v2', byref(c_size_t()), 4096, 1024, 4)",
        f"(physical := get('MemCreate', {16 * MIB}, (c_int * 8)(1, 0, 1, 0), 0))",
        f"cu('MemMap', place := get('MemAddressReserve', {16 * MIB}, 0, 0, 0), {16 * MIB}, 0, physical, 0)",
        "cu('MemRelease', physical)")
    assert (client("free_memory()"), client(f"get('MemAllocAsync', {37 * MIB}, 0)")) == (36 * MIB, api.out_of_memory)
    assert client(f"cu('MemUnmap', place, {16 * MIB}) or free_memory()") == 52 * MIB


def test_the_flag_binds_descendants_and_nested_calruns(shell, route):
    output = shell.output("calrun", "--memory-limit", "1.5 GiB", "sh", "-c",
                          "echo $CAL_INTERNAL_ACCOUNT; calrun printenv CAL_INTERNAL_ACCOUNT; calrun clinfo --raw")
    outer, inner, *lines = output.splitlines()
    assert outer == inner != ""
    assert [line.split()[-1] for line in lines if "CL_DEVICE_GLOBAL_MEM_SIZE" in line] == [str(1536 * MIB)]


@on_every_api
@pytest.mark.parametrize("cache, hits", [(None, 1), ("0", 0), ("512K", 0)])
def test_freed_memory_is_used_again_unless_the_cache_is_off_or_too_small(shell, service, api, cache, hits):
    client = api.started(shell, {"CAL_MEMORY_CACHE": cache})
    reuse = f"free(on_device({MIB})) or upload(again := on_device({MIB}), b'new') or download(again, 3)"
    assert client(reuse) == b"new"
    assert status_of(shell, client)["memory_cache_hits"] == hits


@on_every_api
def test_another_client_gets_cached_memory_only_once_it_is_cleared_and_the_rest_expires(shell, service, api):
    taker = api.started(shell)
    leave_secret = f"upload(secret := on_device({MIB}), b's' * {MIB}) or free(secret)"
    owner = api.started(shell).do(leave_secret)
    taker.do(f"on_device({MIB})")
    assert status_of(shell, taker)["memory_cache_hits"] == 0
    owner.finish()

    def finds_a_piece():
        if not cached(shell):
            api.started(shell).do(leave_secret).finish()
        taker.do(f"(taken := on_device({MIB}))")
        return status_of(shell, taker)["memory_cache_hits"]

    eventually(finds_a_piece)
    assert taker(f"set(download(taken, {MIB}))") == {0}
    taker.do("free(taken)")
    eventually(lambda: cached(shell) == 0)


@on(OPENCL)
def test_a_buffer_that_queued_commands_still_use_is_not_handed_out(shell, service, api):
    client = api.started(shell).do(
        f"(old := on_device({MIB}))", "(release := hold()) and 0",
        f"cl('EnqueueFillBuffer', queue, old, b'x', 1, 0, {MIB}, 0, 0, 0)", "free(old)", f"on_device({MIB})")
    assert status_of(shell, client)["memory_cache_hits"] == 0


@on(CUDA, LEVEL_ZERO)
def test_the_cache_is_emptied_before_an_allocation_fails(shell, service, api):
    env = {"CAL_MEMORY_CACHE": "4G", "CAL_TEST_ZE_TILES": 1}
    first, second = api.started(shell, env), api.started(shell, env)
    part = first("total_memory()") * 2 // 5
    first.do(f"[free(piece) for piece in [on_device({part}), on_device({part})]]")
    second.do(f"[on_device({part + MIB}) for _ in range(2)]")
    assert first(f"on_device({part})") == api.out_of_memory


@on(CUDA)
def test_reused_memory_has_a_new_id_and_exported_memory_is_not_reused(shell, service, api):
    client = api.started(shell)
    ids = client(f"[(get('PointerGetAttribute', 7, memory := on_device({MIB})), free(memory))[0] for _ in range(3)]")
    client.do(f"export('Mem', shared := on_device({2 * MIB})) and free(shared)", f"on_device({2 * MIB})")
    assert (len(set(ids)), status_of(shell, client)["memory_cache_hits"]) == (3, 2)


@on_every_api
@pytest.mark.parametrize("choice", ["yes", "no", "wait"])
def test_use_gpu_offers_only_what_fits_it(shell, service, api, choice, route):
    client = api.console(shell, {"CAL_USE_GPU": choice})
    has_gpu = api is not OPENCL
    assert (client("start() or computes()") is True) == (has_gpu != (choice == "no"))
    assert client.finish()[1].count("asks for a GPU") == (not has_gpu and choice != "no")


@on(CUDA, LEVEL_ZERO)
def test_the_launcher_runs_the_command_only_if_there_is_a_gpu(shell, api, route):
    assert shell.output("calrun", "--use-gpu", "yes", "echo", "ran", env=api.forwarded) == "ran\n"
    masked = api.forwarded | {"CUDA_VISIBLE_DEVICES": "", "ZE_AFFINITY_MASK": "9"}
    result = shell.run("calrun", "--use-gpu", "yes", "echo", "ran", env=masked)
    assert (result.returncode, result.stdout) == (125, "") and "none is visible" in result.stderr


@on(CUDA, LEVEL_ZERO)
def test_waiting_says_for_what_and_ends_when_there_is_room_that_nobody_else_has_booked(shell, service, api, route):
    env = {"CAL_TEST_CUDA_DEVICES": 1, "CAL_TEST_ZE_CARDS": 1, "CAL_TEST_ZE_TILES": 1}
    holder = api.started(shell, env)
    holder.do(f"(held := on_device({holder('total_memory()') * 2 // 5}))")
    waiters = [api.console(shell, env | {"CAL_USE_GPU": "wait", "CAL_MEMORY_LIMIT": "75%",
                                         "CAL_INTERNAL_ACCOUNT": name}) for name in "ab"]
    waiters[0].send("start() or computes()")
    assert "waiting for a GPU with" in waiters[0].error_line()
    holder.do("free(held)")
    assert waiters[0].answer() is True
    waiters[1].send("start() or computes()")
    assert "waiting for a GPU with" in waiters[1].error_line()
    waiters[0].finish()
    assert waiters[1].answer() is True
    hopeless = api.console(shell, env | {"CAL_USE_GPU": "wait", "CAL_MEMORY_LIMIT": "1T"})
    assert hopeless("start()").startswith("error") and "waiting is of no use" in hopeless.error_line()


@on(CUDA)
def test_waiting_outlasts_an_exclusive_holder(shell, service, api, tmp_path, route):
    env = {"CAL_TEST_CUDA_DEVICES": 1, "CAL_TEST_CUDA_EXCLUSIVE": tmp_path}
    holder, waiter = api.started(shell, env, bare=True), api.console(shell, env | {"CAL_USE_GPU": "wait"})
    waiter.send("start() or computes()")
    assert "exclusive mode" in waiter.error_line()
    holder.finish()
    assert waiter.answer() is True


@on(CUDA, LEVEL_ZERO)
def test_auto_spreads_clients_and_then_follows_free_memory(shell, service, api, route):
    def placed():
        client = api.started(shell, {"CAL_DEVICE": "auto"})
        assert client("len(uuids())" if api is CUDA else "len(every('DeviceGet', every('DriverGet')[0]))") == 1
        return client, status_of(shell, client)["devices"]

    (first, here), (_, there) = placed(), placed()
    first.do(f"on_device({600 * MIB})")
    assert here != there == placed()[1] == placed()[1]


@on(CUDA, LEVEL_ZERO)
def test_a_list_of_devices_shows_just_those(shell, service, api, route):
    clients = [api.started(shell, {"CAL_DEVICE": listed}) for listed in ("1", "0,1")]
    count = "len(uuids())" if api is CUDA else "len(every('DeviceGet', every('DriverGet')[0]))"
    assert [client(count) for client in clients] == [1, 2]
    assert api is not CUDA or clients[0]("uuids()") == clients[1]("uuids()")[1:]
    absent = api.console(shell, {"CAL_DEVICE": "0,9"})
    assert absent("start()").startswith("error") and "names device 9" in absent.finish()[1]


@on(OPENCL)
def test_auto_leaves_one_opencl_device_which_is_also_the_default(shell, service, api, route):
    env = {"POCL_DEVICES": "pthread basic", "CAL_DEVICE": "auto"}
    clients = [api.started(shell, env) for _ in range(2)]
    for client in clients:
        for kind in (0xFFFFFFFF, 1):
            assert client(f"cl('GetDeviceIDs', platform, {kind}, 0, 0, byref(count := c_int())) or count.value") == 1
    assert sorted(status_of(shell, client)["devices"] for client in clients) == [[0], [1]]
