"""What clients get when something is missing or dies, and what the others notice of it."""

import os
import random
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from support.apis import holdings_of, resident_megabytes
from support.harness import BUILD, PATIENCE, eventually, joined, read_line, suspend

PLATFORM_NOT_FOUND = -1001
OUT_OF_RESOURCES = -5
ASK_LOADER = """
import ctypes, sys
count = ctypes.c_uint(7)
status = ctypes.CDLL(sys.argv[1]).clGetPlatformIDs(0, None, ctypes.byref(count))
print(status, count.value, "libpocl" in open("/proc/self/maps").read())
"""
ROUTES = pytest.mark.parametrize("library", ["", "libOpenCL.so", "libOpenCL.so.1"])


def ask_for_platforms(library):
    """Through the process's global symbols, as a linked program does, or through a dlopen of the loader."""
    return "/usr/bin/python3", "-c", ASK_LOADER, library


def assert_no_platform_and_one_line(result, *phrases):
    assert result.stdout == f"{PLATFORM_NOT_FOUND} 0 False\n"
    assert result.stderr.count("\n") == 1
    assert all(phrase in result.stderr for phrase in phrases), result.stderr


def packet(version, kind, text=b""):
    return struct.pack("8s56sQQ", b"CALRUN", version, kind, len(text)) + text + bytes(-len(text) % 8)


@ROUTES
def test_every_route_reaches_the_service(shell, library):
    assert shell.output("calrun", *ask_for_platforms(library)) == "0 1 False\n"


@ROUTES
def test_without_a_service_there_is_no_platform(shell, library):
    assert_no_platform_and_one_line(shell.run(*joined(*ask_for_platforms(library))), "no service runs", "calrun -p")


@ROUTES
def test_without_a_driver_there_is_no_platform(shell, library):
    result = shell.run("calrun", *ask_for_platforms(library), env={"OCL_ICD_VENDORS": shell.directory})
    assert (result.stdout, result.stderr) == (f"{PLATFORM_NOT_FOUND} 0 False\n", "")


def test_a_worker_whose_loader_lists_the_shim_does_not_call_itself(shell):
    (shell.directory / "shim.icd").write_text(f"{BUILD}/lib/calrun/libcalrun_opencl.so\n")
    (shell.directory / "pocl.icd").write_text(Path("/etc/OpenCL/vendors/pocl.icd").read_text())
    assert shell.output("calrun", *ask_for_platforms(""), env={"OCL_ICD_VENDORS": "."}) == "0 1 False\n"


@pytest.mark.parametrize(("answer", "phrases"), [
    (packet(b"9.9.9+other", 12345), ["it is calrun 9.9.9+other", "calrun -q"]),
    (b"HTTP/1.1 400", ["does not speak calrun's protocol"]),
    (None, ["no answer"]),
])
def test_a_service_of_another_kind_is_named_and_not_used(shell, answer, phrases):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
        other.bind(str(shell.runtime / "s"))
        other.listen()
        other.settimeout(PATIENCE)
        env = {"CAL_LISTENER_SOCKET_PATH": "runtime/s"}
        client = shell.start(*joined(*ask_for_platforms("")), env=env, stderr=subprocess.PIPE)
        with other.accept()[0] as connection:
            if answer:
                connection.send(answer)
            result = subprocess.CompletedProcess([], 0, *client.communicate(timeout=PATIENCE))
    assert_no_platform_and_one_line(result, *phrases)


def connect_and_send(shell, request, user=None):
    """Returns the service's answer. It is reached through a descriptor, which gets another user past the modes."""
    [path] = shell.files()
    path.chmod(0o666)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        file = os.open(path, os.O_PATH)
        own = os.geteuid()
        try:
            os.seteuid(own if user is None else user)
            connection.connect(f"/proc/self/fd/{file}")
        finally:
            os.seteuid(own)
            os.close(file)
        connection.settimeout(PATIENCE)
        connection.send(request)
        try:
            return connection.recv(4096)
        except ConnectionResetError:
            return connection.recv(4096)


@pytest.mark.parametrize(("request_bytes", "reason"), [
    (packet(b"9.9.9+other", 0), b"it is calrun 9.9.9+other"),
    (b"garbage", b"does not speak"),
])
def test_a_stranger_is_refused_with_the_reason_and_the_next_client_works(shell, service, request_bytes, reason):
    assert reason in connect_and_send(shell, request_bytes)
    assert "right result" in shell.output(*joined("vector-add"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_is_refused(shell, service):
    assert b"user 65534 is not user 0" in connect_and_send(shell, b"anything", user=65534)


@pytest.mark.parametrize("scenario", ["churn", "hold-user-event"])
def test_a_killed_client_leaves_nothing_behind_and_disturbs_nobody(shell, service, scenario):
    peers = [service.start_computing() for _ in range(2)]
    worker = service.worker()["pid"]
    before = holdings_of(worker)
    memory_before = resident_megabytes(worker)
    moments = random.Random(1)
    for _ in range(12):
        victim = service.start_scenario(scenario)
        time.sleep(moments.uniform(0, 0.05))
        victim.kill()
    eventually(lambda: service.worker()["sessions"] == 2 and holdings_of(worker) == before)
    # Each victim had a buffer of 32 MB, which the cache keeps for a moment.
    eventually(lambda: resident_megabytes(worker) < memory_before + 64)
    shell.stop_file.touch()
    assert [peer.wait(PATIENCE) for peer in peers] == [0, 0]
    assert (service.worker()["pid"], service.worker()["contexts_created"]) == (worker, 1)


def test_a_killed_command_takes_its_service_with_it(shell):
    job = shell.start("calrun", "scenario", "hold-user-event")
    read_line(job)
    job.kill()
    shell.await_nothing_left()


def test_a_stopped_client_holds_up_nobody_and_resumes(shell, service):
    stopped = service.start_computing()
    stopped.send_signal(signal.SIGSTOP)
    assert "right result" in shell.output(*joined("vector-add"))
    stopped.send_signal(signal.SIGCONT)
    shell.stop_file.touch()
    assert stopped.wait(PATIENCE) == 0


def test_clients_of_a_dead_worker_get_errors_and_the_cause_and_the_next_gets_a_new_one(shell, service):
    client = service.start_scenario("outlive-worker", stderr=subprocess.PIPE, env={"CAL_COPY_AFTER": "off"})
    os.kill(service.worker()["pid"], signal.SIGKILL)
    output, errors = client.communicate(timeout=PATIENCE)
    assert output == f"finish {OUT_OF_RESOURCES} create {OUT_OF_RESOURCES} callback {OUT_OF_RESOURCES}\n"
    assert errors.count("\n") == 1 and "died of signal 9" in errors
    assert "right result" in shell.output(*joined("vector-add"))


def test_clients_outlive_a_killed_supervisor_and_the_worker_ends_with_them(shell, service):
    client = service.start_computing()
    service.process.kill()
    time.sleep(0.6)
    shell.stop_file.touch()
    assert client.wait(PATIENCE) == 0
    eventually(lambda: not shell.processes())


def test_a_forked_child_cannot_use_inherited_handles_but_can_start_afresh(shell):
    result = shell.run("calrun", "scenario", "fork")
    assert result.stdout == "inherited -36\nchild right\nparent right\n"
    assert result.stderr.count("\n") == 1 and "before a fork" in result.stderr


def test_calls_from_exit_handlers_work_and_queued_work_does_not_spoil_the_exit(shell):
    result = shell.run("calrun", "scenario", "work-at-exit")
    assert (result.returncode, result.stdout, result.stderr) == (42, "right\n", "")


def test_a_refused_call_fails_and_is_named_once(shell):
    result = shell.run("calrun", "scenario", "refused")
    assert result.stdout == "-59 null\n" * 2
    assert result.stderr.count("\n") == 1 and "clCreateFromGLBuffer is refused" in result.stderr


def test_a_steady_launch_needs_no_round_trip_no_allocation_and_no_system_call(service):
    client = service.start_scenario("launch-costs")
    worker = service.worker()["pid"]
    suspend(worker)
    print(file=client.stdin, flush=True)
    assert read_line(client) == "allocations 0 system calls 0"
    os.kill(worker, signal.SIGCONT)
    assert read_line(client) == "right"
