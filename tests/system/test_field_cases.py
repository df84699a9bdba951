"""What users have met with other such layers, for each API. docs/reliability.md says where the other cases are."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from stress.soak.service import program
from support.apis import CUDA, LEVEL_ZERO, OPENCL, holdings_of, on, on_every_api, resident_megabytes
from support.harness import BUILD, PATIENCE, eventually, joined, read_line


def has_ended(pid):
    return not os.path.exists(f"/proc/{pid}")


@on_every_api
def test_a_client_killed_at_any_point_gives_back_its_memory_and_disturbs_nobody(shell, service, api):
    peer = api.started(shell).do("computes()")
    worker = service.worker()["pid"]
    before, memory_before = holdings_of(worker), resident_megabytes(worker)

    busy = api.started(shell).do("ctypes.memset(memory := on_host(1 << 28), 1, 1 << 28)", "(add := counter()[0]) and 0")
    busy.send("[add() for _ in iter(int, 1)]")
    greeting = api.console(shell)
    os.kill(worker, signal.SIGSTOP)
    greeting.send("start()")
    eventually(lambda: len(service.worker()["clients"]) == 3)
    greeting.process.kill()
    os.kill(worker, signal.SIGCONT)
    eventually(lambda: service.worker()["sessions"] == 2)
    busy.process.kill()
    env = {"POCL_MAX_PTHREAD_COUNT": 4} | api.forwarded
    assert shell.run(*joined("rogue", api.name, "die-within-a-command"), env=env).returncode == -signal.SIGKILL

    eventually(lambda: holdings_of(worker) == before and resident_megabytes(worker) < memory_before + 64)
    assert peer("computes()") is True and service.worker()["pid"] == worker


@on_every_api
def test_a_wild_kernel_fails_its_workers_clients_names_its_owner_and_spares_the_rest(shell, service, api):
    culprit, neighbour = (api.started(shell).do("computes()") for _ in range(2))
    apart = api.started(shell, {"CAL_GROUP": "apart"})
    error = "error 700" if api is CUDA else api.lost
    assert culprit("write_wildly() or wait()") == neighbour("wait() or computes()") == error
    assert apart("computes()") is api.started(shell)("computes()") is True
    for client in (culprit, neighbour):
        [line] = client.finish()[1].splitlines()
        assert f"only process {culprit.process.pid} had work running" in line
        assert ("ILLEGAL_ADDRESS" if api is CUDA else "Segmentation fault") in line


@on_every_api
def test_a_program_with_address_sanitizer_runs_and_is_not_blamed_for_leaks_of_ours(shell, api):
    # Behind the fronts, as if it were linked in. Its shadow memory needs addresses that are not random.
    script = 'LD_PRELOAD="$LD_PRELOAD $(cc -print-file-name=libasan.so)" exec "$0" 1 30'
    client = program(BUILD, api.name, "soak-client")
    result = shell.run("calrun", "setarch", "--addr-no-randomize", "sh", "-c", script, client, env=api.forwarded)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "\n" * 30)


@on_every_api
@pytest.mark.parametrize("stack", ["8192", "$(ulimit -Hs)"], ids=["usual-stack", "largest-stack"])
def test_clients_and_worker_keep_their_addresses_apart_when_none_are_random(shell, api, stack):
    start = f'ulimit -Ss {stack} && exec setarch --addr-no-randomize "$@"'
    job = 'for seed in $(seq 12); do "$0" $seed 40 & done; wait'
    client = program(BUILD, api.name, "soak-client")
    result = shell.run("bash", "-c", start, "-", "calrun", "sh", "-c", job, client, env=api.forwarded)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "\n" * 12 * 40)


@on(LEVEL_ZERO)
def test_a_lost_device_is_explained_once_and_the_next_client_gets_a_fresh_worker(shell, service, api):
    client = api.started(shell, {"CAL_TEST_ZE_FAIL": "zeCommandQueueSynchronize:3:0x70000001"}).do("wait()", "wait()")
    assert client("submit(new_list()) or wait()") == api.lost
    assert service.worker()["state"] == "faulted"
    [line] = client.finish()[1].splitlines()
    assert f"has been lost while only process {client.process.pid}" in line
    eventually(lambda: shell.status()["workers"] == [])


@on_every_api
def test_after_a_killed_clients_endless_kernel_new_clients_get_a_fresh_worker(shell, service, api):
    survivor = api.started(shell)
    stuck = service.worker()["pid"]
    victim = api.started(shell).do("hold() and 0", "on_device(4)").process
    victim.kill()
    victim.wait()
    newcomer = api.started(shell)
    assert newcomer("computes()") is survivor("computes()") is True
    workers = {worker["pid"] == stuck: worker for worker in shell.status()["workers"]}
    # A worker counts as stuck after 3 s, for which the newcomer has not waited.
    assert (workers[True]["state"], workers[False]["state"]) == ("serving", "serving")
    eventually(lambda: sorted(worker["state"] for worker in shell.status()["workers"]) == ["serving", "stuck"])
    assert [client["pid"] for client in workers[False]["clients"]] == [newcomer.process.pid]
    survivor.finish()
    eventually(lambda: has_ended(stuck))


@on(OPENCL)
def test_a_killed_clients_endless_kernel_does_not_keep_its_lease_on_the_output(shell, service, api):
    survivor, victim = api.started(shell), api.started(shell)
    source = b'kernel void say(volatile global int* go) { while (*go == 0) {} printf("said\\n"); }'
    victim.do(f"launcher('say', on_host(), {source})()", "on_device(4)").process.kill()
    survivor.do("ctypes.memset(go := on_host(), 1, 1)", f"launcher('say', go, {source})()", "wait()")
    assert survivor.finish() == ("said\n", "")


@on(CUDA)
def test_a_killed_clients_wait_for_a_value_is_let_through(shell, service, api):
    survivor = api.started(shell)
    victim = api.started(shell).do("cu('StreamWaitValue32_v2', 0, pinned_flag(), 7, 1)",
                                   "cu('StreamWaitValue64_v2', 0, on_device(8), 1 << 40, 1)", "on_device(900 << 20)")
    victim.process.kill()
    eventually(lambda: service.worker()["sessions"] == 1)
    survivor.do("on_device(900 << 20)")


@on(CUDA)
def test_memory_that_a_killed_clients_graph_allocated_returns(shell, service, api):
    survivor = api.started(shell)
    before = survivor("free_memory()")
    victim = api.started(shell).do(
        "cu('StreamBeginCapture_v2', stream := get('StreamCreate', 0), 0)", "get('MemAllocAsync', 1 << 28, stream)",
        "cu('StreamEndCapture', stream, byref(graph := c_uint64()))",
        "cu('GraphLaunch', get('GraphInstantiateWithFlags', graph, 0), stream)", "wait()")
    assert survivor("free_memory()") <= before - (1 << 28)
    victim.process.kill()
    eventually(lambda: survivor("free_memory()") >= before - (1 << 24))


@on(OPENCL)
def test_a_stopped_client_gets_its_callback_when_it_resumes(shell, service, api):
    stopped, other = api.started(shell), api.started(shell)
    stopped.do("(calls := [])", "after_a_while(lambda: calls.append(1))").process.send_signal(signal.SIGSTOP)
    other.do("(calls := [])", "[after_a_while(lambda: calls.append(2)) for _ in range(2)]", "wait()")
    eventually(lambda: other("calls") == [2, 2])
    stopped.process.send_signal(signal.SIGCONT)
    assert eventually(lambda: stopped("calls")) == [1]


@on(LEVEL_ZERO)
def test_a_stopped_client_with_a_copy_due_holds_up_nobody_and_resumes(shell, service, api):
    stopped, other = api.started(shell), api.started(shell)
    handle = stopped("bytes(get('EventPoolGetIpcHandle', pool := new_pool(3), kind=IpcHandle))")
    stopped.do("fill(memory := on_device(), 5)",
               "ze('CommandListAppendMemoryCopy', held := new_list(), byref(value := c_int()), memory, 4, 0, 1,"
               "   byref(c_uint64(new_event(pool))))", "submit(held)", "on_device()")
    stopped.process.send_signal(signal.SIGSTOP)
    opened = f"get('EventPoolOpenIpcHandle', context, IpcHandle.from_buffer_copy({handle}))"
    other.do(f"ze('EventHostSignal', new_event({opened}))")
    assert other("computes()") is True
    stopped.process.send_signal(signal.SIGCONT)
    assert stopped("wait() or value.value") == 5


@on_every_api
@pytest.mark.parametrize("raw", [False, True], ids=["fork", "clone"])
def test_a_child_process_leaves_its_parent_untouched(shell, service, api, raw):
    parent = api.started(shell).do("(pair := counter()) and 0", "pair[0]()")
    assert parent(f"in_child(lambda: 'exits', {raw})") == "exits"
    assert parent(f"in_child(lambda: os.execv('/bin/true', ['true']), {raw})") == ""
    assert parent(f"in_child(pair[0], {raw})").startswith("error")
    assert parent("pair[0]() or pair[1]()") == 2


def test_256_clients_that_start_at_once_with_few_descriptors_share_one_service(shell):
    job = shell.start("bash", "-c", """ulimit -Sn 1024; exec 3<&0
        for _ in {1..256}; do calrun -s sh -c 'vector-add || echo failed; exec cat' <&3 & done; wait""")
    assert sum("right result" in read_line(job) for _ in range(256)) == 256
    [socket] = shell.files()
    assert [worker["contexts_created"] for worker in shell.status(socket)["workers"]] == [1]
    programs = [Path(f"/proc/{pid}/exe").resolve().name for pid in shell.processes()]
    assert (programs.count("calrun-supervisor"), programs.count("calrun-worker")) == (1, 1)
    job.communicate(timeout=PATIENCE)
    shell.await_nothing_left()


@on_every_api
def test_a_gigabyte_is_shared_though_dev_shm_has_64_megabytes(shell, api):
    small_shm = ("unshare", "--map-root-user", "--mount",
                 "sh", "-c", 'mount -t tmpfs -o size=64m none /dev/shm && "$@"', "-")
    if shell.run(*small_shm, "true").returncode != 0:
        pytest.skip("no mount namespace can be made here")
    client = api.started(shell, api.forwarded | dict.fromkeys(api.bare), prefix=(*small_shm, "calrun"))
    assert client("(room := os.statvfs('/dev/shm')).f_blocks * room.f_frsize") == 64 << 20
    client.do("ctypes.memset(on_host(1 << 30), 1, 1 << 30)")
    assert client("computes()") is True and "libcalrun_shim" in Path(f"/proc/{client('os.getpid()')}/maps").read_text()


def test_two_long_runtime_directories_never_share_a_socket(shell):
    sockets = set()
    for ending in "ab":
        (directory := shell.directory / ("x" * 150 + ending)).mkdir()
        env = {"XDG_RUNTIME_DIR": directory}
        shell.start("calrun", "-p", env=env)
        sockets.add(eventually(lambda: shell.run("calrun", "--status", env=env).stdout))
    assert len({line.split()[1] for line in sockets}) == 2


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_killed_whole_leaves_nothing_once_calrun_has_run_again(shell, stop):
    read_line(shell.start("calrun", "vector-add", shell.stop_file))
    for pid in shell.processes():
        subprocess.run(["kill", f"-{stop}", str(pid)], check=False, stderr=subprocess.DEVNULL)
    eventually(lambda: not shell.processes())
    # Nothing that has had SIGKILL can remove its socket.
    if stop == signal.SIGKILL:
        shell.output("calrun", "true")
    shell.await_nothing_left()


@pytest.mark.parametrize("command", [["ls", "/"], ["bash", "-c", "echo $0"], ["/usr/bin/python3", "-c", "print(1)"]])
def test_setvars_on_a_node_without_a_driver_changes_nothing(shell, command):
    env = {"OCL_ICD_VENDORS": shell.runtime}
    result = shell.run(*joined(*command), env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, shell.output(*command, env=env), "")
    shell.await_nothing_left()


@pytest.mark.parametrize("order", ["libz.so.1:$LD_PRELOAD", "$LD_PRELOAD:libz.so.1"])
def test_another_preloaded_library_may_come_before_or_after_ours(shell, order):
    output = shell.output("calrun", "sh", "-c", f"export LD_PRELOAD={order}; vector-add && cat /proc/self/maps")
    assert "driver in this process: no" in output and "libz.so" in output and str(BUILD) in output


def test_a_worker_may_inherit_another_allocator(shell):
    # Without its cache, PoCL runs its compiler.
    env = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": 3, "POCL_KERNEL_CACHE": 0}
    result = shell.run("calrun", "vector-add", env=env)
    assert (result.returncode, result.stderr) == (0, "") and "driver in this process: no" in result.stdout


@on_every_api
def test_null_for_an_optional_output_does_what_it_does_bare(shell, service, api):
    bare, forwarded = (api.started(shell, bare=way)("without_optional_outputs()") for way in (True, False))
    assert forwarded == bare and 0 in bare and any(bare)


@on_every_api
def test_exit_handlers_can_compute_and_queued_work_does_not_spoil_the_status(shell, service, api):
    client = api.started(shell)
    client.do("(pair := counter()) and 0",
              "(handler := ctypes.CFUNCTYPE(None, ctypes.c_void_p)("
              "    lambda _: print(pair[1](), [pair[0]() for _ in range(500)] and 'queued', flush=True))) and 0",
              "ctypes.CDLL(None)['__cxa_atexit'](handler, None, None)", "pair[0]()")
    client.send("ctypes.CDLL(None).exit(42)")
    assert (*client.finish(), client.process.returncode) == ("1 queued\n", "", 42)
