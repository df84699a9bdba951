"""Idle OpenCL clients outlive their worker."""

import contextlib
import os
import signal
import sys
import time

import pytest

from support.apis import OPENCL, SMALL_GPU, holdings_of, resident_megabytes, status_of
from support.harness import SOURCE, eventually, joined, read_line
from support.opencl_drivers import intel, rusticl, using

SOON = {"CAL_COPY_AFTER": "20ms"}
SIZE = 3 << 20
HAS_ITS_DATA = f"download(memory, {SIZE}) == pattern(1, {SIZE})"


def holding_data(shell, env=None):
    return OPENCL.started(shell, SOON | (env or {})).do(f"upload(memory := on_device({SIZE}), pattern(1, {SIZE}))")


def await_copy(shell, client):
    eventually(lambda: status_of(shell, client)["survives_worker"])


def end_worker(service, how=signal.SIGSEGV):
    def has_ended():
        # LLVM's handler takes the first signal.
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, how)
        return worker not in [each["pid"] for each in service.shell.status()["workers"]]

    worker = service.worker()["pid"]
    eventually(has_ended)


def test_by_default_an_idle_client_notices_nothing_of_a_neighbours_fault(shell, service):
    idle, faulty = holding_data(shell, {"CAL_COPY_AFTER": None}), OPENCL.started(shell)
    await_copy(shell, idle)
    assert faulty("write_wildly() or wait()") == OPENCL.lost
    assert idle(HAS_ITS_DATA) is True and idle("computes()") is True and idle.finish()[1] == ""


@pytest.mark.parametrize("driver, env, arguments", [
    (None, {}, []), (None, SMALL_GPU, ["binary"]), (intel, {}, []),
    (rusticl, {}, ["binary", "unlinked"])], ids=["pocl", "card", "intel", "rusticl"])
def test_objects_of_every_kind_come_through_deaths_and_suspensions(driver, env, arguments, shell, service):
    command = sys.executable, SOURCE / "tests/opencl/clients/many_objects.py", *arguments
    env = SOON | env | (using(shell, driver) if driver else {}) | {"PYOPENCL_NO_CACHE": 1}
    expected = shell.output(*command, env=env, input="\n" * 5).splitlines()[1:]
    client = shell.start(*joined(*command), env=env)
    assert read_line(client) == "ready"

    def kill():
        eventually(lambda: service.worker()["clients"][0]["survives_worker"])
        # The second may come in the middle of the rebuilding.
        end_worker(service, signal.SIGKILL)

    def suspend():
        shell.output("calrun", "--suspend", str(client.pid))

    def resume():
        eventually(lambda: service.worker()["clients"][0]["suspended"])
        shell.output("calrun", "--resume", str(client.pid))

    rounds = [kill], [suspend, resume], [kill, kill], [suspend, kill, resume], []
    for line, steps in zip(expected, rounds, strict=True):
        for step in steps:
            step()
        print(file=client.stdin, flush=True)
        assert read_line(client) == line


def test_a_client_that_has_gone_on_since_its_copy_gets_the_error(shell, service):
    client = holding_data(shell, {"CAL_COPY_AFTER": "2s"})
    await_copy(shell, client)
    client.do("upload(memory, b'new')")
    end_worker(service)
    assert client("download(memory, 3)") == OPENCL.lost and "lost the service" in client.error_line()


@pytest.mark.parametrize("how, outcome", [(signal.SIGSEGV, OPENCL.lost), (signal.SIGKILL, True)], ids=["fault", "kill"])
def test_a_copy_does_not_count_against_a_fault_of_a_kernel_that_was_running_meanwhile(how, outcome, shell, service):
    neighbour = OPENCL.started(shell).do("hold() and None")
    client = holding_data(shell)
    eventually(lambda: any("calrun-state" in os.readlink(file.path)
                           for file in os.scandir(f"/proc/{service.process.pid}/fd")
                           if os.path.exists(file.path)))
    time.sleep(0.5)
    assert not status_of(shell, client)["survives_worker"]
    end_worker(service, how)
    assert client(HAS_ITS_DATA) == outcome and neighbour("wait()") == OPENCL.lost


def test_it_counts_once_that_kernel_has_ended(shell, service):
    neighbour = OPENCL.started(shell).do("(let_go := hold()) and None")
    client = holding_data(shell)
    time.sleep(0.3)
    neighbour.do("let_go()")
    await_copy(shell, client)


def test_pages_that_a_kernel_may_have_written_since_are_not_trusted(shell, service):
    client = holding_data(shell)
    await_copy(shell, client)
    worker = service.worker()["pid"]
    with open(f"/proc/{worker}/mem", "r+b", buffering=0) as memory, open(f"/proc/{worker}/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "calrun-staging" in line]
        for start, end in ((int(start, 16), int(end, 16)) for start, end in ranges):
            for page in range(start, min(end, start + (16 << 20)), 1 << 20):
                memory.seek(page), memory.write(b"wild")
    end_worker(service)
    assert client(HAS_ITS_DATA) == OPENCL.lost and "has changed since it was copied" in client.error_line()


@pytest.mark.parametrize("env, action", [
    ({}, "on_host()"), ({}, "create('UserEvent', context)"), ({"CAL_COPY_AFTER": "off"}, "0"),
    ({}, "build(b'global int count; kernel void k(global int* a) { *a = ++count; }', b'-cl-std=CL2.0')"),
    (SMALL_GPU | {"CAL_HOST_MEMORY": "8M"}, "0")], ids=["svm", "user event", "off", "variables", "no room"])
def test_what_cannot_be_copied_gets_the_error(env, action, shell, service):
    client = holding_data(shell, env).do(action)
    time.sleep(0.5)
    end_worker(service)
    assert client(HAS_ITS_DATA) == OPENCL.lost


def test_a_copy_does_not_make_untouched_memory_real(shell, service):
    client = holding_data(shell).do("on_device(256 << 20)")
    await_copy(shell, client)
    assert resident_megabytes(service.worker()["pid"]) < 256


def test_a_copy_goes_with_its_client(shell, service):
    def descriptors():
        return [holdings_of(pid)["descriptors"] for pid in (service.process.pid, service.worker()["pid"])]

    holding_data(shell, SMALL_GPU).finish()
    eventually(lambda: service.worker()["sessions"] == 0)
    before = descriptors()
    client = holding_data(shell, SMALL_GPU)
    await_copy(shell, client)
    assert status_of(shell, client)["host_memory"] == status_of(shell, client)["memory"] == SIZE
    client.process.kill()
    eventually(lambda: all(now <= earlier for now, earlier in zip(descriptors(), before)))
