"""A client that misbehaves, or asks for too much, is the only one to suffer for it."""

import os
import re
import resource
import signal
import socket
import struct
import subprocess
import time

import pytest

from support.apis import CUDA, LEVEL_ZERO, OPENCL, holdings_of, on, on_every_api
from support.harness import PATIENCE, Service, eventually, joined, read_line, suspend

DROPS = {
    "scribble": "too long", "move-write-position": "out of range", "send-unknown-command": "unknown command",
    "name-unknown-segment": "unknown segment", "shrink-shared-file": "unsealed", "withhold-segment": "did not arrive",
    "flood-socket": "nobody asked for",
}
OPENCL_DROPS = {"name-neighbours-object": "does not have", "reuse-name": "is taken",
                "use-released-name": "does not have"}


@on_every_api
def test_a_client_that_breaks_the_protocol_is_dropped_alone_and_told_why(shell, service, api):
    peer = api.started(shell).do("computes()")
    worker = service.worker()["pid"]
    before = holdings_of(worker)
    env = {"POCL_MAX_PTHREAD_COUNT": 4} | api.forwarded
    for misdeed, reason in (DROPS | (OPENCL_DROPS if api is OPENCL else {})).items():
        result = shell.run(*joined("rogue", api.name, misdeed), env=env)
        assert result.stdout == "dropped\n" and reason in result.stderr, misdeed
    for misdeed in ["exhaust-addresses"] + ["fill-workers-memory"] * (api is OPENCL):
        assert shell.output(*joined("rogue", api.name, misdeed), env=env) == "refused\n"
    assert peer("computes()") is True
    # The thread of a build may still have been ending at the first count.
    eventually(lambda: all(count <= before[kind] for kind, count in holdings_of(service.worker()["pid"]).items()))


@on(LEVEL_ZERO)
def test_a_copy_that_runs_past_its_memory_fails_and_moves_nothing(shell, service, api):
    client = api.started(shell).do("(memory := on_device(9 << 20))",
                                   "(bytes_ := ctypes.create_string_buffer(b'x' * (10 << 20))) and 0")
    overrun = "ze('CommandListAppendMemoryCopy', commands := new_list(), bytes_, memory, (9 << 20) + 1, 0, 0, 0)"
    assert client(overrun) == "error 0x78000004"
    assert client("submit(commands) or wait() or set(bytes_.value)") == {ord("x")}


@on(OPENCL, CUDA)
def test_a_flood_of_launches_waits_for_the_device_and_loses_none(shell, service, api):
    flooder, peer = api.started(shell), api.started(shell)
    flooder.do("(pair := counter()) and (release := hold()) and 0", "(sent := [])",
               "in_background(lambda: [sent.append(pair[0]()) for _ in range(160000)])")
    eventually(lambda: flooder("len(sent)") > 1 << 17)
    eventually(lambda: flooder("len(sent)") == (time.sleep(0.3) or flooder("len(sent)")))
    assert peer("computes()") is True and flooder("len(sent)") < 145000
    flooder.do("release()")
    eventually(lambda: flooder("len(sent)") == 160000)
    assert flooder("pair[1]()") == 160000


@on_every_api
def test_a_worker_without_descriptors_fails_only_those_who_need_one(shell, service, api):
    client = api.started(shell).do("(pair := counter()) and 0")
    worker = service.worker()["pid"]
    before = resource.prlimit(worker, resource.RLIMIT_NOFILE)
    client.do("pair[0]()", "pair[1]()")
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (3, before[1]))
    newcomer = api.console(shell)
    assert newcomer("start()").startswith("error") and "run out of descriptors" in newcomer.finish()[1]
    assert client("on_host(1 << 28)").startswith("error")
    assert client("pair[0]() or pair[1]()") == 2
    resource.prlimit(worker, resource.RLIMIT_NOFILE, before)
    client.do("on_host(1 << 28)")
    assert api.started(shell)("computes()") is True and service.worker()["pid"] == worker


@on_every_api
@pytest.mark.parametrize("side", ["worker", "client"])
def test_running_out_of_addresses_fails_only_the_call(shell, service, api, side):
    client, peer = (api.started(shell).do("computes()") for _ in range(2))
    pid = service.worker()["pid"] if side == "worker" else client.process.pid
    with open(f"/proc/{pid}/statm") as sizes:
        in_use = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.prlimit(pid, resource.RLIMIT_AS, (in_use + (512 << 20), resource.RLIM_INFINITY))
    assert client("on_host(1 << 30)").startswith("error")
    resource.prlimit(pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert client("computes()") is peer("computes()") is True


def connect(shell):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(PATIENCE)
    connection.connect(str(next(iter(shell.files()))))
    return connection


def hello(shell):
    """Returns a function that makes a client's request for a group."""
    version = re.search(r"protocol (.*)\)", shell.output("calrun", "-v"))[1].encode()
    shared = 1
    return lambda group: struct.pack("8s56sQQQ8s47xB48x3Q", b"CALRUN", version, 0, 1, 8, group, shared, 0, 0, 0)


def test_the_end_of_a_client_is_not_taken_for_that_of_a_newcomer(shell, service):
    request = hello(shell)(b"a")
    leaving = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # The service watches the process that connects, and so hears of this client's end twice.
    join = f"import socket, sys; s = socket.socket(fileno={leaving.fileno()}); s.connect(sys.argv[1]); print(); input()"
    process = shell.start("/usr/bin/python3", "-uc", join, *shell.files(), pass_fds=[leaving.fileno()])
    read_line(process)
    leaving.send(request)
    leaving.recv(4096)

    suspend(service.process.pid)
    leaving.shutdown(socket.SHUT_RDWR)
    newcomers = [connect(shell) for _ in range(2)]
    process.kill()
    process.wait()
    service.process.send_signal(signal.SIGCONT)
    eventually(lambda: service.worker()["sessions"] == 0)
    for newcomer in newcomers:
        newcomer.send(request)
    eventually(lambda: len(service.worker()["clients"]) == 2)


def test_a_process_that_connects_and_stalls_over_and_over_keeps_nobody_out(shell, service):
    before = holdings_of(service.process.pid)["descriptors"]
    stalled = [connect(shell) for _ in range(500)]
    assert b"too many connections" in stalled[-1].recv(4096)
    eventually(lambda: holdings_of(service.process.pid)["descriptors"] <= before + 16)
    assert "right result" in shell.output(*joined("vector-add"))


def test_past_its_limit_on_clients_a_service_says_so_and_still_answers(shell):
    service = Service(shell, shell.start("prlimit", "--nofile=70", "calrun", "-p", stderr=subprocess.DEVNULL))
    clients = [service.start_computing() for _ in range(2)]
    assert "2 clients, which is its limit for want of descriptors" in shell.run(*joined("vector-add")).stderr
    assert len(service.worker()["clients"]) == 2
    shell.stop_file.touch()
    assert [client.wait(PATIENCE) for client in clients] == [0, 0]
    assert "right result" in shell.output(*joined("vector-add"))


def test_past_its_limit_on_workers_a_service_says_so(shell, service):
    request = hello(shell)

    def greet(group):
        connection = connect(shell)
        connection.send(request(group))
        return connection, connection.recv(4096)

    # From children, because of the limit on one process's connections. The sockets stay open in them.
    children = []
    try:
        for first in range(0, 64, 16):
            if (child := os.fork()) == 0:
                try:
                    held = [greet(b"%d" % group) for group in range(first, first + 16)]
                    time.sleep(len(held) * PATIENCE)
                finally:
                    os._exit(0)
            children.append(child)
        eventually(lambda: len(shell.status()["workers"]) == 64)
        assert b"64 workers, which is its limit" in greet(b"more")[1]
        assert b"limit" not in greet(b"0")[1]
    finally:
        for child in children:
            os.kill(child, 9)
            os.waitpid(child, 0)
